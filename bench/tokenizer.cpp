// Encoding English prose with the tokenizer in the folder that TENSORSHARD_TOKENIZER names.
#include "tensorshard/text/tokenizer.hpp"

#include <cstdlib>

#include "ceilings.hpp"

namespace bench { namespace {

void tokenizer(benchmark::State& state) {
  const char* folder = std::getenv("TENSORSHARD_TOKENIZER");
  if (folder == nullptr) return state.SkipWithError("set TENSORSHARD_TOKENIZER to a model's folder");
  const ts::Tokenizer tokenizer(folder);
  const std::string text = td::read_file(std::filesystem::path(TENSORSHARD_SOURCE) / "LICENSE");
  measure(state, {.bytes = static_cast<double>(text.size()), .one_core = true},
          [&] { benchmark::DoNotOptimize(tokenizer.encode(text)); });
}

BENCHMARK(tokenizer)->Apply(beside_ceiling);

}}  // namespace bench

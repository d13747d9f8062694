// JSON Schemas with their patterns, and then texts that they allow.
#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <random>

#include "fuzz/target.hpp"
#include "support/files.hpp"
#include "tensorshard/text/constraints.hpp"
#include "tensorshard/text/token_bytes.hpp"
#include "text/case_folder.hpp"

namespace fuzz::schemas {

namespace ts = tensorshard;
using Json = nlohmann::ordered_json;

std::vector<Folder> seeds() {
  std::vector<Folder> all;
  for (const Json& each : Json::parse(sample_file("grammar/schemas.json")))
    all.push_back({{"schema.json", each["schema"].dump()}});
  return all;
}

void run(const fs::path& folder) {
  static const ts::Tokenizer tokenizer = text_test::tokenizer_of("gpt2");
  static const ts::Constraints constraints(tokenizer);
  if (!fs::is_regular_file(folder / "schema.json")) return;
  const std::string source = support::read_file(folder / "schema.json");
  const Json schema = Json::parse(source, nullptr, false);
  if (schema.is_discarded()) return;

  const ts::Constraint constraint = constraints.schema(schema);
  const auto matcher = language_of(constraint).start();
  std::mt19937 random(source.size());
  std::string text;
  for (int step = 0; step < 24; ++step) {
    std::vector<ts::TokenId> options;
    const auto mask = matcher->allowed();
    for (size_t word = 0; word < mask.size(); ++word) {
      for (std::uint64_t bits = mask[word]; bits != 0; bits &= bits - 1)
        options.push_back(static_cast<ts::TokenId>(64 * word) + std::countr_zero(bits));
    }
    require(!options.empty() || matcher->may_end(), "there is no dead end");
    if (options.empty()) return;
    // The first tokens are punctuation, which ends strings and starts escapes.
    const size_t count = random() % 2 == 0 ? options.size() : std::min<size_t>(options.size(), 3);
    const ts::TokenId id = options[random() % count];
    matcher->accept(id);
    text += ts::detail::token_bytes(tokenizer, id);
    require(!matcher->may_end() || Json::accept(text), "a whole text is JSON");
  }
}

const bool is_set = set_target({seeds, run});

}  // namespace fuzz::schemas

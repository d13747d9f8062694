// Published models against transformers. These use the network, or the Hugging Face cache.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "compiled/engine.hpp"
#include "support/download.hpp"
#include "support/files.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace published_models_test {

namespace ts = tensorshard;
using Json = nlohmann::json;
using Ids = std::vector<ts::TokenId>;

void check_model(const std::filesystem::path& folder, const Json& cases) {
  const ts::Tokenizer tokenizer(folder);
  std::vector<Ids> prompts;
  for (const Json& one : cases) {
    prompts.push_back(tokenizer.encode(one.at("text").get<std::string>()));
    CHECK_MESSAGE(prompts.back() == one.at("ids").get<Ids>(), one.at("text").dump());
  }
  for (const size_t ranks : {1, 2, 3}) {
    CAPTURE(ranks);
    ts::Engine engine = compiled::open_engine(folder, "f32", {.ranks = ranks, .threads = 1});
    const auto completions =
        ts::generate(engine, prompts, {.max_new_tokens = 64, .temperature = 0, .end_tokens = Ids()});
    for (size_t index = 0; index < prompts.size(); ++index) {
      CHECK_MESSAGE(completions[index].ids == cases[index].at("greedy").get<Ids>(), cases[index].at("text").dump());
    }
  }
}

TEST_CASE("published models give the token ids and the greedy tokens of transformers") {
  for (const Json& record : Json::parse(support::read_file(support::data_folder() / "models" / "published.json"))) {
    const std::string name = record.at("model");
    CAPTURE(name);
    if (const auto folder = support::download_or_skip(name)) check_model(*folder, record.at("cases"));
  }
}

}  // namespace published_models_test

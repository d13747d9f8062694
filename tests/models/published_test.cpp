// Published models against transformers. These use the network, or the Hugging Face cache.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "compiled/engine.hpp"
#include "support/download.hpp"
#include "support/encoder_folder.hpp"
#include "support/files.hpp"
#include "tensorshard/generate/generate.hpp"
#include "tensorshard/text/text_encoder.hpp"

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

TEST_CASE("a published embedder gives the vectors of sentence-transformers, and nearly so in int8") {
  const std::string name = "sentence-transformers/all-MiniLM-L6-v2";
  const auto folder = support::download_or_skip(name);
  if (!folder) return;
  for (const std::string_view dtype : {"f32", "int8"}) {
    ts::Engine engine = compiled::open_engine(*folder, dtype);
    const auto vectors = ts::TextEncoder(engine, *folder).embed(support::encoded("texts"));
    for (size_t text = 0; text < vectors.size(); ++text) {
      const std::vector<float> wanted = support::encoded(name)["vectors"][text];
      if (dtype == "f32") support::check_close(vectors[text].values, wanted);
      CHECK(std::inner_product(wanted.begin(), wanted.end(), vectors[text].values.begin(), 0.0) >= 0.995);
    }
  }
}

TEST_CASE("a published reranker gives the scores of its CrossEncoder") {
  const std::string name = "cross-encoder/ms-marco-MiniLM-L6-v2";
  const auto folder = support::download_or_skip(name);
  if (!folder) return;
  ts::Engine engine = compiled::open_engine(*folder, "f32");
  const std::string query = support::encoded("query");
  for (const ts::Relevance& each : ts::TextEncoder(engine, *folder).rerank(query, support::encoded("texts")))
    support::check_close({each.score}, {support::encoded(name)["scores"][each.index].get<float>()});
}

}  // namespace published_models_test

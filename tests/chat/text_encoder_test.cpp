// Embedding, classifying and reranking, against sentence-transformers and the pipelines of transformers.
#include "tensorshard/text/text_encoder.hpp"

#include "compiled/engine.hpp"
#include "support/encoder_folder.hpp"
#include "support/errors.hpp"

namespace text_encoder_test {

namespace ts = tensorshard;
using Json = nlohmann::json;
using support::check_close;
using support::encoded;
using Texts = std::vector<std::string>;

struct Loaded {
  explicit Loaded(const std::string& name, const ts::Options& options = {.threads = 1})
      : folder(name), engine(compiled::open_engine(folder.path(), "f32", options)), encoder(engine, folder.path()) {}

  std::vector<ts::Classification> classify_texts() {
    std::vector<ts::TextPair> pairs;
    for (const std::string& text : texts)
      pairs.push_back(engine.info().head == ts::HeadKind::span ? ts::TextPair{encoded("query"), text}
                                                               : ts::TextPair{text});
    return encoder.classify(pairs);
  }

  Texts texts = encoded("texts");
  support::EncoderFolder folder;
  ts::Engine engine;
  ts::TextEncoder encoder;
};

void check_labels(const std::vector<ts::ScoredLabel>& got, const Json& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (size_t place = 0; place < got.size(); ++place) {
    CHECK(got[place].label == wanted[place][0].get<std::string>());
    check_close({got[place].score}, {wanted[place][1].get<float>()});
  }
}

TEST_CASE("a folder embeds as sentence-transformers has it") {
  for (const std::string name : {"bare", "all modes", "prompts", "layers"}) {
    CAPTURE(name);
    Loaded model(name);
    const auto vectors = model.encoder.embed(model.texts);
    for (size_t text = 0; text < model.texts.size(); ++text)
      check_close(vectors[text].values, encoded(name)["vectors"][text]);
  }
  Loaded model("prompts");
  const auto queries = model.encoder.embed(model.texts, {.prompt = model.encoder.prompt("query")});
  for (size_t text = 0; text < queries.size(); ++text)
    check_close(queries[text].values, encoded("prompts")["query_vectors"][text]);
  support::check_fails<ts::InvalidArgument>([&] { return model.encoder.prompt("title"); }, {"title", "passage, query"});
}

TEST_CASE("a vector has the same bits in any batch, on any ranks") {
  Loaded alone("all modes"), together("all modes", {.ranks = 3, .threads = 1, .chunk = 20});
  Texts many;
  for (size_t index = 0; index < 60; ++index) many.push_back(alone.texts[index * 7 % alone.texts.size()]);
  const auto vectors = together.encoder.embed(many);
  for (size_t text = 0; text < many.size(); ++text)
    CHECK(vectors[text].values == alone.encoder.embed({many[text]})[0].values);
}

TEST_CASE("truncation is counted, and a shortened unit vector is one again") {
  Loaded model("layers");
  const ts::Embedding vector = model.encoder.embed({"a a a a a a a a a a"}, {.dimensions = 3})[0];
  CHECK(vector.usage.tokens == 8);
  CHECK(vector.usage.truncated_tokens == 4);
  REQUIRE(vector.values.size() == 3);
  CHECK(std::hypot(vector.values[0], vector.values[1], vector.values[2]) == doctest::Approx(1));
  support::check_fails<ts::InvalidArgument>([&] { return model.encoder.embed({"a"}, {.dimensions = 14}); }, {"13"});
  support::check_fails<ts::InvalidArgument>([&] { return model.encoder.classify({{"a"}}); }, {"only embed"});
}

TEST_CASE("a folder that cannot be followed is refused by name") {
  const auto listing = [](const std::string& type, const char* path) {
    return Json::array({{{"type", type}, {"path", path}}}).dump();
  };
  const std::array<std::string, 3> faults[]{
      {"modules.json", listing("sentence_transformers.models.CNN", "1_Pooling"), "CNN"},
      {"modules.json", listing("mine.Pooling", "1_Pooling"), "mine.Pooling"},
      {"modules.json", listing("sentence_transformers.models.Dense", "2_Dense"), "must follow"},
      {"modules.json", listing("sentence_transformers.models.Pooling", "../other"), "not inside"},
      {"modules.json", "{}", "malformed"},
      {"1_Pooling/config.json", R"({"pooling_mode": "median"})", "median"},
      {"1_Pooling/config.json", R"({"pooling_mode": ["mean", "max"]})", "40 values"},
      {"2_Dense/config.json", R"({"in_features": 40, "out_features": 1000000000})", "linear.weight"},
      {"2_Dense/config.json", R"({"in_features": 40, "out_features": 20, "activation_function": "my.Tanh"})",
       "my.Tanh"},
      {"config_sentence_transformers.json", R"({"default_prompt_name": "query"})", "default_prompt_name"}};
  Loaded model("layers");
  for (const auto& fault : faults) {
    const support::EncoderFolder folder("layers");
    support::write_file(folder / fault[0], fault[1]);
    support::check_fails<ts::Error>([&] { return ts::TextEncoder(model.engine, folder.path()).embed({"a"}); },
                                    {fault[2].c_str()});
  }
}

TEST_CASE("labels have the scores that the config asks for") {
  for (const std::string name : {"one of three", "any of three", "regression"}) {
    CAPTURE(name);
    const auto found = Loaded(name).classify_texts();
    for (size_t text = 0; text < found.size(); ++text) check_labels(found[text].labels, encoded(name)["labels"][text]);
  }
}

TEST_CASE("entities are runs of whole words") {
  for (const std::string name : {"entities", "other entities"}) {
    const auto found = Loaded(name).classify_texts();
    for (size_t text = 0; text < found.size(); ++text) {
      const Json& wanted = encoded(name)["entities"][text];
      REQUIRE(found[text].entities.size() == wanted.size());
      for (size_t index = 0; index < wanted.size(); ++index) {
        const ts::TextSpan& entity = found[text].entities[index];
        CHECK(entity.label == wanted[index][0].get<std::string>());
        CHECK(entity.text == wanted[index][1].get<std::string>());
        check_close({entity.score}, {wanted[index][2].get<float>()});
      }
    }
  }
}

TEST_CASE("an answer is the likeliest span of the context") {
  Loaded model("answers");
  const auto found = model.classify_texts();
  for (size_t text = 0; text < found.size(); ++text) {
    const Json& wanted = encoded("answers")["answers"][text];
    REQUIRE(found[text].answer.has_value() != wanted.is_null());
    if (const auto& answer = found[text].answer)
      check_labels({{answer->text, 0, answer->score}}, Json::array({wanted}));
  }
  support::check_fails<ts::InvalidArgument>([&] { return model.encoder.classify({{"a"}}); }, {"context"});
}

TEST_CASE("each mask gets its likeliest words") {
  const auto masks = Loaded("words").encoder.classify({{encoded("masked")}}, 3)[0].masks;
  REQUIRE(masks.size() == 2);
  for (size_t mask = 0; mask < masks.size(); ++mask) check_labels(masks[mask], encoded("words")["words"][mask]);
}

TEST_CASE("documents are ranked by the scores of a CrossEncoder") {
  for (const std::string name : {"reranker", "raw reranker"}) {
    Loaded model(name);
    const auto ranked = model.encoder.rerank(encoded("query").get<std::string>(), model.texts);
    REQUIRE(ranked.size() == model.texts.size());
    CHECK(std::ranges::is_sorted(ranked, std::greater(), &ts::Relevance::score));
    for (const ts::Relevance& each : ranked)
      check_close({each.score}, {encoded(name)["scores"][each.index].get<float>()});
  }
  support::check_fails<ts::InvalidArgument>([] { return Loaded("one of three").encoder.rerank("a", {"a"}); },
                                            {"one score"});
}

}  // namespace text_encoder_test

#include <array>
#include <random>
#include <thread>

#include "text/tokenizer_cases.hpp"

namespace text_test {

TEST_CASE("every family's tokenizer gives the ids and the text of its reference") {
  for (const auto& entry : cases().items()) {
    CAPTURE(entry.key());
    check_results(tokenizer_of(entry.key()), entry.value().at("results"));
  }
}

TEST_CASE("pairs have the ids, the types, the cuts and the offsets of their reference") {
  for (const auto& entry : cases().items()) {
    if (!entry.value().contains("pairs")) continue;
    const ts::Tokenizer tokenizer = tokenizer_of(entry.key());
    for (const Json& row : entry.value().at("pairs")) {
      INFO(entry.key(), " ", row["text"].dump(), " ", row["limit"].dump());
      const auto pair = row["pair"].is_null() ? std::nullopt : std::optional(row["pair"].get<std::string>());
      const auto tokens = tokenizer.tokenize(row["text"].get<std::string>(), pair, {row["limit"], true});
      CHECK(Json(tokens.ids).dump() == row["ids"].dump());
      CHECK(tokenizer.tokenize(row["text"].get<std::string>(), pair, {row["limit"]}).ids == tokens.ids);
      CHECK(tokens.truncated_tokens == row["dropped"].get<size_t>());
      if (!row.contains("bytes")) continue;
      CHECK(Json(tokens.type_ids).dump() == row["type_ids"].dump());
      Json bytes;
      for (const ts::TokenPlace& place : tokens.places)
        bytes.push_back(place.bytes.empty() ? Json() : Json::array({place.bytes.first, place.bytes.last}));
      CHECK(bytes.dump() == row["bytes"].dump());
    }
  }
  CHECK_THROWS_AS((void)tokenizer_of("bert").tokenize("a", "a", {.max_tokens = 3}), ts::InvalidArgument);
}

TEST_CASE("every tokenizer's places are whole characters of the text, in order") {
  const std::vector<std::string> texts = Json::parse(shared_file("texts.json"));
  for (const std::string name :
       {"bert", "albert", "deberta", "roberta", "esm", "llama2", "qwen2", "gemma2", "t5", "openai_gpt"}) {
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    for (const std::string& text : texts) {
      INFO(name, " ", text);
      const ts::TokenizedText tokens = tokenizer.tokenize(text, {}, {.places = true});
      CHECK(tokens.ids == tokenizer.encode(text));
      size_t reached = 0;
      for (const ts::TokenPlace& place : tokens.places) {
        if (place.bytes.empty()) continue;
        CHECK(std::exchange(reached, place.bytes.first) <= place.bytes.first);
        REQUIRE(place.bytes.last <= text.size());
        CHECK_NOTHROW((void)Json(text.substr(place.bytes.first, place.bytes.size())).dump());
      }
    }
  }
}

TEST_CASE("special tokens around a text are optional") {
  const ts::Tokenizer tokenizer = tokenizer_of("llama2_model");
  Ids wrapped = tokenizer.encode("the rank", false);
  wrapped.insert(wrapped.begin(), 1);
  wrapped.push_back(2);
  CHECK(tokenizer.encode("the rank") == wrapped);
  CHECK(tokenizer.encode("</s>", false) == Ids{2});
}

TEST_CASE("text that spells a special token can stay text") {
  const std::pair<const char*, std::string> specials[]{{"gpt2", "<|endoftext|>"},
                                                       {"llama2", "</s>"},
                                                       {"llama2_model", "</s>"},
                                                       {"mistral_model", "</s>"},
                                                       {"t5", "</s>"}};
  for (const auto& entry : specials) {
    CAPTURE(entry.first);
    const ts::Tokenizer tokenizer = tokenizer_of(entry.first);
    const ts::TokenId special = tokenizer.encode(entry.second, false).back();
    const std::string text = "the" + entry.second + " rank";
    const Ids ids = tokenizer.encode(text, {.add_special_tokens = false, .split_special_tokens = true});
    CHECK(std::ranges::count(tokenizer.encode(text, false), special) == 1);
    CHECK(std::ranges::count(ids, special) == 0);
    if (entry.first != std::string_view("t5")) CHECK(tokenizer.decode(ids) == text);  // T5 lacks these characters.
    CHECK(tokenizer.encode("the rank", {.split_special_tokens = true}) == tokenizer.encode("the rank"));
  }
}

TEST_CASE("a lone tokenizer.model merges by score, and from the left among equals, as SentencePiece does") {
  const auto field = [](char tag, const std::string& body) {
    return std::string{tag, static_cast<char>(body.size())} + body;
  };
  const auto piece = [&](const std::string& text, float score, char kind = 1) {
    const std::string bits(reinterpret_cast<const char*>(&score), sizeof score);
    return field('\x0A', field('\x0A', text) + '\x15' + bits + '\x18' + kind);
  };
  const CaseFolder folder("llama2_model");
  support::write_file(folder / "tokenizer.model",
                      piece("<unk>", 0, 2) + piece("<s>", 0, 3) + piece("</s>", 0, 3) + piece("▁▁", -1e9F) +
                          piece("▁a", -1) + piece("▁", -2) + piece("a", -3) + piece("cd", -4) + piece("bc", -4) +
                          piece("b", -5) + piece("c", -6) + piece("d", -7) + field('\x12', "\x18\x02"));
  const ts::Tokenizer tokenizer(folder.path());
  CHECK(tokenizer.encode("a  a", false) == Ids{4, 5, 4});
  CHECK(tokenizer.encode("bcd", false) == Ids{5, 8, 11});
}

TEST_CASE("Baichuan and ChatGLM decode what they encode") {
  const std::string text = " 分片 and  😀\n";
  const ts::Tokenizer baichuan = tokenizer_of("baichuan");
  CHECK(baichuan.encode("</s>") == Ids{2});
  CHECK(baichuan.decode(baichuan.encode(text + "</s>")) == text);
  const ts::Tokenizer chatglm = tokenizer_of("chatglm");
  Ids ids = chatglm.encode(text, false);
  ids.push_back(2);
  CHECK(chatglm.decode(ids) == text);
  CHECK(chatglm.decode(chatglm.encode(""), false) == "[gMASK]sop");
}

TEST_CASE("a stream keeps the space between its context and its first word") {
  for (const std::string name : {"llama2", "mistral", "t5", "t5_model", "gpt2", "gemma2", "openai_gpt"}) {
    CAPTURE(name);
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    const Ids prompt = tokenizer.encode("the", false);
    const Ids all = tokenizer.encode("the rank reads", false);
    REQUIRE(std::equal(prompt.begin(), prompt.end(), all.begin()));
    CHECK(streamed(tokenizer, std::span(all).subspan(prompt.size()), prompt) == " rank reads");
  }
  const ts::Tokenizer llama = tokenizer_of("llama2");
  CHECK(streamed(llama, llama.encode("rank", false), llama.encode("")) == "rank");
}

TEST_CASE("any ids stream as whole characters, and continue their context") {
  std::mt19937 random(1);
  for (const std::string name : {"gpt2", "llama2", "t5", "openai_gpt"}) {
    CAPTURE(name);
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    for (int round = 0; round < 300; ++round) {
      const Ids context = tokenizer.encode(round % 2 == 0 ? "" : "the");
      Ids all = context;
      ts::TextStream stream(tokenizer, context);
      std::string text = tokenizer.decode(context);
      for (size_t count = random() % 12; count > 0; --count) {
        all.push_back(static_cast<ts::TokenId>(random() % 400));
        const std::string chunk = stream.push(all.back());
        CHECK_NOTHROW((void)Json(chunk).dump());  // Which throws on broken UTF-8.
        text += chunk;
      }
      CHECK(text + stream.finish() == tokenizer.decode(all));
    }
  }
}

TEST_CASE("a stream outlives its tokenizer") {
  ts::TextStream stream(tokenizer_of("gpt2"));
  CHECK(stream.push(Json::parse(shared_file("vocab.json")).at("a")) == "a");
}

TEST_CASE("threads share a tokenizer") {
  for (const std::string name : {"llama3", "mistral_model", "t5"}) {
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    std::array<std::jthread, 3> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { check_results(tokenizer, cases().at(name).at("results")); });
    }
  }
}

}  // namespace text_test

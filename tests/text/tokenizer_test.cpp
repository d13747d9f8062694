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

TEST_CASE("special tokens around a text are optional") {
  const ts::Tokenizer tokenizer = tokenizer_of("llama2_model");
  Ids wrapped = tokenizer.encode("the rank", false);
  wrapped.insert(wrapped.begin(), 1);
  wrapped.push_back(2);
  CHECK(tokenizer.encode("the rank") == wrapped);
  CHECK(tokenizer.encode("</s>", false) == Ids{2});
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

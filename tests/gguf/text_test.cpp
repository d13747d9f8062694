// The tokenizer and the chat template inside a GGUF file, against llama.cpp's ids.
#include "gguf/helpers.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/text/chat_template.hpp"

namespace gguf_test {

using Keys = std::map<std::string, std::string>;

Written vocabulary(const std::string& model, const Keys& keys = {}) {
  std::string bytes = support::read_file(sample("vocabulary-" + model));
  for (const auto& [key, value] : keys) bytes = with_key(bytes, key, value);
  return Written(bytes);
}

ts::Tokenizer tokenizer(const std::string& model, const Keys& keys = {}) {
  return ts::Tokenizer(vocabulary(model, keys).path);
}

TEST_CASE("every way of splitting gives llama.cpp's ids, and the text back") {
  const std::string whole = expected().at("text");
  for (const auto& entry : expected().at("splittings").items()) {
    CAPTURE(entry.key());
    const ts::Tokenizer own = tokenizer("gpt2", {{"tokenizer.ggml.pre", string_value(entry.key())}});
    CHECK(own.encode(whole) == entry.value().get<Ids>());
    CHECK(own.decode(own.encode(whole, false), false) == whole);
  }
}

TEST_CASE("SentencePiece gives llama.cpp's ids under each of its settings") {
  const std::string whole = expected().at("text");
  const Json& ids = expected().at("sentencepiece");
  CHECK(tokenizer("llama").encode(whole) == ids.at("usual").get<Ids>());
  CHECK(tokenizer("llama", {{"general.name", string_value("Phi3")}, {"tokenizer.ggml.add_eos_token", flag(true)}})
            .encode(whole) == ids.at("phi3").get<Ids>());
  const ts::Tokenizer plain = tokenizer(
      "llama", {{"tokenizer.ggml.add_space_prefix", flag(false)}, {"tokenizer.ggml.add_bos_token", flag(false)}});
  CHECK(plain.encode(whole) == ids.at("plain").get<Ids>());
  CHECK(plain.decode(plain.encode(whole, false), false) == whole);
}

TEST_CASE("Gemma 4's merges of characters give llama.cpp's ids, and the text back") {
  const std::string whole = expected().at("text");
  const ts::Tokenizer own = tokenizer("gemma4", {{"tokenizer.ggml.add_bos_token", flag(false)}});
  CHECK(own.encode(whole) == expected().at("characters").get<Ids>());
  CHECK(own.decode(own.encode(whole, false), false) == whole);
}

TEST_CASE("<|end|> ends a text, but not in gpt-oss's vocabulary, where it only ends a message") {
  const auto ends_of = [](const std::vector<std::string>& tokens) {
    const Written file(Builder()
                           .with("tokenizer.ggml.tokens", texts(tokens))
                           .with("tokenizer.ggml.token_type", list(5, 3, raw(3) + raw(3) + raw(3)))
                           .bytes());
    return ts::detail::ModelFiles(file.path).json("generation_config.json").at("eos_token_id").get<Ids>();
  };
  CHECK(ends_of({"<|end|>", "<|user|>", "<turn|>"}) == Ids{0, 2});
  CHECK(ends_of({"<|end|>", "<|return|>", "<|call|>"}) == Ids{1, 2});
}

TEST_CASE("control tokens are special, user-defined ones are text, and unused ones are nothing") {
  const ts::Tokenizer bytes = tokenizer("gpt2", {{"tokenizer.ggml.padding_token_id", count(3)}});  // "!"
  Ids ids = bytes.encode("a!<think><|user|><|endoftext|>");
  ids.push_back(ids.back() + 1);
  CHECK(bytes.decode(ids) == "a!<think>");
  const ts::Tokenizer pieces = tokenizer("llama");
  CHECK(pieces.decode(pieces.encode("a \u5206<think><|user|>")) == "a \u5206<think>");
}

TEST_CASE("Qwen's text is composed first, unless the file says otherwise") {
  const auto composes = [](const Keys& keys) {
    const ts::Tokenizer own = tokenizer("gpt2", keys);
    return own.encode("e\u0301") == own.encode("\u00E9");
  };
  const std::string key = "tokenizer.ggml.normalizer.nfc";
  CHECK(composes({{"tokenizer.ggml.pre", string_value("qwen2")}}));
  CHECK(!composes({{"tokenizer.ggml.pre", string_value("qwen2")}, {key, flag(false)}}));
  CHECK(!composes({}));
  CHECK(composes({{key, flag(true)}}));
}

TEST_CASE("the chat template knows the file's tokens, and another may serve tools") {
  const auto messages = nlohmann::ordered_json::parse(R"([{"role": "user", "content": "hi"}])");
  CHECK(ts::ChatTemplate(sample("llama")).render(messages) == "<s><|user|>hi</s>");
  CHECK(ts::ChatTemplate(sample("qwen2"), "{{ eos_token }}").render(messages) == "</s>");
  const ts::ChatTemplate both(vocabulary("gpt2", {{"tokenizer.chat_template.tool_use", string_value("tools")}}).path);
  CHECK(both.source(true) == "tools");
  CHECK(both.render(messages) == "<s><|user|>hi</s>");
  const Keys without_start{{"tokenizer.chat_template", string_value("x")}};
  CHECK(ts::ChatTemplate(vocabulary("llama", without_start).path).render(messages) == "<s>x");
  CHECK(ts::ChatTemplate(vocabulary("gpt2", without_start).path).render(messages) == "x");
  CHECK(!ts::ChatTemplate::exists_in(sample("gpt2")));
  support::check_fails<ts::FileError>([] { return ts::ChatTemplate(sample("gpt2")); }, {"no chat template"});
}

TEST_CASE("a tokenizer that is missing, unknown or inconsistent is refused") {
  support::check_fails<ts::FileError>([] { return ts::Tokenizer(sample("gpt2")); }, {"gpt2.gguf has no tokenizer"});
  const auto changed = [](const std::string& key, const std::string& value) {
    return [=] { tokenizer("gpt2", {{"tokenizer.ggml." + key, value}}); };
  };
  support::check_fails<ts::Unsupported>(changed("pre", string_value("viking")),
                                        {"m.gguf", "tokenizer.ggml.pre", "viking"});
  support::check_fails<ts::Unsupported>(changed("model", string_value("bert")), {"bert"});
  support::check_fails<ts::Unsupported>(changed("normalizer.lowercase", flag(true)), {"lowercase"});
  support::check_fails<ts::FileError>(changed("token_type", list(5, 1, raw(1))), {"has 1 items for"});
  support::check_fails<ts::FileError>(changed("merges", texts({"no such"})), {"m.gguf", "merge 1"});
  support::check_fails<ts::FileError>(changed("tokens", count(1)), {"should be a list"});
  const auto listing = [](const std::vector<std::string>& tokens) {
    return [=] {
      tokenizer("gpt2", {{"tokenizer.ggml.tokens", texts(tokens)}, {"tokenizer.ggml.token_type", list(5, 0, "")}});
    };
  };
  support::check_fails<ts::FileError>(listing({"a", "b", "c", "a"}), {"\"a\" twice"});
  support::check_fails<ts::FileError>(listing({"a", "b", "c", "\xFF"}), {"token 3 is not UTF-8"});
  support::check_fails<ts::FileError>([] { tokenizer("llama", {{"tokenizer.ggml.bos_token_id", count(999)}}); },
                                      {"adds a bos token"});
}

}  // namespace gguf_test

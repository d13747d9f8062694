#include <pthread.h>

#include <functional>

#include "support/errors.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {
namespace {

void run_on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, size_t{128} << 10U) == 0);
  const auto start = [](void* erased) -> void* {
    (*static_cast<std::function<void()>*>(erased))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

/// Llama's byte tokens for a text.
Ids byte_tokens(std::string_view bytes) {
  const ts::TokenId zero = Json::parse(shared_file("metaspace.json"))["model"]["vocab"]["<0x00>"];
  Ids ids;
  for (const char byte : bytes) ids.push_back(zero + static_cast<unsigned char>(byte));
  return ids;
}

}  // namespace

TEST_CASE("merges are strings or pairs, and a pair may hold a space") {
  CHECK(tiny_bpe(R"({"model": {"merges": ["b a", "a b"]}})").encode("ababb") == Ids{0, 6, 1, 1});
  CHECK(tiny_bpe(R"({"model": {"merges": [["b", "a"], ["a", "b"]]}})").encode("ababb") == Ids{0, 6, 1, 1});
  CHECK(tiny_bpe(R"({"model": {"merges": [["a", " "], ["a ", "b"]]}})").encode("a ba ") == Ids{5, 4});
}

TEST_CASE("no merge is skipped in silence") {
  for (const std::string merge :
       {R"("a  b")", R"("ab")", R"("")", R"(["a"])", R"(["a", "b", "a"])", "7", R"("a c")", R"("b b")"}) {
    CAPTURE(merge);
    const std::string changes = R"({"model": {"merges": ["a b", )" + merge + "]}}";
    support::check_fails<ts::FileError>([&] { tiny_bpe(changes); }, {"tokenizer.json", "merge 2"});
  }
}

TEST_CASE("ignore_merges looks the whole word up first") {
  CHECK(tiny_bpe("{}").encode("ba") == Ids{1, 0});
  const ts::Tokenizer tokenizer = tiny_bpe(R"({"model": {"ignore_merges": true}})");
  CHECK(tokenizer.encode("ba") == Ids{6});
  CHECK(tokenizer.encode("bab") == Ids{1, 0, 1});
}

TEST_CASE("an unsupported step is an error that names it") {
  const std::initializer_list<std::pair<const char*, const char*>> steps = {
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})", "Nmt"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a-z&&b]"}}})", "&&"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}}})", "(a"},
      {R"({"post_processor": {"type": "OwnProcessing"}})", "OwnProcessing"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}})", "Strip"},
      {R"({"model": {"type": "WordLevel"}})", "WordLevel"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"decoder": {"type": "BPEDecoder", "suffix": ""}})", "BPEDecoder"},
      {R"({"decoder": {"type": "Sequence", "decoders": [{"type": "BPEDecoder"}, {"type": "ByteLevel"}]}})",
       "ByteLevel"},
      {R"({"model": {"continuing_subword_prefix": "##"}})", "continuing_subword_prefix"}};
  for (const auto& step : steps) {
    support::check_fails<ts::Unsupported>([&] { tiny_bpe(step.first); }, {"tokenizer.json", step.second});
  }
}

TEST_CASE("fix_mistral_regex is refused only where it could change the pattern") {
  const CaseFolder tekken("mistral3"), other("llama3");
  for (const CaseFolder* folder : {&tekken, &other}) {
    folder->patch("tokenizer_config.json", {{"fix_mistral_regex", true}});
    CHECK_NOTHROW((void)ts::Tokenizer(folder->path()));
  }
  other.patch("config.json", {{"model_type", "mistral3"}});
  support::check_fails<ts::Unsupported>([&] { (void)ts::Tokenizer(other.path()); },
                                        {"tokenizer_config.json", "fix_mistral_regex"});
}

TEST_CASE("Gemma's class does not take a SentencePiece model") {
  const CaseFolder folder("llama2_model");
  folder.patch("tokenizer_config.json", {{"tokenizer_class", "GemmaTokenizer"}});
  support::check_fails<ts::FileError>([&] { (void)ts::Tokenizer(folder.path()); }, {"add its tokenizer.json"});
}

TEST_CASE("200,000 equal characters need no deep stack") {
  for (const std::string name : {"gpt2", "llama3", "bloom", "falcon", "qwen2", "llama2", "mistral_model", "unigram"}) {
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    run_on_small_stack([&] {
      for (const char character : {'a', ' ', '\n'}) {
        if (name == "unigram" && character != 'a') continue;  // It does not keep white space.
        CAPTURE(name);
        CAPTURE(int{character});
        const std::string text = "a" + std::string(200'000, character);
        CHECK((streamed(tokenizer, tokenizer.encode(text)) == text));
      }
    });
  }
}

TEST_CASE("a stream holds the bytes of an unfinished character") {
  const Json vocabulary = Json::parse(shared_file("vocab.json"));
  const Ids byte_level = {vocabulary.at("ð"), vocabulary.at("Ł"), vocabulary.at("ĺ"), vocabulary.at("Ģ")};
  for (const bool fallback : {false, true}) {
    const ts::Tokenizer tokenizer = tokenizer_of(fallback ? "llama2" : "gpt2");
    const Ids ids = fallback ? byte_tokens("😀") : byte_level;
    ts::TextStream stream(tokenizer);
    for (size_t i = 0; i < 4; ++i) CHECK(stream.push(ids[i]) == (i < 3 ? "" : "😀"));
    CHECK(stream.finish().empty());

    const std::span half = std::span(ids).first(2);
    CHECK(streamed(tokenizer, half) == (fallback ? "\uFFFD\uFFFD" : "\uFFFD"));
    CHECK(streamed(tokenizer, half) == tokenizer.decode(half));
    CHECK(streamed(tokenizer, std::span(ids).last(2), half) == "😀");
  }
  CHECK(tokenizer_of("llama2").decode(byte_tokens("é\xFF\n")) == "é\uFFFD\n");
}

TEST_CASE("text that is not UTF-8 is refused") {
  for (const std::string name : {"gpt2", "t5", "chatglm"}) {
    const ts::Tokenizer tokenizer = tokenizer_of(name);
    support::check_fails<ts::InvalidArgument>([&] { (void)tokenizer.encode("\xE5\x88"); }, {"UTF-8", "byte 0"});
    for (const std::string bad : {"\x80", "\xC0\x80", "\xE0\x9F\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
      support::check_fails<ts::InvalidArgument>([&] { (void)tokenizer.encode("é" + bad); }, {"byte 2"});
    }
  }
}

TEST_CASE("an id beyond the tokenizer decodes to nothing") {
  const ts::Tokenizer tokenizer = tiny_bpe("{}");
  const Ids ids = {0, 120, -1, 1};
  CHECK(tokenizer.decode(ids, false) == "ab");
  CHECK(streamed(tokenizer, ids) == "ab");
}

TEST_CASE("a damaged file is named") {
  const std::initializer_list<std::pair<const char*, const char*>> files = {
      {"gpt2", "tokenizer.json"}, {"gpt2", "tokenizer_config.json"},   {"opt", "vocab.json"},
      {"opt", "merges.txt"},      {"llama2_model", "tokenizer.model"}, {"t5_model", "spiece.model"},
      {"kimi", "tiktoken.model"}};
  for (const auto& entry : files) {
    const CaseFolder folder(entry.first);
    const std::filesystem::path file = folder / entry.second;
    const auto load = [&] { (void)ts::Tokenizer(folder.path()); };
    support::write_file(
        file, "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, 'a') + "\nsize 9\n");
    support::check_fails<ts::FileError>(load, {entry.second, "pointer", "git lfs pull"});
    for (const char* contents : {"", "[1]", "\n\x7F"}) {
      support::write_file(file, contents);
      support::check_fails<ts::FileError>(load, {entry.second});
    }
  }
}

TEST_CASE("values of the wrong kind are errors, not crashes") {
  for (const char* changes :
       {R"({"model": null})", R"({"model": {"vocab": {"c": -1}}})", R"({"model": {"vocab": {"c": 4000000000}}})",
        R"({"model": {"vocab": 3}})", R"({"added_tokens": [3]})", R"({"normalizer": {"type": 3}})",
        R"({"model": {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 1}})",
        R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////wAA"}})"}) {
    CAPTURE(std::string(changes));
    support::check_fails<ts::FileError>([&] { tiny_bpe(changes); }, {"tokenizer.json"});
  }
  const CaseFolder folder("llama2");
  folder.patch("tokenizer_config.json", Json::parse(R"({"add_prefix_space": "yes"})"));
  support::check_fails<ts::FileError>([&] { (void)ts::Tokenizer(folder.path()); },
                                      {"tokenizer_config.json", "add_prefix_space"});
}

TEST_CASE("a tiktoken.model needs Kimi's class, every byte, and its ids in order") {
  const CaseFolder folder("kimi");
  const auto load = [&] { return ts::Tokenizer(folder.path()); };
  const std::string lines = shared_file("tiktoken.model");
  const auto size = static_cast<ts::TokenId>(std::ranges::count(lines, '\n'));
  CHECK(load().encode(ts::detail::concat("<|reserved_token_", size + 1, "|>")) == Ids{size + 1});
  const auto check = [&](const std::string& contents, std::string_view mention) {
    support::write_file(folder / "tiktoken.model", contents);
    support::check_fails<ts::FileError>(load, {"tiktoken.model", mention});
  };
  check("YQ== 0\r\nYg== 2\n", "line 2");
  check("YQ== 0\nYQ== 1\n", "repeats");
  check("Y*== 0\n", "base64");
  check("YQ== 0\n", "the byte 0");
  check(ts::detail::concat(lines, "YWJjZGVm ", size), "added_tokens_decoder");
  folder.patch("tokenizer_config.json", {{"tokenizer_class", "QWenTokenizer"}});
  support::check_fails<ts::Unsupported>(load, {"tiktoken.model", "add a tokenizer.json"});
}

TEST_CASE("a folder without a tokenizer says what it lacks") {
  const CaseFolder folder("opt");
  CHECK(ts::Tokenizer::exists_in(folder.path()));
  std::filesystem::remove(folder / "merges.txt");
  CHECK_FALSE(ts::Tokenizer::exists_in(folder.path()));
  support::check_fails<ts::FileError>([&] { (void)ts::Tokenizer(folder.path()); },
                                      {folder.path().native(), "tokenizer.json", "merges.txt"});
}

}  // namespace text_test

// The limits that docs/limits.md states for tokenizers.
#include "checkpoint/file_bytes.hpp"
#include "support/errors.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {
namespace {

using file_bytes::concat;

std::string sequence_of(const char* section, const char* list, const std::string& step, size_t count) {
  return Json{{section, {{"type", "Sequence"}, {list, std::vector(count, Json::parse(step))}}}}.dump();
}

std::string split_by(const std::string& pattern) {
  return Json{{"pre_tokenizer", {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}}}}.dump();
}

std::string sized_field(size_t field, const std::string& bytes) {
  return concat(file_bytes::varint(field * 8 + 2), file_bytes::varint(bytes.size()), bytes);
}

/// Baichuan's tokenizer, which the SentencePiece library runs, with more fields at the end of its model.
ts::Tokenizer sentencepiece_with(const std::string& fields) {
  const CaseFolder folder("baichuan");
  support::write_file(folder / "tokenizer.model", shared_file("bpe_unprefixed.model") + fields);
  return ts::Tokenizer(folder.path());
}

/// The normaliser's settings, with a trie of 512 units in which "a" has the replacement at `value`.
std::string character_map_field(std::uint32_t children_of_a, std::uint32_t value, const std::string& replacement) {
  std::vector<std::uint32_t> units(512, 0x8000'0000U | value);
  units[0] = 256U << 10U;
  units[256 ^ 'a'] = ((256U ^ 'a' ^ children_of_a) << 10U) | 0x100U | 'a';
  std::string blob = file_bytes::little_endian(4 * units.size(), 4);
  for (const std::uint32_t unit : units) blob += file_bytes::little_endian(unit, 4);
  return sized_field(3, sized_field(2, blob + replacement + '\0'));
}

}  // namespace

TEST_CASE("a tokenizer beyond a limit is refused as it loads") {
  const Json many_ids = std::vector(1025, 0);
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"model": {"vocab": {"c": 16000000}}})", "65536 ids without a token"},
      {concat(R"({"model": {"vocab": {")", std::string(65537, 'c'), R"(": 7}}})"), "65536 bytes in a token"},
      {concat(R"({"added_tokens": [{"id": 7, "content": ")", std::string(1025, 'c'), "\"}]}"), "1024 bytes in a token"},
      {R"({"model": {"end_of_word_suffix": "seventeen letters"}})", "16 bytes in end_of_word_suffix"},
      {sequence_of("normalizer", "normalizers", R"({"type": "NFC"})", 65), "64 normalizers"},
      {sequence_of("decoder", "decoders", R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})", 9),
       "256 bytes that its decoder"},
      {split_by(std::string(16385, 'a')), "16384 bytes in a pattern"},
      {concat(R"({"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "a"}}],
                  "special_tokens": {"a": {"ids": )",
              many_ids.dump(), "}}}}"),
       "1024 tokens around"}};
  for (const auto& each : cases) {
    support::check_fails<ts::Unsupported>([&] { tiny_bpe(each.first); }, {"tokenizer.json", "limit of " + each.second});
  }
  const CaseFolder folder("t5_model");
  folder.patch("tokenizer_config.json", {{"extra_ids", 65537}});
  support::check_fails<ts::Unsupported>([&] { (void)ts::Tokenizer(folder.path()); }, {"65536 extra_ids"});
}

TEST_CASE("long tokens that share no start are limited together") {
  Json tokens;
  for (size_t id = 7; id < 17000; ++id) tokens.push_back({{"id", id}, {"content", concat(id, std::string(1000, 'c'))}});
  support::check_fails<ts::Unsupported>([&] { tiny_bpe(Json{{"added_tokens", tokens}}.dump()); },
                                        {"tokenizer.json", "limit of 16777216 distinct starts"});
}

TEST_CASE("a step's numbers and characters are checked") {
  for (const char* changes : {R"({"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
                                  {"type": "Strip", "content": " ", "start": 1e30, "stop": 0}]}})",
                              R"({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}})",
                              R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}})"}) {
    support::check_fails<ts::FileError>([&] { tiny_bpe(changes); }, {"tokenizer.json"});
  }
}

TEST_CASE("steps cannot grow a text without bound") {
  for (const std::string& changes :
       {sequence_of("normalizer", "normalizers", R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})",
                    64),
        sequence_of("pre_tokenizer", "pretokenizers", R"({"type": "ByteLevel", "use_regex": false})", 64)}) {
    const ts::Tokenizer tokenizer = tiny_bpe(changes);
    support::check_fails<ts::Unsupported>([&] { (void)tokenizer.encode("a é"); }, {"limit of 32 times"});
  }
  std::string worst;  // NFKC makes 33 bytes of these 3.
  for (int count = 0; count < 2000; ++count) worst += "\uFDFA";
  CHECK(tokenizer_of("token_flags").encode(worst).size() > 2000);
}

TEST_CASE("a pattern's work is limited in proportion to the text") {
  // Exponential, then quadratic by backtracking, then quadratic in so few steps that PCRE2's own limit would not see
  // it.
  for (const char* pattern : {"(a|aa)+[bc]", "a*a[bc]", "(?=a++)(?=a*+[bc])"}) {
    CAPTURE(std::string(pattern));
    const ts::Tokenizer tokenizer = tiny_bpe(split_by(pattern));
    CHECK(tokenizer.encode("aaab") == Ids{0, 0, 0, 1});
    support::check_fails<ts::Unsupported>([&] { (void)tokenizer.encode(std::string(20'000, 'a')); },
                                          {"limit of steps"});
  }
}

TEST_CASE("a pattern's memory is limited") {
  const ts::Tokenizer tokenizer = tiny_bpe(split_by("(a)*b"));  // It must remember every repeat, to backtrack.
  CHECK(tokenizer.encode("aab") == Ids{0, 0, 1});
  support::check_fails<ts::InvalidArgument>([&] { (void)tokenizer.encode(std::string(4'000'000, 'a') + 'b'); },
                                            {"heap limit"});
}

TEST_CASE("the SentencePiece library gets no character map that it would overrun") {
  const ts::Tokenizer sound = sentencepiece_with(character_map_field(1, 0, "e"));
  CHECK(sound.encode("a") == tokenizer_of("baichuan").encode("e"));

  const auto check_refused = [](const std::string& fields, std::string_view mention) {
    support::check_fails<ts::Error>([&] { sentencepiece_with(fields); }, {"tokenizer.model", mention});
  };
  check_refused(character_map_field(100'000, 0, "e"), "damaged");
  check_refused(character_map_field(1, 100'000, "e"), "damaged");
  check_refused(character_map_field(1, 1, "é"), "damaged");
  check_refused(character_map_field(256, 0, "e"), "limit of 32 bytes");  // A cycle.
  check_refused(character_map_field(1, 0, std::string(65, 'e')), "limit of 64 bytes");
  check_refused(sized_field(3, sized_field(2, std::string((8U << 20U) + 1, 'a'))), "limit of 8388608 bytes");
  // A later field of the wrong type must not hide the map from the check.
  check_refused(character_map_field(100'000, 0, "e") + sized_field(3, {'\x10', '\0'}), "damaged");
}

TEST_CASE("the SentencePiece library gets no pieces that it would fail on") {
  const auto user_piece = [](const std::string& text) { return sized_field(1, sized_field(1, text) + "\x18\x04"); };
  std::string nested;
  for (size_t length = 1; length <= 65; ++length) nested += user_piece(std::string(length, '~'));
  support::check_fails<ts::Unsupported>([&] { sentencepiece_with(nested); }, {"limit of 64 user-defined pieces"});
  support::check_fails<ts::FileError>([&] { sentencepiece_with(user_piece("~") + user_piece("~")); },
                                      {"tokenizer.model"});
  // A self-test that fails, which the library would print.
  const std::string self_test = sized_field(4, sized_field(1, sized_field(1, "a") + sized_field(2, "b")));
  CHECK(sentencepiece_with(self_test).encode("a") == tokenizer_of("baichuan").encode("a"));
}

TEST_CASE("a SentencePiece model's pieces, and the merges that they imply, are limited") {
  const CaseFolder folder("llama2_model");
  const auto check_refused = [&](const std::string& more, std::string_view limit) {
    support::write_file(folder / "tokenizer.model", shared_file("bpe.model") + more);
    support::check_fails<ts::Unsupported>([&] { (void)ts::Tokenizer(folder.path()); }, {"tokenizer.model", limit});
  };
  std::string runs, empty;
  for (size_t length = 1; length <= 500; ++length) runs += sized_field(1, sized_field(1, std::string(length, '~')));
  check_refused(runs, "33554432 bytes in the merges");
  const std::string piece = sized_field(1, "");
  for (size_t count = 0; count < ts::detail::text::max_tokens; ++count) empty += piece;
  check_refused(empty, "4194304 tokens");
}

}  // namespace text_test

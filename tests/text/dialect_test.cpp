// Patterns that Oniguruma and PCRE2 read differently.
#include "support/errors.hpp"
#include "tensorshard/text/tokenizer/pattern.hpp"
#include "text/tokenizer_cases.hpp"

namespace text_test {

TEST_CASE("a pattern matches what it does in the tokenizers library") {
  using ts::detail::text::Pattern;
  const Json reference = Json::parse(shared_file("patterns.json"));
  const std::string text = reference.at("text");
  for (const auto& entry : reference.at("matches").items()) {
    CAPTURE(entry.key());
    const Pattern pattern = Pattern::regex(entry.key(), Pattern::Source::file);
    ts::detail::text::Allowance allowance(text.size());
    Json found = Json::array();
    Pattern::Matcher(pattern, allowance).partition(text, [&](ts::Range range, bool matched) {
      if (matched && !range.empty()) found.push_back(text.substr(range.first, range.size()));
    });
    CHECK(found.dump() == entry.value().dump());
  }
}

TEST_CASE("a pattern that PCRE2 cannot match alike is refused") {
  for (const char* pattern :
       {"(?i:ß)", "(?i)ss", "(?i:St)", "(?i:fl)", R"((?i:\u00DF))", R"((?i)[\p{L}]x)", R"((?i)[^\p{Lu}])", R"(\pL)",
        R"(\Qa\E)", R"(\xC3\xA9)", "(?x)a b", "[a-[bc]]", "[a&&b]", "[a&&[^b]c]", "[^a&&[^b]]", "a\\"}) {
    support::check_fails<ts::Unsupported>([&] { ts::detail::text::Pattern::regex(pattern); },
                                          {pattern, "not implemented"});
  }
}

}  // namespace text_test

#include "tensorshard/checkpoint/deepspeed/pattern.hpp"

#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;
using ts::detail::PatternMatcher;

TEST_CASE("patterns match as with Python's re.match") {
  struct Case {
    std::string pattern;
    std::string text;
    bool matches;
  };
  const std::vector<Case> cases{
      {R"(\d+.weight)", "12.weight", true},
      {R"(\d+.weight)", "x.weight", false},
      {R"(\d+\.bias)", "3_bias", false},
      {R"(embed)", "tied.embed", false},
      {R"(tied)", "tied.embed", true},
      {R"(^a\.b$)", "a.b", true},
      {R"(^a\.b$)", "a.bc", false},
      {R"(.*norm)", "h.0.norm.weight", true},
      {R"(.*?n(?:orm|ix)\.(weight|bias)$)", "h.nix.bias", true},
      {R"(a|b\w+)", "b_9", true},
      {R"(a|b\w+)", "b.", false},
      {R"([0-9a-c]+x)", "1bx", true},
      {R"([^.]+\.w)", "ab.w", true},
      {R"([^.]+w)", "a.w", false},
      {R"([\d_]*(ab)?c)", "1_c", true},
      {R"((a*)*b)", "aac", false},
      {R"(a\-b[(])", "a-b(", true},
      {R"((ab)+$)", "ababa", false},
      {R"(\d{2}\S)", "12.", true},
      {R"(a{2,}$)", "aaa", true},
      {R"(a{1,2}$)", "aaa", false},
      {R"(\{a\}[{])", "{a}{", true},
      {R"(.*\.é$)", "ü.é", true},
      {R"(.*b)", std::string(200, 'a') + "b", true},
  };
  for (const Case& each : cases) {
    CHECK_MESSAGE(PatternMatcher().matches(each.pattern, each.text) == each.matches, each.pattern, " on ", each.text);
  }
}

TEST_CASE("a pattern that is malformed, beyond the subset or explosive is refused") {
  for (const char* pattern : {"(?!b)", "(a", "a)", "[a", "a\\", "(a+)+b"}) {
    check_fails<ts::Unsupported>([&] { PatternMatcher().matches(pattern, std::string(60, 'a')); }, {pattern});
  }
  check_fails<ts::Unsupported>([] { PatternMatcher().matches(".*b", std::string(100'000, 'a')); }, {"too complex"});
}

TEST_CASE("what Python and ECMAScript read differently is refused") {
  for (const char* pattern : {R"(\Aa)", R"(a\Z)", R"((a)\1)", "a*+a", "a{1}+", "a{,2}", "[]a]", "[^]a]", "[[:alpha:]]",
                              "(?i)a", "(?P<n>a)", "é?", "[é]"}) {
    check_fails<ts::Unsupported>([&] { PatternMatcher().matches(pattern, "a"); }, {pattern});
  }
  check_fails<ts::Unsupported>([] { PatternMatcher().matches("a\n", "a"); }, {"a\\u000a"});
  check_fails<ts::Unsupported>([] { PatternMatcher().matches("a$", "a\n"); }, {"printable ASCII"});
  for (const char* pattern : {".$", R"(\w)", "[^a]$"}) {
    check_fails<ts::Unsupported>([&] { PatternMatcher().matches(pattern, "é"); }, {"printable ASCII"});
  }
}

TEST_CASE("a pattern cannot exhaust the time, the stack or the memory") {
  const auto times = [](size_t count, std::string_view part) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  const std::string name(512, 'a');
  for (const std::string& pattern :
       {times(100, "(|)") + "$",  // Branches that read nothing.
        times(120, "(") + "a" + times(120, "|b)") + "*c", times(160, "(") + "a" + times(160, ")*") + "c",
        times(100'000, "("), std::string("((a{99}){99}){99}"), std::string("a{99999999999999999999999}")}) {
    check_fails<ts::Unsupported>([&] { PatternMatcher().matches(pattern, name); }, {"too complex"});
  }
  CHECK(PatternMatcher().matches(times(255, "(") + "a" + times(255, ")"), name));

  PatternMatcher matcher;
  const auto compile_many = [&] {
    for (int index = 0; index < 1000; ++index) matcher.matches(ts::detail::concat(index, "a{500}"), "b");
  };
  check_fails<ts::Unsupported>(compile_many, {"those before it"});
}

TEST_CASE("patterns that are each simple enough are refused if there are too many") {
  PatternMatcher matcher(1000);
  CHECK(matcher.matches(".*b", "aaab"));
  const auto match_often = [&] {
    for (int round = 0; round < 1000; ++round) matcher.matches(".*b", "aaab");
  };
  check_fails<ts::Unsupported>(match_often, {"too complex"});
}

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
  };
  for (const Case& each : cases) {
    CHECK_MESSAGE(PatternMatcher().matches(each.pattern, each.text) == each.matches, each.pattern, " on ", each.text);
  }
}

TEST_CASE("a pattern that is malformed, beyond the subset or explosive is refused") {
  for (const char* pattern : {"a{2}", "(?!b)", "\\S", "(a", "a)", "[a", "a\\", "(a+)+b"}) {
    check_fails<ts::Unsupported>([&] { PatternMatcher().matches(pattern, std::string(60, 'a')); }, {pattern});
  }
  check_fails<ts::Unsupported>([] { PatternMatcher().matches(".*b", std::string(100'000, 'a')); }, {"too complex"});
}

TEST_CASE("patterns that are each simple enough are refused if there are too many") {
  PatternMatcher matcher(1000);
  CHECK(matcher.matches(".*b", "aaab"));
  const auto match_often = [&] {
    for (int round = 0; round < 1000; ++round) matcher.matches(".*b", "aaab");
  };
  check_fails<ts::Unsupported>(match_often, {"too complex"});
}

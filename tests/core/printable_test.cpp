#include <doctest/doctest.h>

#include <string>
#include <utility>

#include "tensorshard/core/error.hpp"

TEST_CASE("control characters and bytes that are not UTF-8 are escaped, and nothing else") {
  using tensorshard::detail::printable;
  const std::pair<std::string, std::string> cases[]{
      {"café \\ 分片 \u00A0\U0010FFFF", "café \\ 分片 \u00A0\U0010FFFF"},
      {std::string("\033[2J\n\0\177", 7), R"(\u001b[2J\u000a\u0000\u007f)"},
      {"\xC2\x80\xC2\x9B", R"(\u0080\u009b)"},
      {"\x9B \xE9 \xE5\x88", R"(\x9b \xe9 \xe5\x88)"},
      {"\xC0\x9B \xE0\x80\x9B \xF0\x80\x80\x9B", R"(\xc0\x9b \xe0\x80\x9b \xf0\x80\x80\x9b)"},
      {"\xED\xA0\x80 \xF4\x90\x80\x80", R"(\xed\xa0\x80 \xf4\x90\x80\x80)"}};
  for (const auto& [raw, shown] : cases) {
    CHECK(printable(raw) == shown);
    CHECK(printable(shown) == shown);
  }
}

TEST_CASE("a long message keeps its start and its end, in whole characters") {
  std::string value;
  for (int count = 0; count < 100'000; ++count) value += "分";
  try {
    tensorshard::detail::fail<tensorshard::FileError>("a.json has \a", value, ": the remedy");
  } catch (const tensorshard::FileError& error) {
    const std::string message = error.what();
    CHECK(message.size() < 2000);
    CHECK(message.starts_with("a.json has \\u0007分"));
    CHECK(message.find("分 [...] 分") != std::string::npos);
    CHECK(message.ends_with("分: the remedy"));
  }
}

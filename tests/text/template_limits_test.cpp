// Templates that would run away, and conversations that must not be mistaken for that.
#include "text/template_cases.hpp"

namespace text_test {
namespace {

std::string times(size_t count, std::string_view part) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

/// Applies `step` to `ns.x` many times.
std::string iterated(const std::string& start, const std::string& step, size_t count, const std::string& end = "") {
  return "{% set ns = namespace(x=" + start + ") %}{% for _ in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + step + " %}{% endfor %}" + end;
}

}  // namespace

TEST_CASE("a template's size and depth are limited") {
  check_refusal(std::string((size_t{1} << 20U) + 1, 'a'), {"limit of 1048576 bytes"});
  for (const char* opening : {"(", "[", "{1:", "not ", "-", "f(", "a[", "1 if 1 else ", "1 is eq("})
    check_refusal("{{ " + times(50'000, opening), {"limit of 100 nested"});
  for (const char* opening : {"{% if 1 %}", "{% for a in b %}", "{% macro m() %}", "{% set a %}", "{% with %}"})
    check_refusal(times(50'000, opening), {"limit of 100 nested"});
  check_refusal("{% set " + times(50'000, "("), {"limit of 100 nested"});
  for (const char* link : {"+1", "|abs", ".a", " or 1", " if 1"})
    check_refusal("{{ a" + times(50'000, link) + " }}", {"limit of 1000 nested"});
  check_refusal("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"limit of 1000 nested"});
  check_refusal("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", {"limit of 1000 nested"});
  check_refusal("{{ 'a' | map(*['map'] * 200) }}", {"nested"});
  for (const char* step : {"[ns.x]", "{1: ns.x}", "[ns.x].copy"})
    check_refusal(iterated("0", step, 1000), {"a value passes the limit of 100"});
}

TEST_CASE("a template's steps, memory and output are limited") {
  check_refusal("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", {"steps"});
  check_refusal("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}", {"steps"});
  check_refusal(iterated("0", "[ns.x, ns.x]", 60, "{{ ns.x == ns.x }}"), {"steps"});
  check_refusal(iterated("0", "[ns.x, ns.x]", 60, "{{ ns.x | tojson }}"), {"limit"});
  check_refusal("{% set s = 'a' * 100000 %}" + iterated("0", "'b' in s", 99999), {"steps"});
  check_refusal(iterated("'a'", "ns.x + ns.x", 60), {"bytes of memory"});
  check_refusal(iterated("[0]", "ns.x + ns.x", 60), {"bytes of memory"});
  for (const std::string huge : {"'a' * 10 ** 18", "[0] * 10 ** 18", "'a'.center(10 ** 18)", "'%999999999s' % 1",
                                 "'a' | indent(10 ** 18)", "1 ** (10 ** 18)", "range(99999) | unique", "'%.999f' % 1"})
    check_refusal("{{ " + huge + " }}", {"limit"});
  check_refusal("{% for _ in range(99999) %}" + std::string(100, 'a') + "{% endfor %}", {"bytes of output"});
  for (const std::string huge : {"2 ** 63", "9223372036854775807 + 1", "-(-(2 ** 62) * 2)", "1e30 | int"})
    check_refusal("{{ " + huge + " }}", {"64-bit"});
}

TEST_CASE("nothing that a template makes outlives what it refers to") {
  CHECK(template_of(iterated("0", "namespace(next=ns.x, root=ns)", 30'000, "{{ ns.x.next.root is sameas ns }}"))
            .render(said("")) == "True");
  check_refusal(
      "{% set ns = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set ns.m = m %}{% endwith %}{{ ns.m() }}",
      {"after the end of the block"});
}

TEST_CASE("a conversation's size and depth are limited") {
  OrderedJson deep = said("");
  deep[0]["content"] = OrderedJson::parse(times(100, "[") + times(100, "]"));
  support::check_fails<ts::InvalidArgument>([&] { (void)template_of("a").render(deep); }, {"limit of 64 nested"});
  support::check_fails<ts::InvalidArgument>(
      [] { (void)template_of("a").render(said(std::string(size_t{64} << 20U, 'a'))); }, {"limit of 67108864 bytes"});
}

TEST_CASE("a long conversation fits, even if the template searches it for each message or gathers it in a string") {
  OrderedJson messages;
  std::string expected;
  for (size_t i = 0; i < 2000; ++i) {
    const std::string text = std::to_string(i) + std::string(3000, 'a');
    messages.push_back(said(" " + text)[0]);
    expected += std::to_string(i) + ":\"" + text + "\"";
  }
  const ts::ChatTemplate chat = template_of(
      "{% for m in messages %}{% set ns = namespace(n=0) %}{% for earlier in messages[:loop.index0] %}"
      "{% if earlier.role == 'user' %}{% set ns.n = ns.n + 1 %}{% endif %}{% endfor %}"
      "{{ ns.n }}:{{ m.content.split('</think>')[-1] | trim | tojson }}{% endfor %}");
  CHECK((chat.render(messages) == expected));
  const ts::ChatTemplate gathering = template_of(
      "{% set ns = namespace(out='') %}{% for m in messages %}{% for part in [loop.index0, ':', m.content | trim | "
      "tojson] %}"
      "{% set ns.out = ns.out ~ part %}{% endfor %}{% endfor %}{{ ns.out }}");
  CHECK((gathering.render(messages) == expected));
}

}  // namespace text_test

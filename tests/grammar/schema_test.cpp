// What schemas allow, against the verdicts of Python's jsonschema.
#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

#include "grammar/matching.hpp"

namespace grammar_test { namespace {

const Json& schema_cases() {
  static const Json all = Json::parse(support::read_file(support::data_folder() / "grammar" / "schemas.json"));
  return all;
}

ts::Constraint schema_of(const char* text) { return byte_level().constraints.schema(Json::parse(text)); }

TEST_CASE("a schema allows the documents that fit it, however they are cut into tokens") {
  for (const Json& each : schema_cases()) {
    const ts::Constraint constraint = byte_level().constraints.schema(each["schema"]);
    const ts::Constraint with_fallback = metaspace().constraints.schema(each["schema"]);
    for (const auto& document : each["fits"].items()) {
      INFO(each["name"].dump(), ": ", document.key());
      const bool fits = document.value();
      CHECK(allows(constraint, byte_level().encode(document.key())) == fits);
      CHECK(allows(constraint, byte_level().spell(document.key())) == fits);
      CHECK(allows(with_fallback, metaspace().spell(document.key())) == fits);
    }
  }
}

TEST_CASE("random walks meet no dead end, and write JSON") {
  support::Draws draws(1);
  for (const Sample* sample : {&byte_level(), &metaspace()}) {
    for (const Json& each : schema_cases()) {
      INFO(each["name"].dump());
      const ts::Constraint constraint = sample->constraints.schema(each["schema"]);
      for (int walk = 0; walk < 8; ++walk) {
        const Ids ids = sample->walk(constraint, draws);
        const std::string text = sample->tokenizer.decode(ids);
        INFO(text);
        CHECK(text == sample->text_of(ids));
        CHECK(Json::accept(text));
      }
    }
  }
}

// `accept` reads the bytes of one token, with neither the trie nor the cache.
TEST_CASE("every mask is what trying each token gives") {
  const Sample& sample = byte_level();
  support::Draws draws(2);
  for (const char* schema :
       {R"({"items": {"type": "string", "maxLength": 3}, "maxItems": 2})",
        R"({"type": "string", "anyOf": [{"maxLength": 2}, {"pattern": "^[a-zé]{0,6}$", "minLength": 4}]})",
        R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer", "maximum": 9}})"}) {
    const ts::Constraint constraint = schema_of(schema);
    for (int walk = 0; walk < 6; ++walk) {
      Ids ids = sample.walk(constraint, draws);
      ids.resize(draws.count(0, std::min<size_t>(ids.size(), 8)));
      INFO(std::string(schema), " after ", sample.text_of(ids));
      const std::unique_ptr<Matcher> masked = matcher_after(constraint, ids);
      const std::span<const std::uint64_t> mask = masked->allowed();
      std::unique_ptr<Matcher> matcher = matcher_after(constraint, ids);
      for (ts::TokenId id = 0; id < std::ssize(sample.bytes); ++id) {
        try {
          matcher->accept(id);
          CHECK(has(mask, id));
          matcher = matcher_after(constraint, ids);
        } catch (const ts::InvalidArgument&) {
          CHECK_FALSE(has(mask, id));
        }
      }
    }
  }
}

TEST_CASE("masks are shared far from a bound, and exact near it") {
  const Sample& sample = byte_level();
  const ts::TokenId letter = sample.ordinary.at("a"), forty = sample.ordinary.at(std::string(40, 'a'));
  const ts::TokenId seventy_and_quote = sample.ordinary.at(std::string(70, 'a') + '"');
  for (const char* schema :
       {R"({"minLength": 200, "maxLength": 300})", R"({"minLength": 200, "maxLength": 300, "pattern": "^a+$"})"}) {
    const ts::Constraint constraint = schema_of(schema);
    const std::unique_ptr<Matcher> matcher = matcher_after(constraint, sample.spell("\""));
    for (int length = 0; length < 300; ++length, matcher->accept(letter)) {
      CHECK(has(matcher->allowed(), forty) == (length + 40 <= 300));
      CHECK(has(matcher->allowed(), seventy_and_quote) == (length + 70 >= 200 && length + 70 <= 300));
    }
  }
  const ts::Constraint roomy = schema_of(R"({"maxLength": 100000})");
  CHECK(matcher_after(roomy, sample.spell("\"a"))->allowed().data() ==
        matcher_after(roomy, sample.spell("\"abc"))->allowed().data());
}

TEST_CASE("a schema that is sent again is not compiled again, unless many came between") {
  const ts::Constraint first = schema_of(R"({"const": "again"})");
  CHECK(&language_of(first) == &language_of(schema_of(R"({"const":"again"})")));
  for (int other = 0; other < 16; ++other) CHECK(byte_level().constraints.schema({{"const", other}}));
  CHECK(&language_of(first) != &language_of(schema_of(R"({"const": "again"})")));
}

TEST_CASE("a model that stalls for as long as it may still completes a small schema") {
  const Sample& sample = byte_level();
  const ts::Constraint constraint = schema_of(R"({"required": ["city", "share", "days"], "properties": {
      "city": {"type": "string", "maxLength": 12}, "share": {"type": "number"},
      "days": {"type": "array", "maxItems": 2, "items": {"type": "integer"}}}})");
  const Ids preferred = sample.spell("\n \t\\d8u90,.e+{[:cityshare\"]}");
  const std::unique_ptr<Matcher> matcher = language_of(constraint).start();
  for (int tokens = 0; tokens < 500 && !matcher->may_end(); ++tokens) {
    const auto next = std::ranges::find_if(preferred, [&](ts::TokenId id) { return has(matcher->allowed(), id); });
    REQUIRE(next != preferred.end());
    matcher->accept(*next);
  }
  CHECK(matcher->may_end());
}

TEST_CASE("what is valid but is not written") {
  const auto writes = [](const char* schema, const char* text) {
    return allows(schema_of(schema), byte_level().spell(text));
  };
  const char* pair = R"({"properties": {"a": true, "b": true}})";
  CHECK(writes(pair, R"({"a":1,"b":2})"));
  for (const char* text : {R"({"b":2,"a":1})", R"({"a":1,"c":3})", " {}", "{} ", "1"}) CHECK_FALSE(writes(pair, text));
  for (const char* text : {"-0", "1234567890123456789", "1e100", R"("\u0041")"}) CHECK_FALSE(writes("{}", text));
}

TEST_CASE("keywords beyond jsonschema's") {
  const auto writes = [](const char* schema, const char* text) {
    return allows(schema_of(schema), byte_level().spell(text));
  };
  CHECK(writes(R"({"type": "string", "enum": ["a"], "nullable": true})", "null"));
  CHECK_FALSE(writes(R"({"type": "string", "nullable": false, "x-note": {"not": 1}})", "null"));
  CHECK(writes(R"({"pattern": "^\\p{Lu}\\P{L}\\u{1F600}$"})", "\"É1😀\""));
  CHECK_FALSE(writes(R"({"pattern": "^\\p{Lu}$"})", "\"é\""));
  CHECK_FALSE(writes(R"({"type": "integer", "format": "int32"})", "2147483648"));
}

TEST_CASE("strings are well-formed UTF-8") {
  const ts::Constraint json = byte_level().constraints.json();
  // The edges of table 3-7 in the Unicode standard.
  for (const std::string good : {"\xC2\x80", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"})
    CHECK(allows(json, byte_level().spell('"' + good + '"')));
  for (const std::string bad : {"\x80", "\xC1", "\xC2\"", "\xE0\x9F", "\xED\xA0", "\xF0\x8F", "\xF4\x90", "\xF5"})
    CHECK_FALSE(matcher_after(json, byte_level().spell('"' + bad)));
}

TEST_CASE("threads share a constraint") {
  const auto write = [](const ts::Constraints& constraints) {
    support::Draws draws(3);
    return byte_level().walk(constraints.schema({{"minItems", 20}}), draws);
  };
  const ts::Constraints shared(byte_level().tokenizer);
  std::vector<Ids> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (auto& result : results) threads.emplace_back([&] { result = write(shared); });
  for (std::thread& thread : threads) thread.join();
  for (const auto& result : results) CHECK(result == write(byte_level().constraints));
}

}}  // namespace grammar_test

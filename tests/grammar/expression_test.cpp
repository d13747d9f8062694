// The bytes of tokens, choices, and the expressions that tool calls and reasoning are made of.
#include <doctest/doctest.h>

#include <set>

#include "grammar/matching.hpp"
#include "support/errors.hpp"

namespace grammar_test { namespace {

namespace g = ts::detail::grammar;

TEST_CASE("the bytes of tokens join to the text that they encode") {
  const std::string text = "Each rank reads 分片 😀\n";
  CHECK(byte_level().text_of(byte_level().encode(text)) == text);
  CHECK(metaspace().text_of(metaspace().encode(text)) == " " + text);
  const Sample unigram(text_test::tokenizer_of("t5"));
  CHECK(unigram.text_of(unigram.encode("its own shard")) == " its own shard");
  CHECK(metaspace().bytes[1] == "<s>");
  for (const ts::TokenId id : {-1, 1 << 20}) CHECK(ts::detail::token_bytes(metaspace().tokenizer, id).empty());
}

TEST_CASE("a choice gives exactly one of its strings, with a prompt before it or without") {
  const std::vector<std::string> strings{"", "the", "the rank", "é😀\"\n", "<s>", "<|endoftext|>"};
  support::Draws draws(4);
  for (const Sample* sample : {&byte_level(), &metaspace()}) {
    const ts::Constraint constraint = sample->constraints.choice(strings);
    std::set<std::string> seen;
    for (int walk = 0; walk < 200; ++walk) {
      const Ids ids = sample->walk(constraint, draws);
      ts::TextStream stream(sample->tokenizer, sample->encode("Say"));
      std::string text;
      for (const ts::TokenId id : ids) text += stream.push(id);
      CHECK(text == sample->tokenizer.decode(ids));
      seen.insert(text);
    }
    CHECK(seen == std::set(strings.begin(), strings.end()));
  }
}

TEST_CASE("a constraint outlives its maker") {
  const ts::Constraint object = ts::Constraints(byte_level().tokenizer).json_object();
  CHECK(allows(object, byte_level().encode(R"({"a": [1]})")));
  CHECK_FALSE(allows(object, byte_level().encode("[1]")));
}

TEST_CASE("a special token is allowed only where a literal names it") {
  const Sample& sample = byte_level();
  const ts::Constraint calls = compile(
      sample.constraints, g::repeat(g::sequence({g::literal("[CALL]f"), g::whitespace(), g::any_json()}), 1, 2));
  CHECK(allows(calls, sample.encode("[CALL]f 1[CALL]f\n\"x\"")));
  for (const char* text : {"", "[CALL]f1[CALL]f2[CALL]f3", "[CALL]f\"[CALL]\"", "[CALL]f\"<|end|>\""})
    CHECK_FALSE(allows(calls, sample.encode(text)));
  CHECK_FALSE(allows(calls, sample.spell("[CALL]f1")));
}

TEST_CASE("free text ends at the first marker, even inside a token") {
  const Sample& sample = byte_level();
  const auto after = [&](const char* marker) {
    return compile(sample.constraints, g::sequence({g::text_until(marker), g::any_json_object()}));
  };
  const ts::Constraint thought = after("</think>"), channel = after("<|end|>aab");
  for (const char* text : {"</think>{}", "a \"é\"\n</thi</think>{}"}) {
    CHECK(allows(thought, sample.encode(text)));
    CHECK(allows(thought, sample.spell(text)));
  }
  Ids straddling = sample.spell("</think");
  straddling.insert(straddling.end(), {sample.ordinary.at(">{"), sample.ordinary.at("}")});
  CHECK(allows(thought, straddling));
  for (const char* text : {"{}", "</think>a</think>{}", "<|end|></think>{}"})
    CHECK_FALSE(allows(thought, sample.encode(text)));

  CHECK(allows(channel, sample.encode("x<|end|>aa<|end|>aab{}")));
  CHECK(allows(channel, sample.spell("x<|end|>aab{}")));
  CHECK_FALSE(allows(channel, sample.encode("[CALL]<|end|>aab{}")));
}

TEST_CASE("each schema of an expression is the root of its own references") {
  const auto tool = [](const char* name, const char* type) {
    return g::sequence({g::literal(name), g::schema({{"$ref", "#/$defs/x"}, {"$defs", {{"x", {{"type", type}}}}}})});
  };
  const ts::Constraint tools =
      compile(byte_level().constraints, g::optional(g::one_of({tool("f", "null"), tool("g", "integer")})));
  for (const char* text : {"", "fnull", "g1"}) CHECK(allows(tools, byte_level().encode(text)));
  for (const char* text : {"f1", "gnull"}) CHECK_FALSE(allows(tools, byte_level().encode(text)));
}

TEST_CASE("a choice needs strings, in UTF-8") {
  const ts::Constraints& constraints = byte_level().constraints;
  support::check_fails<ts::InvalidArgument>([&] { return constraints.choice({}); }, {"nothing to choose"});
  support::check_fails<ts::InvalidArgument>([&] { return constraints.choice({"a\xFF"}); }, {"a\\xff", "UTF-8"});
}

}}  // namespace grammar_test

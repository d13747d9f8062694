// Tokenizer, TextStream, Pipeline, and generate with a tokenizer.
#include "helpers.hpp"
#include "support/llama_folder.hpp"
#include "tensorshard/text/generate_text.hpp"
#include "tensorshard/text/pipeline.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace release_0_1_0 {

static_assert(std::copyable<ts::Tokenizer>);
static_assert(std::is_same_v<ts::Pipeline<OwnLlama, ts::f32>, ts::Pipeline<OwnLlama, ts::f32, ts::simd::Default>>);

TEST_CASE("Tokenizer and TextStream") {
  const support::BigramFolder folder;  // A byte's id is its value.
  CHECK((ts::Tokenizer::exists_in(folder.path()) && !ts::Tokenizer::exists_in(sample_folder("llama"))));
  const ts::Tokenizer tokenizer{folder.path()};
  const Ids ids{'a', 256};
  CHECK((tokenizer.encode("a<|endoftext|>") == ids && tokenizer.encode("a", false) == Ids{'a'}));
  CHECK((tokenizer.decode(ids) == "a" && tokenizer.decode(ids, false) == "a<|endoftext|>"));
  check_fails<ts::InvalidArgument>([&] { return tokenizer.encode("\xFF"); }, {"UTF-8"});

  ts::TextStream stream{tokenizer, ids};
  CHECK(stream.push(0xC3).empty());
  CHECK(stream.push(0xA9) == "\xC3\xA9");
  CHECK(stream.push(0xC3).empty());
  CHECK(stream.finish() == "\xEF\xBF\xBD");
  CHECK(ts::TextStream{tokenizer}.push('b') == "b");
}

TEST_CASE("Pipeline") {
  support::BigramFolder folder;
  folder.recite("abcdefg");
  ts::Pipeline<ts::models::Llama, ts::f32> llm{folder.save(), {.ranks = 2, .threads = 1}};
  std::string heard;
  const ts::Completion one =
      llm.generate("a", {.max_new_tokens = 3}, [&](const ts::Token& token) { heard += token.text; });
  CHECK((one.text == "bcd" && heard == "bcd" && one.ids == Ids{'b', 'c', 'd'}));

  const std::vector<ts::Completion> many = llm.generate_batch({"a", "c"}, {.stop = {"ef"}});
  CHECK((many.at(0).text == "bcd" && many.at(1).text == "d" && many[1].finish_reason == ts::FinishReason::stop_string));

  const std::vector<Ids> prompts{llm.tokenizer().encode("d")};
  CHECK(ts::generate(llm.engine(), llm.tokenizer(), prompts, {.max_new_tokens = 2}).at(0).text == "ef");
}

}  // namespace release_0_1_0

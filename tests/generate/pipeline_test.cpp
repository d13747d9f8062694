#include "tensorshard/text/pipeline.hpp"

#include "generate/helpers.hpp"

namespace generate_test {

using Pipeline = ts::Pipeline<Llama, ts::f32>;

/// Says "abcdefg", an emoji of four bytes and "z"; then an id that its tokenizer lacks, "!" and its end token.
struct RecitingFolder : BigramFolder {
  RecitingFolder() {
    recite("abcdefg😀z");
    follow('z', 258);
    follow(258, '!');
    follow('!', end_of_text);
    save(R"("eos_token_id": 256,)");
  }
};

struct Streamed {
  ts::Completion completion;
  Strings chunks;
};

Streamed stream(Pipeline& pipeline, std::string_view prompt, const ts::GenerateOptions& options = {}) {
  Streamed result;
  result.completion =
      pipeline.generate(prompt, options, [&](const ts::Token& token) { result.chunks.emplace_back(token.text); });
  return result;
}

TEST_CASE("a pipeline streams whole characters, which add up to the completion") {
  Pipeline pipeline(RecitingFolder().path(), {.ranks = 2, .threads = 1});
  const auto [completion, chunks] = stream(pipeline, "so f");
  CHECK(chunks == Strings{"g", "", "", "", "😀", "z", "", "!", ""});
  CHECK(completion.text == "g😀z!");
  CHECK(completion.ids == Ids{'g', 0xF0, 0x9F, 0x98, 0x80, 'z', 258, '!', 256});
  CHECK(completion.finish_reason == FinishReason::end_token);

  const Streamed cut = stream(pipeline, "f", {.max_new_tokens = 3});
  CHECK(cut.chunks == Strings{"g", "", "\uFFFD"});
  CHECK(cut.completion.text == "g\uFFFD");

  const auto batch = pipeline.generate_batch({"a", "😀"}, {.max_new_tokens = 3});
  CHECK(batch[0].text == "bcd");
  CHECK(batch[1].text == "z!");
  check_fails<ts::InvalidArgument>([&] { pipeline.generate(""); }, {"no tokens"});
  check_fails<ts::InvalidArgument>([&] { pipeline.generate("\xE2\x82"); }, {"UTF-8"});
}

TEST_CASE("a stop string may span tokens, and no part of it is shown") {
  Pipeline pipeline(RecitingFolder().path(), one_thread);
  const Streamed stopped = stream(pipeline, "a", {.stop = {"cdx", "efg", "a"}});
  CHECK(stopped.chunks == Strings{"b", "", "", "cd", "", ""});
  CHECK(stopped.completion.text == "bcd");
  CHECK(stopped.completion.ids.size() == 6);
  CHECK(stopped.completion.stop_string == "efg");
  CHECK(stopped.completion.finish_reason == FinishReason::stop_string);
  CHECK(pipeline.generate("e", {.stop = {"😀"}}).text == "fg");

  const Streamed short_of_it = stream(pipeline, "a", {.max_new_tokens = 3, .stop = {"cde"}});
  CHECK(short_of_it.chunks == Strings{"b", "", "cd"});
  CHECK(short_of_it.completion.finish_reason == FinishReason::length);
  check_fails<ts::InvalidArgument>([&] { pipeline.generate("a", {.stop = {""}}); }, {"empty"});
  check_fails<ts::InvalidArgument>([&] { pipeline.generate("a", {.n = 2}); }, {"generate_batch"});
}

TEST_CASE("a stop string may be a special token, or have one in it") {
  Pipeline pipeline(RecitingFolder().path(), one_thread);
  const auto stopped_by = [&](const std::string& stop) {
    const auto [completion, chunks] = stream(pipeline, "z", {.max_new_tokens = 4, .end_tokens = Ids(), .stop = {stop}});
    std::string shown;
    for (const std::string& chunk : chunks) shown += chunk;
    CHECK(shown == completion.text);
    return std::pair(completion.text, completion.finish_reason == FinishReason::stop_string);
  };
  const std::string to_the_limit("!\0", 2);
  CHECK(stopped_by("<|endoftext|>") == std::pair(std::string("!"), true));
  CHECK(stopped_by("!<|endoftext|>") == std::pair(std::string(), true));
  CHECK(stopped_by("<|endoftext|>x") == std::pair(to_the_limit, false));
  CHECK(stopped_by("end") == std::pair(to_the_limit, false));
}

TEST_CASE("the model's stop_strings apply unless others are given") {
  const RecitingFolder folder;
  support::write_file(folder / "generation_config.json", R"({"stop_strings": "de"})");
  Pipeline pipeline(folder.path(), one_thread);
  CHECK(pipeline.generate("a").text == "bc");
  CHECK(pipeline.generate("a", {.stop = {"f"}}).text == "bcde");
  std::string warning;
  ts::generate(pipeline.engine(), Prompts{{'a'}},
               {.max_new_tokens = 1, .on_warning = [&](std::string_view message) { warning = message; }});
  CHECK(warning.find("stop_strings") != std::string::npos);
}

TEST_CASE("in a batch, a text that is not UTF-8 fails alone") {
  Pipeline pipeline(RecitingFolder().path(), one_thread);
  const auto batch = pipeline.generate_batch({"\xE2\x82", "a"}, {.max_new_tokens = 2});
  CHECK(batch[0].error.starts_with("prompt 1: "));
  CHECK(batch[0].error.find("UTF-8") != std::string::npos);
  CHECK(batch[1].text == "bc");
}

TEST_CASE("however text is cut into pieces, the filter shows just what precedes the stop string") {
  support::Draws draws(1);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += draws.coin() ? 'a' : 'b';
    return text;
  };
  for (int trial = 0; trial < 500; ++trial) {
    const Strings stops{letters(draws.count(1, 6))};
    ts::detail::StopFilter filter(stops);
    std::string text, shown;
    for (int piece = 0; piece < 8; ++piece) {
      const std::string more = letters(draws.count(0, 4));
      text += more;
      shown += filter.push(more, piece == 7);
    }
    CHECK(shown == text.substr(0, text.find(stops[0])));
    CHECK(filter.stopped() == (shown != text));
  }
}

TEST_CASE("ranks that only follow get the same text") {
  const RecitingFolder folder;
  const ts::Tokenizer tokenizer(folder.path());
  std::array<Strings, 2> texts;
  const Strings errors = support::on_shm_ranks(2, [&](ts::comm::Shm& world) {
    ShmModel model(folder.path(), world, one_thread);
    const auto options =
        world.rank() == 0 ? ts::GenerateOptions{.max_new_tokens = 3, .stop = {"cd"}} : ts::GenerateOptions{};
    for (const auto& completion : ts::generate(model, tokenizer, Prompts{{'a'}, {'f'}, {'z'}}, options)) {
      texts[world.rank()].push_back(completion.text);
    }
  });
  CHECK(errors == Strings(2));
  CHECK(texts[0] == Strings{"b", "g\uFFFD", "!"});
  CHECK(texts[1] == texts[0]);
}

TEST_CASE("the results of a search have their texts, which a stop string cuts") {
  BigramFolder folder;
  folder.follow('a', 'b', 20);  // Greedy decoding takes this, after which all tokens are alike.
  folder.follow('a', 'c', 19);
  folder.recite("cdef");
  Pipeline pipeline(folder.save(), one_thread);
  CHECK(pipeline.generate("a", {.max_new_tokens = 4}).text.starts_with('b'));
  CHECK(pipeline.generate("a", {.max_new_tokens = 4, .beams = 2}).text == "cdef");
  const ts::Completion cut = pipeline.generate("a", {.max_new_tokens = 4, .stop = {"e"}, .beams = 2});
  CHECK(cut.text == "cd");
  CHECK(cut.finish_reason == FinishReason::stop_string);
  check_fails<ts::InvalidArgument>([&] { pipeline.translate({"a"}, {.target = "de"}); }, {"no target language"});
}

}  // namespace generate_test

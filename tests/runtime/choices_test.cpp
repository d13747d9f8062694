// What clients ask of sampling, against plain arithmetic on the engine's logits.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/helpers.hpp"
#include "support/threads.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/generate/generate.hpp"

namespace runtime_test {

std::vector<double> logits_after(ts::Engine& engine, IdSpan ids) {
  ts::Sequence sequence = start(engine);
  const std::span<const float> logits = engine.forward(sequence, ids)[0];
  return {logits.begin(), logits.end()};
}

void check_logprobs(const ts::TokenLogprobs& token, const std::vector<double>& logits, size_t top) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  CHECK(std::abs(token.logprob - (logits[token.id] - std::log(total))) < 1e-5);
  Ids order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](ts::TokenId id) { return std::pair(-logits[id], id); });
  REQUIRE(token.top.size() == top);
  for (size_t place = 0; place < top; ++place) {
    CHECK(token.top[place].id == order[place]);
    CHECK(std::abs(token.top[place].logprob - (logits[order[place]] - std::log(total))) < 1e-5);
  }
}

ts::Completion complete(ts::Engine& engine, const Ids& prompt, const ts::GenerateOptions& options) {
  return ts::generate(engine, {&prompt, 1}, options)[0];
}

TEST_CASE("logprobs are the model's own, for the prompt and the output, however the prompt is cut") {
  for (const Kind& kind : {kinds::llama, kinds::long_rope, kinds::window}) {
    ts::Engine engine = open(kind, {.ranks = 1, .threads = 1, .chunk = 37});
    const Ids prompt = Draws(1).ids(90, vocabulary);
    ts::GenerateOptions options{.max_new_tokens = 5, .temperature = 2, .repetition_penalty = 2, .seed = 1};
    options.end_tokens = Ids();
    options.logprobs = 3;
    options.prompt_logprobs = 2;
    const ts::Completion completion = complete(engine, prompt, options);
    REQUIRE((completion.prompt_logprobs.size() == 89 && completion.logprobs.size() == 5));
    Ids ids{prompt[0]};
    for (const auto& [list, top] : {std::pair{&completion.prompt_logprobs, 2}, {&completion.logprobs, 3}}) {
      for (const ts::TokenLogprobs& token : *list) {
        check_logprobs(token, logits_after(engine, ids), top);
        ids.push_back(token.id);
      }
    }
    CHECK(std::ranges::equal(IdSpan(ids).first(90), prompt));
    CHECK(std::ranges::equal(IdSpan(ids).last(5), completion.ids));

    options.max_new_tokens = 0;
    const ts::Completion scored = complete(engine, prompt, options);
    CHECK((scored.ids.empty() && scored.prompt_logprobs == completion.prompt_logprobs));
  }
  ts::Engine translator = open(kinds::encoder);
  check_fails<ts::InvalidArgument>([&] { complete(translator, {1, 2}, {.prompt_logprobs = 0}); }, {"encoder"});
}

TEST_CASE("penalties and biases follow OpenAI's formula, and a hook sees their result") {
  ts::Engine engine = open(kinds::llama);
  const Ids prompt{3, 3, 4};
  ts::GenerateOptions options{.max_new_tokens = 30, .end_tokens = Ids(), .presence_penalty = 0.5F};
  options.frequency_penalty = 0.25F;
  options.logit_bias = {{3, 6}, {9, 5}, {10, -100}};
  std::vector<std::vector<float>> seen;
  options.on_logits = [&](IdSpan ids, std::span<float> logits) {
    seen.emplace_back(logits.begin(), logits.end());
    if (ids.size() == 10) logits[77] = std::numeric_limits<float>::infinity();
  };
  const Ids made = complete(engine, prompt, options).ids;
  CHECK(made[7] == 77);
  CHECK(std::ranges::count(made, 3) > 1);
  Ids ids = prompt;
  for (size_t step = 0; step < made.size(); ids.push_back(made[step++])) {
    std::vector<double> expected = logits_after(engine, ids);
    for (const auto& [id, bias] : options.logit_bias) expected[id] += bias;
    for (size_t id = 0; id < vocabulary; ++id) {
      const auto count =
          static_cast<double>(std::ranges::count(IdSpan(made).first(step), static_cast<ts::TokenId>(id)));
      CHECK(std::abs(seen[step][id] - (expected[id] - 0.25 * count - (count > 0 ? 0.5 : 0))) < 1e-4);
    }
  }
  options.on_logits = [](IdSpan, std::span<float> logits) { logits[0] = std::nanf(""); };
  check_fails<ts::InvalidArgument>([&] { complete(engine, prompt, options); }, {"not a number"});
  check_fails<ts::InvalidArgument>([&] { complete(engine, prompt, {.logit_bias = {{101, 1}}}); }, {"token id 101"});
}

TEST_CASE("min-p keeps the tokens that have that share of the best one's probability") {
  ts::Engine engine = open(kinds::llama);
  const Ids prompt{1};
  const std::vector<double> logits = logits_after(engine, prompt);
  std::vector<double> sorted = logits;
  std::ranges::sort(sorted, std::greater());
  const double floor = (sorted[3] + sorted[4]) / 2;
  ts::GenerateOptions options{.max_new_tokens = 1, .temperature = 1, .top_k = 0, .seed = 1, .n = 400};
  options.min_p = std::exp(floor - sorted[0]);
  std::vector<bool> drawn(vocabulary);
  for (const ts::Completion& completion : ts::generate(engine, {&prompt, 1}, options)) drawn[completion.ids[0]] = true;
  for (size_t id = 0; id < vocabulary; ++id) CHECK(drawn[id] == (logits[id] > floor));
}

TEST_CASE("the choices of a prompt differ, share its cache, and start with the one that it gets alone") {
  ts::Engine engine = open(kinds::llama);
  const std::vector<Ids> prompts{Draws(1).ids(100, vocabulary), {5}};
  ts::GenerateOptions options{.max_new_tokens = 8, .temperature = 1, .seed = 3, .end_tokens = Ids(), .n = 3};
  std::vector<Ids> streamed(6);
  const auto all = ts::generate(engine, prompts, options, [&](const ts::Token& token) {
    const auto& [prompt, id, text] = token;
    streamed[3 * prompt + token.choice].push_back(id);
  });
  REQUIRE(all.size() == 6);
  for (size_t index = 0; index < 6; ++index)
    CHECK((all[index].choice == index % 3 && all[index].ids == streamed[index]));
  CHECK((all[0].ids != all[1].ids && all[1].ids != all[2].ids));
  CHECK((all[0].cached_tokens == 0 && all[1].cached_tokens == 99 && all[2].cached_tokens == 99));
  options.n = 1;
  CHECK(complete(engine, prompts[1], options).ids == all[3].ids);
}

/// Three ids, each a multiple of `divisor`.
class Multiples final : public ts::detail::Language {
 public:
  explicit Multiples(size_t divisor) : divisor_(divisor) {}

  [[nodiscard]] std::unique_ptr<ts::detail::Matcher> start() const override {
    return std::make_unique<Count>(divisor_);
  }

 private:
  class Count final : public ts::detail::Matcher {
   public:
    explicit Count(size_t divisor) {
      for (size_t id = divisor; id < 128; id += divisor) mask_[id / 64] |= std::uint64_t{1} << (id % 64);
    }
    std::span<const std::uint64_t> allowed() override { return std::span(mask_).first(may_end() ? 0 : 2); }
    [[nodiscard]] bool may_end() const override { return count_ == 3; }
    void accept(ts::TokenId /*id*/) override { ++count_; }

   private:
    std::array<std::uint64_t, 2> mask_{};
    size_t count_ = 0;
  };

  size_t divisor_;
};

TEST_CASE("a constraint prevails over biases, and decides when the end token may come") {
  ts::Engine engine = open(kinds::llama);
  constexpr float never = -std::numeric_limits<float>::infinity();
  ts::GenerateOptions options{.temperature = 1, .end_tokens = Ids{2}, .logit_bias = {{2, 100}, {50, never}}};
  options.constraint = ts::Constraint(std::make_shared<Multiples>(50));
  CHECK(complete(engine, {1}, options).ids == Ids{100, 100, 100, 2});
  options.end_tokens = Ids();
  options.logit_bias.push_back({100, never});
  const ts::Completion completion = complete(engine, {1}, options);
  CHECK((completion.ids.size() == 3 && completion.finish_reason == ts::FinishReason::end_token));
  for (const ts::TokenId id : completion.ids) CHECK((id == 50 || id == 100));
  options.constraint = ts::Constraint(std::make_shared<Multiples>(120));
  check_fails<ts::Error>([&] { complete(engine, {1}, options); }, {"constraint"});
}

TEST_CASE("a sequence continues as its tokens would as a prompt, and keeps what was generated") {
  for_kinds([](const Kind& kind) {
    ts::Engine engine = open(kind);
    const bool encoder = engine.info().has_encoder;
    const ts::GenerateOptions options{.max_new_tokens = 9, .temperature = 1, .seed = 1, .end_tokens = Ids()};
    Ids all = encoder ? Ids{engine.info().decoder_start} : Draws(2).ids(65, vocabulary);
    const Ids expected = complete(engine, encoder ? Draws(0).ids(5, vocabulary) : all,
                                  {.max_new_tokens = 18, .temperature = 1, .seed = 1, .end_tokens = Ids()})
                             .ids;
    ts::Sequence sequence = start(engine);
    Ids made = ts::generate(engine, sequence, all, options).ids;
    check_fails<ts::InvalidArgument>([&] { ts::generate(engine, sequence, Ids{-1}, options); }, {"token id -1"});
    const ts::Completion second = ts::generate(engine, sequence, {}, options);
    made.insert(made.end(), second.ids.begin(), second.ids.end());
    CHECK(made == expected);
    CHECK(second.cached_tokens == (is_recurrent(engine) ? 64 : all.size() + 8));
    all.insert(all.end(), made.begin(), made.end());
    CHECK(ids_of(sequence) == all);
  });
  ts::Engine engine = open(kinds::llama);
  ts::Sequence foreign;
  check_fails<ts::InvalidArgument>([&] { ts::generate(engine, foreign, Ids{1}); }, {"new_sequence"});
}

TEST_CASE("all ranks get the logprobs, and the refusals, of rank 0") {
  const support::LlamaFolder folder;
  ts::Engine alone = compiled::open_engine(folder.save(), "f32", {.ranks = 1, .threads = 1});
  const ts::GenerateOptions options{.max_new_tokens = 4, .frequency_penalty = 1, .logprobs = 2, .prompt_logprobs = 1};
  const ts::Completion expected = complete(alone, {4, 5, 6}, options);
  const auto errors = support::on_shm_ranks(2, [&](ts::comm::Shm& end) {
    ts::Engine engine = compiled::open_engine(
        folder.path(), "f32", {.threads = 1, .max_memory = end.rank() * (1U << 30U)}, ts::detail::erase(end));
    check_fails<ts::InvalidArgument>([&] { complete(engine, {1}, {.top_p = end.rank() == 0 ? 2 : 1}); }, {"top-p"});
    const ts::Completion completion = complete(engine, {4, 5, 6}, end.rank() == 0 ? options : ts::GenerateOptions());
    CHECK((completion.logprobs == expected.logprobs && completion.prompt_logprobs == expected.prompt_logprobs));

    ts::Sequence sequence = engine.new_sequence();
    ts::generate(engine, sequence, end.rank() == 0 ? Ids{4, 5, 6} : Ids(), options);
    CHECK(std::ranges::equal(sequence.ids().subspan(3), expected.ids));
    CHECK(backend_of(engine).room().result_rows == 64);
  });
  CHECK(errors == std::vector<std::string>(2));
}

}  // namespace runtime_test

// Sampling from a vocabulary of 128,000, against the time that one core takes to read the logits from memory.
#include "ceilings.hpp"
#include "tensorshard/generate/sampler.hpp"

namespace bench { namespace {

void sampling(benchmark::State& state, const ts::SamplingDefaults& settings) {
  constexpr size_t vocabulary = 128'000, draws = 100;
  std::vector<float> logits = random_floats(vocabulary);
  for (float& logit : logits) logit = -2 * std::log(std::abs(logit));  // A few likely tokens and a long tail.
  const std::vector<ts::TokenId> history(draws);
  const td::GenerationRules rules;
  td::Sampler sampler(rules);
  const td::Sampling how{settings};
  measure(state, {.bytes = draws * vocabulary * sizeof(float), .one_core = true}, [&] {
    for (size_t draw = 0; draw < draws; ++draw)
      benchmark::DoNotOptimize(sampler.pick(how, logits, {std::span(history).first(draw)}, 1));
  });
}

BENCHMARK_CAPTURE(sampling, greedy, {})->Apply(beside_ceiling);
BENCHMARK_CAPTURE(sampling, top_k, {.temperature = 1, .top_k = 50})->Apply(beside_ceiling);
BENCHMARK_CAPTURE(sampling, top_p, {.temperature = 1, .top_p = 0.9F})->Apply(beside_ceiling);

}}  // namespace bench

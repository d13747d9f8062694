#include <numeric>

#include "generate/helpers.hpp"

namespace generate_test {

using ts::detail::check_options;
using ts::detail::Sampler;
const ts::detail::GenerationRules no_rules;
constexpr double removed = -std::numeric_limits<double>::infinity();

std::vector<double> softmax(std::vector<double> scores) {
  const double highest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - highest);
  for (double& score : scores) score /= total;
  return scores;
}

/// The twin of transformers' RepetitionPenaltyLogitsProcessor and its temperature, top-k and top-p warpers.
std::vector<double> plain_probabilities(const std::vector<float>& logits, const Ids& history,
                                        const ts::SamplingDefaults& how) {
  std::vector<double> scores(logits.begin(), logits.end());
  for (size_t id = 0; id < scores.size(); ++id) {
    if (std::ranges::count(history, static_cast<ts::TokenId>(id)) > 0) {
      scores[id] *= scores[id] < 0 ? how.repetition_penalty : 1 / how.repetition_penalty;
    }
    scores[id] /= how.temperature;
  }
  std::vector<size_t> rising(scores.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::sort(rising, {}, [&](size_t id) { return scores[id]; });
  for (size_t place = 0; how.top_k > 0 && place + how.top_k < rising.size(); ++place) scores[rising[place]] = removed;

  const std::vector<double> probabilities = softmax(scores);
  double tail = 0;
  for (size_t place = 0; place + 1 < rising.size(); ++place) {
    tail += probabilities[rising[place]];
    if (tail <= 1 - how.top_p) scores[rising[place]] = removed;
  }
  return softmax(scores);
}

TEST_CASE("tokens are drawn with the probabilities that transformers gives them") {
  constexpr int trials = 4000;
  const std::vector<ts::SamplingDefaults> settings{{1, 0, 1, 1},        {0.3F, 0, 1, 1},         {2, 5, 1, 1},
                                                   {1, 1, 1, 1},        {1, 1000, 0.6F, 1},      {1, 0, 1e-6F, 1},
                                                   {0.7F, 40, 0.9F, 2}, {1.5F, 70, 0.99F, 0.5F}, {1, 3, 0.8F, 1.3F}};
  support::Draws draws(1);
  for (const size_t vocabulary : {1, 7, 203}) {
    for (const ts::SamplingDefaults& how : settings) {
      INFO(vocabulary, " tokens, temperature ", how.temperature, ", top-k ", how.top_k, ", top-p ", how.top_p);
      std::vector<float> logits(vocabulary);
      for (float& logit : logits) logit = 2 * draws.normal() - 1;
      const Ids history = draws.ids(vocabulary, vocabulary);

      std::vector<int> counts(vocabulary);
      Sampler sampler(no_rules);
      for (int seed = 0; seed < trials; ++seed) ++counts.at(sampler.pick({how}, logits, {history}, seed));
      const std::vector<double> probabilities = plain_probabilities(logits, history, how);
      for (size_t id = 0; id < vocabulary; ++id) {
        const double mean = trials * probabilities[id];
        CHECK(std::abs(counts[id] - mean) <= (mean == 0 ? 0 : 2 + 4.5 * std::sqrt(mean * (1 - probabilities[id]))));
      }
    }
  }
}

TEST_CASE("greedy sampling takes the first of the best, wherever it lies") {
  for (const size_t vocabulary : {1, 64, 65, 66, 200}) {
    for (size_t best = 0; best < vocabulary; ++best) {
      std::vector<float> logits(vocabulary, -9);
      logits[best] = logits.back() = -8;
      CHECK(Sampler(no_rules).pick({}, logits, {}, 0) == static_cast<ts::TokenId>(best));
    }
  }
}

TEST_CASE("one seed draws afresh at each position") {
  Sampler sampler(no_rules);
  const std::vector<float> coin{0, 0};
  Ids history;
  while (history.size() < 1000) history.push_back(sampler.pick({{.temperature = 1}}, coin, {history}, 5));
  CHECK(std::abs(std::ranges::count(history, 1) - 500) < 70);
}

TEST_CASE("extreme settings still pick the best token") {
  const std::vector<float> logits{1, 20, -3, 19};
  for (const ts::SamplingDefaults& how :
       {ts::SamplingDefaults{1e-44F, 0, 0.5F, 1}, {1, 0, 0.5F, 1e-44F}, {1, 0, 1e-44F, 1}, {1, 0, 0, 1}}) {
    CHECK(Sampler(no_rules).pick({how}, logits, {Ids{1}}, 0) == 1);
  }
}

TEST_CASE("settings out of range are refused") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN(), infinity = std::numeric_limits<float>::infinity();
  for (const float bad : {-1.0F, nan, infinity}) {
    check_fails<ts::InvalidArgument>([&] { check_options({.temperature = bad}); }, {"temperature"});
    check_fails<ts::InvalidArgument>([&] { check_options({.top_p = bad}); }, {"top-p"});
    check_fails<ts::InvalidArgument>([&] { check_options({.min_p = bad}); }, {"min-p"});
  }
  for (const float bad : {0.0F, -1.0F, nan, infinity}) {
    check_fails<ts::InvalidArgument>([&] { check_options({.repetition_penalty = bad}); }, {"penalty"});
  }
  for (const float bad : {nan, infinity}) {
    check_fails<ts::InvalidArgument>([&] { check_options({.presence_penalty = bad}); }, {"presence"});
    check_fails<ts::InvalidArgument>([&] { check_options({.frequency_penalty = bad}); }, {"frequency"});
    check_fails<ts::InvalidArgument>([&] { check_options({.logit_bias = {{1, bad}}}); }, {"bias"});
  }
  check_fails<ts::InvalidArgument>([&] { check_options({.n = 0}); }, {"n must"});
}

}  // namespace generate_test

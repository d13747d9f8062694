// From a row of logits to a token.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/generate/logits_processor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr TokenId no_choice = -1;

/// Applies the logits processors, the temperature, top-h, top-k, top-p, min-p, typical-p and the epsilon and eta
/// cutoffs in that order, as transformers does. Its buffers are as long as the vocabulary, so all jobs share one.
class Sampler {
 public:
  /// `rules` must outlive the sampler.
  explicit Sampler(const GenerationRules& rules) : rules_(rules), process_(rules) {}

  /// The draw depends only on the seed and the length of `history`, so a batch changes nothing. It is `no_choice` if a
  /// constraint allows no token.
  TokenId pick(const Sampling& how, std::span<const float> logits, const History& history, std::uint64_t seed) {
    keep_best(process_(how, logits, 0, history), candidates(how, logits.size()));
    return kept_.empty() ? no_choice : draw(how, random_fraction(seed, history.ids.size()));
  }

  /// What `pick` would give for a draft model's logits, with the same random number, so that the two agree as often as
  /// they can. Its score is a confidence from 0 to 1: its probability, which for greedy decoding is among the best two.
  Candidate guess(const Sampling& how, std::span<const float> logits, const History& history, std::uint64_t seed) {
    const bool greedy = candidates(how, logits.size()) == 1;
    keep_best(process_.apply_rules(how, logits, 0, history), greedy ? 2 : candidates(how, logits.size()));
    const Candidate first = best();
    if (first.score == LogitsProcessor::banned) return {0, first.id};
    if (greedy) return {1 / (1 + std::exp(-std::abs(kept_.front().score - kept_.back().score))), first.id};
    const TokenId id = draw(how, random_fraction(seed, history.ids.size()));
    return {static_cast<float>(std::ranges::find(kept_, id, &Candidate::id)->score / total_), id};
  }

  /// The length of a list from `nominate`, or 0 where the lists of all ranks would be no shorter than the logits.
  [[nodiscard]] size_t list_width(const Sampling& how, size_t vocabulary, size_t ranks) const {
    const size_t width = candidates(how, vocabulary);
    return width * ranks * sizeof(Candidate) < vocabulary * sizeof(float) ? width : 0;
  }

  /// Lists the best of a slice of the logits.
  void nominate(const Sampling& how, std::span<const float> slice, size_t first_id, const History& history,
                std::span<Candidate> list) {
    keep_best(process_(how, slice, first_id, history), list.size());
    std::ranges::fill(list, Candidate{});
    for (size_t index = 0; index < kept_.size(); ++index) {
      list[index] = {kept_[index].score, static_cast<TokenId>(first_id) + kept_[index].id};
    }
  }

  /// The token that `pick` would give, from the lists of all slices: the best overall are among the best of each.
  TokenId elect(const Sampling& how, std::span<const Candidate> lists, const History& history, std::uint64_t seed) {
    kept_.clear();
    for (const Candidate& candidate : lists) {
      if (candidate.id >= 0) kept_.push_back(candidate);
    }
    sort();
    kept_.resize(candidates(how, kept_.size()));
    return draw(how, random_fraction(seed, history.ids.size()));
  }

  /// The largest logits in order. They last until the next call.
  std::span<const Candidate> largest(std::span<const float> logits, size_t count) {
    if (count == 0) return {};
    keep_best(logits, count);
    sort();
    return kept_;
  }

  /// For a beam: the largest log-probabilities in order, after the processors have worked on them, not on the logits.
  std::span<const Candidate> likeliest(const Sampling& how, std::span<const float> logits, const History& history,
                                       size_t count, const Backend& backend) {
    const float total = backend.log_sum_exp(logits);
    logprobs_.resize(logits.size());
    std::ranges::transform(logits, logprobs_.begin(), [total](float logit) { return logit - total; });
    const std::span<const float> scores = process_(how, logprobs_, 0, history);
    largest(scores, count);
    if (rules_.renormalize_logits && kept_[0].score != LogitsProcessor::banned) {
      const float left = backend.log_sum_exp(scores);
      for (Candidate& each : kept_) each.score -= left;
    }
    return kept_;
  }

 private:
  /// A total order, in which the lower id wins a tie.
  static constexpr auto better = [](const Candidate& a, const Candidate& b) {
    return a.score > b.score || (a.score == b.score && a.id < b.id);
  };

  static constexpr size_t top_h_candidates = 100;  // As in transformers.

  [[nodiscard]] size_t candidates(const Sampling& how, size_t tokens) const {
    if (how.temperature == 0) return 1;
    return std::min(tokens, rules_.top_h ? top_h_candidates : how.top_k == 0 ? tokens : how.top_k);
  }

  [[gnu::noinline]] void sort() { std::ranges::sort(kept_, better); }

  [[gnu::noinline]] [[nodiscard]] const Candidate& best() const { return *std::ranges::min_element(kept_, better); }

  /// The candidate that lies at `fraction` of the total weight. From here on, scores are weights of at most 1.
  TokenId draw(const Sampling& how, double fraction) {
    const Candidate first = best();
    if (kept_.size() == 1 || first.score == LogitsProcessor::banned) return first.id;

    total_ = 0;
    for (Candidate& each : kept_) total_ += each.score = std::exp((each.score - first.score) / how.temperature);
    if (rules_.top_h) keep_top_h(*rules_.top_h, how.top_k);
    if (how.top_p < 1) keep_nucleus(how.top_p);
    if (const float min_p = how.min_p.value_or(rules_.min_p); min_p > 0) drop_below(min_p);
    if (rules_.typical_p < 1) keep_typical();
    if (const double epsilon = rules_.epsilon_cutoff; epsilon > 0 && epsilon < 1) drop_below(epsilon * total_);
    if (const double eta = rules_.eta_cutoff; eta > 0 && eta < 1)
      drop_below(std::min(eta, std::sqrt(eta) * std::exp(-entropy())) * total_);

    double remaining = fraction * total_;
    for (const Candidate& candidate : kept_) {
      remaining -= candidate.score;
      if (remaining < 0) return candidate.id;
    }
    return best().id;
  }

  [[gnu::noinline]] void keep_best(std::span<const float> logits, size_t count) {
    count = std::min(count, logits.size());
    kept_.resize(count);
    for (size_t id = 0; id < count; ++id) kept_[id] = {logits[id], static_cast<TokenId>(id)};
    if (count == logits.size()) return;

    // A heap with the worst in front. Few blocks hold anything better, and the test for that vectorises.
    std::ranges::make_heap(kept_, better);
    constexpr size_t block = 64;
    for (size_t first = count; first < logits.size(); first += block) {
      if (first + block <= logits.size()) {
        int above = 0;
        for (size_t i = 0; i < block; ++i) above += logits[first + i] > kept_[0].score ? 1 : 0;
        if (above == 0) continue;
      }
      for (size_t id = first; id < std::min(first + block, logits.size()); ++id) {
        if (logits[id] <= kept_[0].score) continue;
        std::ranges::pop_heap(kept_, better);
        kept_.back() = {logits[id], static_cast<TokenId>(id)};
        std::ranges::push_heap(kept_, better);
      }
    }
    sort();
  }

  [[gnu::noinline]] void keep_first(size_t count) {
    kept_.resize(count);
    total_ = 0;
    for (const Candidate& candidate : kept_) total_ += candidate.score;
  }

  /// The best candidate always stays.
  [[gnu::noinline]] void drop_below(double weight) {
    const double floor = std::min<double>(weight, best().score);
    size_t count = 0;
    for (const Candidate& candidate : kept_) {
      if (candidate.score >= floor) kept_[count++] = candidate;
    }
    keep_first(count);
  }

  /// Keeps the fewest best candidates that have `top_p` of the weight.
  void keep_nucleus(float top_p) {
    const double wanted = top_p * total_;
    // Those below this cannot make up the remaining weight even all together, so they need no sorting.
    drop_below((1 - top_p) * total_ / static_cast<double>(kept_.size()));
    sort();
    size_t count = 1;
    for (double weight = kept_[0].score; count < kept_.size() && weight < wanted;) weight += kept_[count++].score;
    keep_first(count);
  }

  [[nodiscard]] double surprise(const Candidate& candidate) const { return -std::log(candidate.score / total_); }

  [[nodiscard]] double entropy_of(const Candidate& candidate) const {
    return candidate.score > 0 ? candidate.score / total_ * surprise(candidate) : 0;
  }

  [[gnu::cold]] [[nodiscard]] double entropy() const {
    double sum = 0;
    for (const Candidate& candidate : kept_) sum += entropy_of(candidate);
    return sum;
  }

  /// Keeps the most best candidates that have at most `share` of the entropy, and then applies top-k.
  [[gnu::cold]] void keep_top_h(double share, size_t top_k) {
    sort();
    const double most = share * entropy();
    size_t count = 1;
    for (double sum = entropy_of(kept_[0]); count < kept_.size() && count != top_k; ++count) {
      sum += entropy_of(kept_[count]);
      if (sum > most) break;
    }
    keep_first(count);
  }

  /// Keeps `typical_p` of the weight, from the candidates whose surprise is closest to the entropy. In order of weight
  /// these are neighbours, so their range grows to the closer side.
  [[gnu::cold]] void keep_typical() {
    sort();
    const double mean = entropy();
    const auto distance = [&](size_t index) { return std::abs(surprise(kept_[index]) - mean); };
    size_t first = 0;
    while (first < kept_.size() && surprise(kept_[first]) < mean) ++first;
    size_t last = first;
    for (double weight = 0, reach = 0; first > 0 || last < kept_.size();) {
      const bool left = first > 0 && (last == kept_.size() || distance(first - 1) <= distance(last));
      const size_t next = left ? first - 1 : last;
      if (weight >= rules_.typical_p * total_ && distance(next) > reach) break;
      reach = distance(next);
      weight += kept_[left ? --first : last++].score;
    }
    for (size_t index = first; index < last; ++index) kept_[index - first] = kept_[index];
    keep_first(last - first);
  }

  const GenerationRules& rules_;
  LogitsProcessor process_;
  double total_ = 0;  // Of the weights in `kept_`.
  std::vector<Candidate> kept_;
  std::vector<float> logprobs_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

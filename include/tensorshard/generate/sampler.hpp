// From a row of logits to a token.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline void check_sampling(const SamplingDefaults& settings) {
  if (!(settings.temperature >= 0) || std::isinf(settings.temperature))
    fail<InvalidArgument>("the temperature must be 0 or more, not ", settings.temperature);
  if (std::isnan(settings.top_p) || settings.top_p <= 0 || settings.top_p > 1)
    fail<InvalidArgument>("top-p must be above 0 and at most 1, not ", settings.top_p);
  if (!(settings.repetition_penalty > 0) || std::isinf(settings.repetition_penalty))
    fail<InvalidArgument>("the repetition penalty must be positive, not ", settings.repetition_penalty);
}

/// Applies the repetition penalty, the temperature, top-k and top-p in that order, as transformers does.
/// A batch shares one sampler, whose buffers are as long as the vocabulary.
class Sampler {
 public:
  explicit Sampler(const SamplingDefaults& settings)
      : temperature_(settings.temperature),
        top_k_(settings.top_k),
        top_p_(settings.top_p),
        penalty_(settings.repetition_penalty) {
    check_sampling(settings);
  }

  /// The draw depends only on the seed and the length of `history`, so a batch changes nothing.
  TokenId pick(std::span<const float> logits, std::span<const TokenId> history, std::uint64_t seed) {
    keep_best(penalize(logits, 0, history), candidates(logits.size()));
    return draw(random_fraction(seed, history.size()));
  }

  /// The length of a list from `nominate`, or 0 where the lists of all ranks would be no shorter than the logits.
  [[nodiscard]] size_t list_width(size_t vocabulary, size_t ranks) const {
    const size_t width = candidates(vocabulary);
    return width * ranks * sizeof(Candidate) < vocabulary * sizeof(float) ? width : 0;
  }

  /// Lists the best of a slice of the logits.
  void nominate(std::span<const float> slice, size_t first_id, std::span<const TokenId> history,
                std::span<Candidate> list) {
    keep_best(penalize(slice, first_id, history), list.size());
    std::ranges::fill(list, Candidate{});
    for (size_t index = 0; index < kept_.size(); ++index) {
      list[index] = {kept_[index].score, static_cast<TokenId>(first_id) + kept_[index].id};
    }
  }

  /// The token that `pick` would give, from the lists of all slices: the best overall are among the best of each.
  TokenId elect(std::span<const Candidate> lists, std::span<const TokenId> history, std::uint64_t seed) {
    kept_.clear();
    for (const Candidate& candidate : lists) {
      if (candidate.id >= 0) kept_.push_back(candidate);
    }
    std::ranges::sort(kept_, better);
    kept_.resize(candidates(kept_.size()));
    return draw(random_fraction(seed, history.size()));
  }

 private:
  /// A total order, in which the lower id wins a tie.
  static constexpr auto better = [](const Candidate& a, const Candidate& b) {
    return a.score > b.score || (a.score == b.score && a.id < b.id);
  };

  [[nodiscard]] size_t candidates(size_t tokens) const {
    return temperature_ == 0 ? 1 : top_k_ == 0 ? tokens : std::min(top_k_, tokens);
  }

  /// The candidate that lies at `fraction` of the total weight.
  TokenId draw(double fraction) {
    if (kept_.size() == 1) return kept_[0].id;

    const float highest = std::ranges::max(kept_, {}, &Candidate::score).score;
    double total = 0;
    for (Candidate& candidate : kept_) total += candidate.score = std::exp((candidate.score - highest) / temperature_);
    if (top_p_ < 1) total = keep_nucleus(total);

    double remaining = fraction * total;
    for (const Candidate& candidate : kept_) {
      remaining -= candidate.score;
      if (remaining < 0) return candidate.id;
    }
    return std::ranges::max(kept_, {}, &Candidate::score).id;
  }

  std::span<const float> penalize(std::span<const float> logits, size_t first_id, std::span<const TokenId> history) {
    if (penalty_ == 1) return logits;
    penalized_.assign(logits.begin(), logits.end());
    constexpr float largest = std::numeric_limits<float>::max();  // An infinity would make the weights NaN.
    for (const TokenId token : history) {
      const size_t id = static_cast<size_t>(token) - first_id;  // Wraps round for those before the slice.
      if (id >= logits.size()) continue;
      penalized_[id] = std::clamp(logits[id] < 0 ? logits[id] * penalty_ : logits[id] / penalty_, -largest, largest);
    }
    return penalized_;
  }

  void keep_best(std::span<const float> logits, size_t count) {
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
    std::ranges::sort(kept_, better);
  }

  /// Keeps the fewest best candidates that have `top_p` of the weight, and returns theirs.
  double keep_nucleus(double total) {
    // Those below this cannot make up the remaining weight even all together, so they need no sorting.
    const double floor = (1 - top_p_) * total / static_cast<double>(kept_.size());
    std::erase_if(kept_, [&](const Candidate& candidate) { return candidate.score < std::min(floor, 1.0); });
    std::ranges::sort(kept_, better);
    double weight = 0;
    size_t count = 0;
    while (count < kept_.size() && weight < top_p_ * total) weight += kept_[count++].score;
    kept_.resize(count);
    return weight;
  }

  float temperature_;
  size_t top_k_;
  float top_p_;
  float penalty_;
  std::vector<float> penalized_;
  std::vector<Candidate> kept_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

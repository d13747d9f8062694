// The bookkeeping of a beam search, as in transformers. It knows tokens and scores, and nothing of the model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/generate/logits_processor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A beam of the next step: one of this step, and a further token.
struct Branch {
  std::uint32_t parent = 0;
  TokenId id = 0;
};

class BeamSearch {
 public:
  struct Terms {
    size_t beams = 1, max_new_tokens = 0;
    float length_penalty = 1;
    EarlyStopping early_stopping = EarlyStopping::heuristic;
  };

  struct Hypothesis {
    std::vector<TokenId> ids;  ///< The new ones.
    std::vector<std::shared_ptr<const TokenLogprobs>> logprobs;
    float score = 0;  ///< The sum of the log-probabilities; once it has ended, with the length penalty.
  };

  /// Gives the logprobs of a branch's token, or null if none are asked for.
  using Annotate = FunctionRef<std::shared_ptr<const TokenLogprobs>(Branch)>;

  explicit BeamSearch(const Terms& terms) : terms_(terms) { restart(); }

  void restart() {
    running_.assign(1, {});
    ended_.clear();
    offers_.clear();
  }

  /// Whether the next step was taken before a restart.
  [[nodiscard]] bool repeats() const { return running_[0].ids.size() < deepest_; }

  /// `best` are the log-probabilities of a running beam's likeliest tokens: one for each beam and each end token.
  void offer(size_t beam, std::span<const Candidate> best) {
    for (const auto& [logprob, id] : best) {
      const float score = running_[beam].score + logprob;
      if (score > hopeless) offers_.push_back({score, {static_cast<std::uint32_t>(beam), id}, offers_.size()});
    }
  }

  /// Takes the best offers, and returns the next beams, best first. There are none once the search is over. An offer
  /// that ends counts only if it is among as many of the best as there are beams. If this step is the `last`, all end.
  std::span<const Branch> advance(const Sampling& how, bool last, Annotate annotate) {
    std::ranges::sort(offers_, {}, [](const Offer& offer) { return std::pair(-offer.score, offer.order); });
    const size_t length = running_[0].ids.size() + 1;
    deepest_ = std::max(deepest_, length);
    branches_.clear();
    next_.resize(terms_.beams);
    for (size_t place = 0; place < offers_.size() && branches_.size() < terms_.beams; ++place) {
      const Offer& offer = offers_[place];
      if (!last && !how.is_end(offer.branch.id)) {
        extend(offer, annotate, next_[branches_.size()]);
        branches_.push_back(offer.branch);
      } else if (place < terms_.beams) {
        end({normalized(offer.score, length), offer.branch}, annotate);
      }
    }
    offers_.clear();
    if (branches_.empty() && ended_.empty()) fail<InvalidArgument>("every token is banned after every beam");
    if (branches_.empty() || !may_improve(next_[0].score, length)) return {};
    next_.resize(branches_.size());
    running_.swap(next_);
    return branches_;
  }

  /// Any running beam, and how many of its tokens every result will start with.
  [[nodiscard]] const Hypothesis& leader() const { return running_[0]; }
  [[nodiscard]] size_t certain_tokens() const {
    std::span<const TokenId> common = leader().ids;
    for (const auto* group : {&running_, &ended_}) {
      for (const Hypothesis& other : *group) common = {common.begin(), std::ranges::mismatch(common, other.ids).in1};
    }
    return common.size();
  }

  /// Once the search is over, by rank. Where the rules allowed too few, the last one repeats.
  [[nodiscard]] const Hypothesis& result(size_t rank) const { return ended_[std::min(rank, ended_.size() - 1)]; }

 private:
  struct Offer {
    float score;
    Branch branch;
    size_t order = 0;  ///< Breaks ties.
  };

  static constexpr float hopeless = -1e9F;  // transformers' score for a place that holds no beam.

  [[nodiscard]] float normalized(float score, size_t length) const {
    return score / static_cast<float>(std::pow(static_cast<double>(length), terms_.length_penalty));
  }

  void extend(const Offer& offer, Annotate annotate, Hypothesis& child) const {
    child = running_[offer.branch.parent];
    child.ids.push_back(offer.branch.id);
    if (auto logprobs = annotate(offer.branch)) child.logprobs.push_back(std::move(logprobs));
    child.score = offer.score;
  }

  void end(const Offer& offer, Annotate annotate) {
    const auto place = std::ranges::upper_bound(ended_, offer.score, std::greater(), &Hypothesis::score);
    extend(offer, annotate, *ended_.emplace(place));
    if (ended_.size() > terms_.beams) ended_.pop_back();
  }

  [[nodiscard]] bool may_improve(float best_running, size_t length) const {
    if (ended_.size() < terms_.beams) return true;
    if (terms_.early_stopping == EarlyStopping::when_full) return false;
    const bool gains_from_length = terms_.early_stopping == EarlyStopping::never && terms_.length_penalty > 0;
    return normalized(best_running, gains_from_length ? terms_.max_new_tokens : length) > ended_.back().score;
  }

  Terms terms_;
  std::vector<Hypothesis> running_, ended_;  // Best first.
  std::vector<Hypothesis> next_;             // Keeps the room of its vectors from step to step.
  std::vector<Offer> offers_;
  std::vector<Branch> branches_;
  size_t deepest_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

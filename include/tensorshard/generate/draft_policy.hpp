// How much guessing pays, from what steps were measured to cost. It reads no clock, and knows no engine.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "tensorshard/generate/acceptance.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The cost of a decode step by its rows, relative to a step of one. Within each octave of rows it is a power of them:
/// the exponent is 0 while the step waits for memory, and 1 once it fills the cores.
class StepCosts {
 public:
  static constexpr size_t octaves = 9;
  using Exponents = std::array<double, octaves>;

  /// The default lies between Zen 3's and Zen 5's, in bf16.
  explicit StepCosts(const Exponents& prior = {0.08, 0.15, 0.25, 0.55, 0.75, 0.85, 0.9, 0.9, 0.9})
      : prior_(prior), exponents_(prior) {}

  [[nodiscard]] double operator()(size_t rows) const {
    const double place = std::log2(static_cast<double>(rows));
    double sum = std::max(place - octaves, 0.0);
    for (size_t octave = 0; octave < octaves; ++octave) sum += exponents_[octave] * covered(place, octave);
    return std::exp2(sum);
  }

  /// What a cost of 1 took in the latest step; 0 before the first.
  [[nodiscard]] double unit_seconds() const { return latest_.seconds / (*this)(latest_.rows); }

  /// A machine's speed drifts and contexts grow, so a step is compared only with the one before. Their ratio corrects
  /// the exponents between them, as in a Kalman filter. Those that no step tests slowly return to the prior.
  void record(size_t sequences, size_t rows, double seconds) {
    const Step before = latest_;
    latest_ = {sequences, rows, seconds};
    if (before.sequences != sequences || before.seconds <= 0 || seconds <= 0) return;

    const double from = std::log2(static_cast<double>(before.rows)), to = std::log2(static_cast<double>(rows));
    const double expected = (*this)(rows) / (*this)(before.rows);
    Exponents weights{}, pulls{};
    for (size_t octave = 0; octave < octaves; ++octave) weights[octave] = covered(to, octave) - covered(from, octave);
    for (size_t octave = 0; octave < octaves; ++octave) pulls[octave] = dot(covariances_[octave], weights);
    const double variance = noise_variance + dot(pulls, weights);
    const double largest = 2 * std::sqrt(variance);  // More is likelier an interruption than a cost.
    const double error = std::clamp(std::log2(seconds / before.seconds / expected), -largest, largest);
    for (size_t octave = 0; octave < octaves; ++octave) {
      const double gain = pulls[octave] / variance;
      double& exponent = exponents_[octave];
      exponent = std::clamp(std::lerp(exponent + gain * error, prior_[octave], forgetting), 0.0, 1.0);
      for (size_t other = 0; other < octaves; ++other) {
        double& covariance = covariances_[octave][other];
        covariance = std::lerp(covariance - gain * pulls[other], prior_covariances[octave][other], 2 * forgetting);
      }
    }
  }

  /// For each step: the share of what was learned that is given up.
  static constexpr double forgetting = 1.0 / 512;

 private:
  using Covariances = std::array<Exponents, octaves>;

  static constexpr double noise_variance = 0.02;  // Of the binary logarithm of a ratio of two steps.

  /// A machine that differs from the prior in one octave mostly does so in the next too.
  static constexpr Covariances prior_covariances = [] {
    Covariances all{};
    for (size_t octave = 0; octave < octaves; ++octave) {
      double covariance = 0.1;
      for (size_t other = octave; other < octaves; ++other, covariance *= 0.7)
        all[octave][other] = all[other][octave] = covariance;
    }
    return all;
  }();

  static double dot(const Exponents& a, const Exponents& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }

  /// How much of an octave lies below `place`.
  static double covered(double place, size_t octave) {
    return std::clamp(place - static_cast<double>(octave), 0.0, 1.0);
  }

  struct Step {
    size_t sequences = 0, rows = 1;
    double seconds = 0;
  };

  Exponents prior_, exponents_;
  Covariances covariances_ = prior_covariances;
  Step latest_;
};

/// A guess that a step could verify, at the price of one more row.
struct Offer {
  double tokens = 0;      ///< What it adds on average: the chance that it and its job's earlier guesses are all right.
  size_t job = 0;         ///< Only for the caller.
  size_t draft_rows = 0;  ///< What the draft model must run to make it, if it is not made yet.
};

/// A step as far as it is settled.
struct Outlook {
  size_t rows = 0;
  double tokens = 0;  ///< On average.
  double spent = 0;   ///< On the draft model, in the units of `StepCosts`.
};

/// An engine keeps one, so that each call of `generate` starts from what the earlier ones have measured.
class DraftPolicy {
 public:
  /// `draft_share` is the first estimate of a draft model's step over the main model's. Tests make up `fixed` costs.
  explicit DraftPolicy(double draft_share = 1, const StepCosts& costs = StepCosts(), bool fixed = false)
      : costs_(costs), prior_share_(draft_share), fixed_(fixed) {
    shares_.fill(draft_share);
  }

  Acceptance acceptance{1024};  ///< Of all jobs.

  [[nodiscard]] double step_cost(size_t rows) const { return costs_(rows); }
  [[nodiscard]] double draft_cost(size_t rows) const { return rows == 0 ? 0 : shares_[octave_of(rows)] * costs_(rows); }

  /// The first so many `offers`, which are the best, give the most tokens for the cost.
  [[nodiscard]] size_t worthwhile(const Outlook& step, std::span<const Offer> offers) const {
    double tokens = step.tokens, best = least_gain * tokens / (step.spent + costs_(step.rows));
    size_t count = 0, draft_rows = 0;
    for (size_t taken = 1; taken <= offers.size(); ++taken) {
      tokens += offers[taken - 1].tokens;
      draft_rows += offers[taken - 1].draft_rows;
      const double rate = tokens / (step.spent + draft_cost(draft_rows) + costs_(step.rows + taken));
      if (rate <= best) continue;
      best = rate;
      count = taken;
    }
    return count;
  }

  /// The same for the guesses that a step does verify. Steps of one size say nothing about the cost of a further row,
  /// so after a run of them it tries a third fewer rows or a third more, in turn.
  size_t settle(const Outlook& step, std::span<const Offer> offers) {
    constexpr size_t longest_run = 8;
    const size_t count = worthwhile(step, offers), rows = step.rows + count;
    if (count == 0 || fixed_) return count;
    run_ = std::exchange(usual_rows_, rows) == rows ? run_ + 1 : 0;
    if (run_ < longest_run) return count;
    run_ = 0;
    tries_more_ = !tries_more_;
    const size_t change = divide_up(rows, 3);
    return tries_more_ ? std::min(count + change, offers.size()) : count - std::min(count, change);
  }

  /// For a step in which all `sequences` decode.
  void record_step(size_t sequences, size_t rows, double seconds) {
    if (fixed_) return;
    costs_.record(sequences, rows, seconds);
    for (double& share : shares_) share = std::lerp(share, prior_share_, StepCosts::forgetting);
  }

  void record_draft(size_t rows, double seconds) {
    if (fixed_ || costs_.unit_seconds() <= 0) return;
    const double surprise = seconds / (costs_.unit_seconds() * draft_cost(rows));
    shares_[octave_of(rows)] *= std::pow(std::clamp(surprise, 0.5, 2.0), 0.125);
  }

 private:
  static constexpr double least_gain = 1.02;  // Less is within the error of the estimates.

  static size_t octave_of(size_t rows) { return std::min<size_t>(std::bit_width(rows), StepCosts::octaves) - 1; }

  StepCosts costs_;
  std::array<double, StepCosts::octaves> shares_{};  // The draft model's cost over the main model's, by rows.
  double prior_share_;
  bool fixed_;
  size_t usual_rows_ = 0, run_ = 0;
  bool tries_more_ = true;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// How much guessing pays, from what steps were measured to cost. It reads no clock, and knows no engine.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>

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
      : prior_(prior), exponents_(prior) {
    variances_.fill(prior_variance);
  }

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
    const double error = std::clamp(std::log2(seconds / before.seconds / expected), -largest_error, largest_error);
    Exponents weights{};
    double spread = noise_variance;
    for (size_t octave = 0; octave < octaves; ++octave) {
      weights[octave] = covered(to, octave) - covered(from, octave);
      spread += weights[octave] * weights[octave] * variances_[octave];
    }
    for (size_t octave = 0; octave < octaves; ++octave) {
      double &exponent = exponents_[octave], &variance = variances_[octave];
      const double gain = variance * weights[octave] / spread;
      exponent = std::clamp(std::lerp(exponent + gain * error, prior_[octave], forgetting), 0.0, 1.0);
      variance = std::lerp(variance * (1 - gain * weights[octave]), prior_variance, 2 * forgetting);
    }
  }

  /// For each step: the share of what was learned that is given up.
  static constexpr double forgetting = 1.0 / 512;

 private:
  // In binary logarithms. A larger error is more likely an interruption than a cost.
  static constexpr double prior_variance = 0.04, noise_variance = 0.02, largest_error = 0.5;

  /// How much of an octave lies below `place`.
  static double covered(double place, size_t octave) {
    return std::clamp(place - static_cast<double>(octave), 0.0, 1.0);
  }

  struct Step {
    size_t sequences = 0, rows = 1;
    double seconds = 0;
  };

  Exponents prior_, exponents_, variances_{};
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
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

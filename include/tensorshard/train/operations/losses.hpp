// From logits to a pass's share of the mean loss. The backward pass starts here: the logits become their own gradient.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/train/dataset.hpp"
#include "tensorshard/train/operations/context.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

struct Losses {
  double prediction = 0;
  double router = 0;
  double distillation = 0;
  double accuracy = 0;  ///< Only from a pass that has no way back.

  void add(const Losses& other, double weight = 1) {
    prediction += weight * other.prediction;
    router += weight * other.router;
    distillation += weight * other.distillation;
    accuracy += weight * other.accuracy;
  }
};

/// A teacher's logits for the same rows, which may be changed.
struct SoftTargets {
  Matrix logits{};
  float weight = 0;
  float temperature = 1;
};

class Loss {
 public:
  static Losses of(Context& context, Variable result, Objective objective, const SoftTargets& soft_targets = {}) {
    const Gradient gradient = result.gradient;
    const Matrix logits = context.tape.writable(std::move(result));
    std::vector<Losses> of_rows(logits.rows);
    context.team.split(logits.rows, 1, [&](Range rows) {
      std::vector<float> softened;
      for (const size_t row : indices(rows)) {
        Losses& own = of_rows[row];
        if (objective != Objective::classes) {
          own.prediction = of_scores(logits[row], context.batch.scores[row], objective, context.token_weight);
          continue;
        }
        if (soft_targets.weight > 0) softened.assign(logits[row].begin(), logits[row].end());
        own = cross_entropy(context, logits[row], context.batch.targets[row],
                            (1 - soft_targets.weight) * context.token_weight);
        if (soft_targets.weight > 0)
          own.distillation = distil(context, softened, soft_targets, soft_targets.logits[row], logits[row]);
      }
    });
    context.tape.give(gradient, logits);
    Losses total;
    for (const Losses& own : of_rows) total.add(own, context.token_weight);
    return total;
  }

 private:
  static Losses cross_entropy(const Context& context, std::span<float> logits, size_t target, float weight) {
    const float logit = logits[target];
    const bool likeliest = !context.tape.recording && logit == context.kernels.rounding.extremes(logits).high;
    const float loss = context.kernels.derivatives.softmax(logits, 1, weight) - logit;
    logits[target] -= weight;
    return {.prediction = loss, .accuracy = likeliest ? 1.0 : 0.0};
  }

  /// T² KL(q || p) of the softmaxes at temperature T, whose gradient is T (p - q). Models of one series may pad their
  /// vocabularies differently, so q covers only the ids that both have.
  static double distil(const Context& context, std::span<float> student, const SoftTargets& soft_targets,
                       std::span<float> teacher, std::span<float> gradient) {
    const RowKernel& rows = context.kernels.rows;
    const float inverse = 1 / soft_targets.temperature,
                factor = soft_targets.weight * context.token_weight * soft_targets.temperature;
    teacher = teacher.first(std::min(teacher.size(), student.size()));
    std::vector<float> gaps(teacher.begin(), teacher.end());
    rows.add(gaps, student.data(), -1);
    const double log_q = context.kernels.derivatives.softmax(teacher, inverse, 1);
    const double log_p = context.kernels.derivatives.softmax(student, inverse, 1);
    rows.add(gradient, student.data(), factor);
    rows.add(gradient.first(teacher.size()), teacher.data(), -factor);
    return (inverse * rows.dot(teacher, gaps.data()) - log_q + log_p) * soft_targets.temperature *
           soft_targets.temperature;
  }

  /// The mean over the outputs.
  static double of_scores(std::span<float> logits, std::span<const float> scores, Objective objective, float weight) {
    const auto count = static_cast<float>(logits.size());
    double sum = 0;
    for (size_t index = 0; index < logits.size(); ++index) {
      const float x = logits[index], wanted = scores[index];
      const bool squared = objective == Objective::regression;
      sum +=
          squared ? (x - wanted) * (x - wanted) : std::max(x, 0.0F) - x * wanted + std::log1p(std::exp(-std::abs(x)));
      logits[index] = (squared ? 2 * (x - wanted) : 1 / (1 + std::exp(-x)) - wanted) * weight / count;
    }
    return sum / count;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

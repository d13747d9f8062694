// How much an error in each row of each matrix moves the model's predictions.
//
// For small errors, the KL divergence is half the expected square of the change in the log-probability of a token that
// is drawn from the model. So a backward pass from such tokens gives it for all matrices at once.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "tensorshard/calibrate/moments.hpp"
#include "tensorshard/calibrate/staged_model.hpp"
#include "tensorshard/calibrate/tokens.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

/// The head's inputs that go through its float16 columns.
struct Bypass {
  ParameterId head = no_parameter;
  std::vector<std::uint32_t> features{};

  [[nodiscard]] std::span<const std::uint32_t> of(ParameterId matrix) const {
    return std::span(features).first(matrix == head ? features.size() : 0);
  }
};

class Sensitivity {
 public:
  /// Keeps the input of every stage, and runs each a second time on the way back.
  Sensitivity(StagedModel& model, const Graph& graph, const Bypass& bypass, std::span<const MicroBatch> batches,
              Advance advance)
      : of_rows_(graph.table.parameters.size()), embedding_(graph.table.matrices[0].parts[0][0].weight) {
    for (const Module& module : graph.table.modules) of_rows_[module.weight].resize(module.outputs);
    const size_t stages = model.stages.size(), total = 3 * stages * batches.size();
    size_t done = 0;
    std::vector<std::vector<Variables>> inputs(1, std::vector<Variables>(batches.size()));  // [stage][batch]
    for (const Stage& stage : std::span(model.stages).first(stages - 1)) {
      model.load(stage);
      std::vector<Variables> live = inputs.back();
      for (size_t batch = 0; batch < batches.size(); ++batch) {
        advance(done++, total);
        model.run(stage, batches[batch], live[batch]);
      }
      inputs.push_back(std::move(live));
    }

    const training::Observers observers{
        .gradients = [&](ParameterId id, MatrixView<const float> x, MatrixView<const float> gradient) {
          if (of_rows_[id].empty()) return;  // A router.
          add(of_rows_[id], counted_inputs(x, bypass.of(id), model.tape.pool, model.team), gradient, model.team);
        }};
    for (size_t index = stages - 1; index > 0; --index) {
      model.load(model.stages[index]);
      for (size_t batch = 0; batch < batches.size(); ++batch) {
        advance(done += 2, total);
        Variables live = inputs[index][batch];
        model.run(model.stages[index], batches[batch], live, observers, [&] {
          index + 1 == stages ? start_backward(model, live.rbegin()->second, batch)
                              : continue_backward(model, live, inputs[index + 1][batch]);
          model.tape.unwind();
        });
      }
      inputs.resize(index + 1);
    }
    for (const Variables& embedded : inputs[1]) add_look_ups(*embedded.begin()->second.gradient, model.team);
    model.unload();
  }

  /// In proportion to the divergence, if the row's error has a square of one under moments with a trace of one.
  [[nodiscard]] double of_row(ParameterId id, size_t row) const {
    return of_rows_[id][row] + (id == embedding_ ? of_look_ups_ / static_cast<double>(of_rows_[id].size()) : 0);
  }

  /// The part of that which comes from look-ups. To them, errors in all directions matter alike.
  [[nodiscard]] float looked_up_share(ParameterId id) const {
    if (id != embedding_ || of_look_ups_ == 0) return 0;
    return static_cast<float>(of_look_ups_ / std::accumulate(of_rows_[id].begin(), of_rows_[id].end(), of_look_ups_));
  }

 private:
  /// The logits become their own gradient.
  static void start_backward(StagedModel& model, const training::Variable& result, size_t batch) {
    const training::Matrix logits = model.tape.writable(result);
    model.team.for_rows(logits.rows, [&](size_t row) {
      logits[row][draw_token(logits[row], random_fraction(~batch, row), model.team.kernels)] -= 1;
    });
    model.tape.give(result.gradient, logits);
  }

  /// `first` are the same values from the stage's first run, which have their gradients by now.
  static void continue_backward(StagedModel& model, const Variables& outputs, const Variables& first) {
    for (const auto& [id, output] : outputs) {
      const training::Gradient& known = first.at(id).gradient;
      if (known != output.gradient && known->memory != nullptr) model.tape.give(output.gradient, *known);
    }
  }

  static void add(std::vector<double>& sums, MatrixView<const float> inputs, MatrixView<const float> gradient,
                  ThreadTeam& team) {
    std::vector<float> squares(inputs.rows);
    team.for_rows(inputs.rows,
                  [&](size_t row) { squares[row] = team.kernels.rows.dot(inputs[row], inputs[row].data()); });
    team.split(sums.size(), ThreadTeam::line_floats, [&](Range part) {
      for (size_t token = 0; token < inputs.rows; ++token) {
        for (const size_t row : indices(part))
          sums[row] += squares[token] * gradient[token][row] * gradient[token][row];
      }
    });
  }

  void add_look_ups(MatrixView<const float> gradient, const ThreadTeam& team) {
    for (size_t row = 0; row < gradient.rows; ++row)
      of_look_ups_ += team.kernels.rows.dot(gradient[row], gradient[row].data());
  }

  std::vector<std::vector<double>> of_rows_;  // By `ParameterId`.
  ParameterId embedding_;
  double of_look_ups_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration

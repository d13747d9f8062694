// Adapters in a product. Each token has its own, and all tokens still share one pass over the model's matrix.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The tokens of a product: a range of the pass's rows, or of `picks`, which lists some in rising order.
struct Tokens {
  Range places;
  const std::uint32_t* picks = nullptr;

  [[nodiscard]] size_t size() const { return places.size(); }
  [[nodiscard]] size_t row(size_t index) const {
    return picks != nullptr ? picks[places.first + index] : places.first + index;
  }
};

/// Cuts `tokens` into runs that multiply the same panels of `matrices`: the model's, or those that an adapter brings.
inline void for_shared_weights(const Worker& worker, std::span<const MatrixId> matrices, Tokens tokens,
                               FunctionRef<void(const RankWeights&, Tokens)> body) {
  if (worker.team.adapters.empty()) return body(worker.weights, tokens);
  const auto owner = [&](size_t index) {
    const RankWeights& own = worker.weights_of(tokens.row(index));
    return std::ranges::any_of(matrices, [&](MatrixId id) { return own.matrices[id].replaced; }) ? &own
                                                                                                 : &worker.weights;
  };
  for (Range run; run.last < tokens.size();) {
    run.first = run.last;
    const RankWeights* weights = owner(run.first);
    while (run.last < tokens.size() && owner(run.last) == weights) ++run.last;
    body(*weights, {shifted(run, tokens.places.first), tokens.picks});
  }
}

/// What the adapters of some tokens change in a few matrices of one input. It is complete after the next barrier.
class Adaptations {
 public:
  /// All threads make one. If no adapter changes the matrices, that takes no barrier.
  Adaptations(Worker& worker, std::span<const MatrixId> matrices, MatrixView<const float> input, Tokens tokens)
      : worker_(worker), tokens_(tokens) {
    for (size_t index = 0; !worker.team.adapters.empty() && !any_ && index < tokens.size(); ++index)
      any_ = std::ranges::any_of(matrices, [&](MatrixId id) { return linear_of(id, index).adapted; });
    if (!any_) return;
    worker.begin_shared();
    for (size_t place = 0; place < matrices.size(); ++place)
      compute(matrices[place], place * worker.space.tokens, input);
  }

  /// For the product of `matrices[place]`.
  [[nodiscard]] const Adaptation* of(size_t place) const {
    return any_ ? &worker_.space.adaptations[place * worker_.space.tokens] : nullptr;
  }

 private:
  static constexpr size_t task_rows = 4;  // Of `down`.

  [[nodiscard]] const Linear& linear_of(MatrixId matrix, size_t index) const {
    return worker_.weights_of(tokens_.row(index)).matrices[matrix];
  }

  /// Many tokens are dealt to the threads. With a few, reading `down` takes the time, so its rows are dealt instead.
  void compute(MatrixId matrix, size_t first_slot, MatrixView<const float> input) {
    Workspace& space = worker_.space;
    const Range all{0, tokens_.size()}, own = worker_.own(all);
    for (const size_t index : indices(own)) {
      const Linear& linear = linear_of(matrix, index);
      space.adaptations[first_slot + index] = {linear.rank, linear.up, space.low_rank[first_slot + index].data(),
                                               linear.scale, linear.bias};
    }
    const bool by_token = all.size() >= task_rows * worker_.team.threads;
    const Range mine = by_token ? own : all;
    for (Range run{mine.first, mine.first}; run.last < mine.last;) {
      run.first = run.last++;
      const Linear& linear = linear_of(matrix, run.first);
      const size_t row = tokens_.row(run.first), width = linear.inputs.size();
      while (run.last < mine.last && &linear_of(matrix, run.last) == &linear &&
             tokens_.row(run.last) == row + run.size())
        ++run.last;
      const MatrixView<const float> down{linear.down, linear.fold() * linear.rank, width, width};
      for_steps({0, down.rows}, by_token ? down.rows : task_rows, [&](Range part) {
        if (!by_token && tasks_++ % worker_.team.threads != worker_.thread) return;
        worker_.kernels.rows.dots(input.block({row, row + run.size()}, linear.inputs), down.block(part, {0, width}),
                                  space.low_rank.block(shifted(run, first_slot), part));
      });
    }
  }

  Worker& worker_;
  Tokens tokens_;
  bool any_ = false;
  size_t tasks_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The dense feed-forward branch.
#pragma once

#include <cmath>

#include "tensorshard/layers/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// From `space.normed` to the rank's part of `out`.
inline void apply_mlp(const Worker& worker, const MlpWeights& mlp, Range rows, MatrixView<float> out) {
  Workspace& space = worker.space;
  worker.prepare(mlp.up, space.normed, rows);
  worker.multiply(mlp.up, rows, space.inner);
  if (worker.partition.exact()) {
    worker.gather_slices(space.inner, rows, mlp.width);
  } else {
    worker.sync();
  }
  worker.prepare(mlp.down, space.inner, rows);
  worker.multiply(mlp.down, rows, out);
}

/// Adds the MLP to the rank's part of `space.delta`, behind a sigmoid `gate` if there is one.
inline void add_mlp(const Worker& worker, const MlpWeights& mlp, Range rows, const float* gate = nullptr) {
  Workspace& space = worker.space;
  apply_mlp(worker, mlp, rows, space.branch);
  worker.sync();
  const Range part = mlp.down.rows;
  for (const size_t row : worker.own_rows(rows)) {
    const float factor = gate == nullptr ? 1 : 1 / (1 + std::exp(-worker.kernels.rows.dot(space.normed[row], gate)));
    worker.kernels.rows.add(space.delta[row].subspan(part.first, part.size()), space.branch[row].data() + part.first,
                            factor);
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

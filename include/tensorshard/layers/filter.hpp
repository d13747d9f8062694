// The localised filter that some models put before their queries and keys.
#pragma once

#include <algorithm>

#include "tensorshard/layers/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A convolution over each token and the one before it, which is zero at the start. Every position's input is kept in
/// the cache, from float `state_offset` of its state on, so a sequence can be forked or cut anywhere.
inline void convolve(const Worker& worker, const Linear& weights, size_t layer, size_t state_offset,
                     MatrixView<const float> input, MatrixView<float> out) {
  const Range rows = worker.pass.all_rows();
  const auto state = [&](const PassToken& token, size_t position) {
    std::byte* page = worker.cache(token.pages, layer, worker.layout.kv_heads.size()).page_of(position);
    return reinterpret_cast<float*>(page) + position % page_positions * worker.layout.filter_floats + state_offset;
  };
  for (const size_t row : worker.own_rows(rows)) {
    const PassToken& token = worker.pass.tokens[row];
    std::ranges::copy(input[row], state(token, token.position));
  }
  worker.sync();

  for (const size_t row : worker.own_rows(rows)) {
    const PassToken& token = worker.pass.tokens[row];
    const float* previous = token.position == 0 ? nullptr : state(token, token.position - 1);
    const std::span<float> taps = worker.space.branch[row];
    for (size_t feature = 0; feature < input.columns; ++feature) {
      taps[2 * feature] = previous != nullptr ? previous[feature] : 0.0F;
      taps[2 * feature + 1] = input[row][feature];
    }
  }
  worker.prepare(weights, worker.space.branch, rows);
  worker.multiply(weights, rows, out);
  worker.gather_slices(out, rows, out.columns);
}

/// branch = norm(normed + second(first(normed)))
inline void apply_filter(const Worker& worker, const FilterWeights& filter, size_t layer) {
  Workspace& space = worker.space;
  convolve(worker, filter.first, layer, 0, space.normed, space.filter_inner);
  convolve(worker, filter.second, layer, worker.model.hidden, space.filter_inner, space.filter_out);
  for (const size_t row : worker.own_rows(worker.pass.all_rows())) {
    const std::span<float> sum = space.branch[row].first(worker.model.hidden);
    std::ranges::copy(space.normed[row], sum.begin());
    worker.kernels.rows.add(sum, space.filter_out[row].data(), 1);
    worker.kernels.rows.normalize(sum, filter.norm, sum.data());
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The second moments of a matrix's inputs, which say what an error in its weights costs.
#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "tensorshard/calibrate/kernel.hpp"
#include "tensorshard/core/eigen.hpp"
#include "tensorshard/kernels/hadamard.hpp"
#include "tensorshard/train/kernels/transpose.hpp"
#include "tensorshard/train/operations/matrix_pool.hpp"
#include "tensorshard/train/thread_team.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

using training::Factor;
using training::ThreadTeam;

/// A copy of some tokens' inputs, as they count. It is padded with zeros to whole groups.
///
/// The features `bypassed` never meet the quantised weights. And a few tokens, such as a sequence's first, may be
/// hundreds of times as long as the rest. They are shortened, or nothing else would count.
inline training::Matrix counted_inputs(MatrixView<const float> inputs, std::span<const std::uint32_t> bypassed,
                                       training::MatrixPool& pool, ThreadTeam& team) {
  constexpr float most_over_median = 4;
  training::Matrix copy = pool.take(inputs.rows, round_up(inputs.columns, quantized_group));
  std::vector<float> lengths(inputs.rows);
  team.for_rows(inputs.rows, [&](size_t row) {
    std::fill(std::ranges::copy(inputs[row], copy[row].begin()).out, copy[row].end(), 0.0F);
    for (const std::uint32_t feature : bypassed) copy[row][feature] = 0;
    lengths[row] = std::sqrt(team.kernels.rows.dot(copy[row], copy[row].data()));
  });
  if (!team.kernels.rows.all_finite(lengths)) fail<Error>("the model's activations are not finite: check its weights");
  std::vector<float> sorted = lengths;
  std::ranges::sort(sorted);
  const float limit = most_over_median * sorted[sorted.size() / 2];
  for (size_t row = 0; row < copy.rows; ++row) {
    if (limit > 0 && lengths[row] > limit) team.kernels.rows.scale(copy[row], limit / lengths[row]);
  }
  return copy;
}

/// H, the sum of x x^T over the rotated inputs x. An error e in a row of weights costs e H e^T.
class InputMoments {
 public:
  explicit InputMoments(size_t depth)
      : width_(round_up(depth, quantized_group)), memory_(width_ * spread_pitch(width_ * sizeof(float))) {}

  /// `inputs` come from `counted_inputs`, and are rotated in place.
  void add(MatrixView<float> inputs, const RoundingKernel& kernel, training::MatrixPool& pool, ThreadTeam& team) {
    constexpr size_t band_columns = 192;
    team.for_rows(inputs.rows, [&](size_t row) { kernel.rotate(inputs[row]); });
    const Range tokens{0, inputs.rows};
    const training::Matrix transposed = pool.take(width_, inputs.rows);
    team.split(width_, quantized_group, [&](Range part) {
      training::transpose_in_squares(inputs.block(tokens, part), transposed.block(part, tokens));
    });
    team.deal(divide_up(width_, band_columns), [&](size_t index, size_t thread) {  // Only the lower triangle.
      const Range band = intersect(scaled({index, index + 1}, band_columns), {0, width_}), below{band.first, width_};
      team.multiply_on(thread, Factor::of(transposed.block(below, tokens)), Factor::of(inputs.block(tokens, band)),
                       {matrix().block(below, band), true});
    });
    tokens_ += inputs.rows;
  }

  /// Scales H to a trace of one, of which `even_share` is spread over all directions alike, and replaces it with B D
  /// B^T. D is block diagonal, with each block as a `GroupTask` takes it. B has unit blocks there, and lies below them.
  MatrixView<const float> factorize(float even_share, ThreadTeam& team) {
    damp(even_share);
    const MatrixView<float> all = matrix();
    // Cholesky's method, a group of columns at a time. Nearly all its work is then in the one product.
    for_steps({0, width_}, quantized_group, [&](Range group) {
      const Range before{0, group.first}, below{group.first, width_};
      std::vector<float> negated(quantized_group * before.size());
      const MatrixView<float> left{negated.data(), quantized_group, before.size(), before.size()};
      as_eigen(left) = -as_eigen(all.block(group, before));
      team.multiply(Factor::of(all.block(below, before)), Factor::of(left).transpose(),
                    {all.block(below, group), true});
      const Eigen::LLT<Eigen::MatrixXd> cholesky(as_eigen(all.block(group, group)).cast<double>());
      if (cholesky.info() != Eigen::Success) fail<Error>("the moments of a matrix's inputs are not positive definite");
      as_eigen(all.block(group, group)) = Eigen::MatrixXd(cholesky.matrixL()).cast<float>();
      divide_below(group, /*transposed=*/true, team);
    });
    for_steps({0, width_}, quantized_group, [&](Range group) {
      divide_below(group, /*transposed=*/false, team);
      for (const size_t column : indices(group)) {
        const float root = all[column][column];
        all[column][column] = root * root;
        for (size_t row = column + 1; row < group.last; ++row) all[row][column] /= root;
      }
    });
    return all;
  }

 private:
  [[nodiscard]] MatrixView<float> matrix() const {
    return {memory_.as<float>(), width_, width_, spread_pitch(width_ * sizeof(float)) / sizeof(float)};
  }

  /// Few tokens, as an expert may get, leave directions unseen in which errors only seem to be free. So the fewer there
  /// are, the more all directions count alike. With none, the weights are simply rounded.
  void damp(float even_share) {
    constexpr double least_damping = 0.01, damping_by_width = 0.1;
    const MatrixView<float> all = matrix();
    const auto width = static_cast<double>(width_);
    double trace = 0;
    for (size_t index = 0; index < width_; ++index) trace += all[index][index];
    const double damping = least_damping + damping_by_width * width / static_cast<double>(std::max<size_t>(tokens_, 1));
    const double seen_share = trace > 0 ? (1 - even_share) / (1 + damping) : 0;
    for (size_t row = 0; row < width_; ++row) {
      for (float& value : all[row].first(row + 1))
        value = trace > 0 ? static_cast<float>(value * (seen_share / trace)) : 0;
      all[row][row] += static_cast<float>((1 - seen_share) / width);
    }
  }

  /// Multiplies what lies below a triangular block of the diagonal by the inverse of that, or of its transpose.
  void divide_below(Range group, bool transposed, ThreadTeam& team) const {
    const MatrixView<float> below = matrix().block({group.last, width_}, group);
    const Eigen::MatrixXd block = as_eigen(matrix().block(group, group)).cast<double>();
    Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(quantized_group, quantized_group);
    block.triangularView<Eigen::Lower>().solveInPlace(inverse);

    std::vector<float> values((quantized_group + below.rows) * quantized_group);
    const MatrixView<float> right{values.data(), quantized_group, quantized_group, quantized_group};
    const MatrixView<float> left{right[quantized_group].data(), below.rows, quantized_group, quantized_group};
    as_eigen(right) = inverse.cast<float>();
    as_eigen(left) = as_eigen(below);
    team.multiply(Factor::of(left), transposed ? Factor::of(right).transpose() : Factor::of(right), {below});
  }

  size_t width_;
  Buffer memory_;
  size_t tokens_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration

// Quantising rows so that each group's codes make up for the errors of the groups that were rounded before it.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "tensorshard/calibrate/kernel.hpp"
#include "tensorshard/checkpoint/sharded/encoding.hpp"
#include "tensorshard/train/thread_team.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

inline Encoding encoding_at(size_t level) {
  return Encoding::named(concat("Q", code_widths[level])).value_or(Encoding{});
}

/// Some rows of a matrix in each of `code_widths`, which share the products. It is for one thread.
class FeedbackSlab {
 public:
  static constexpr size_t rows = 6 * panel_rows;

  /// `factor` is what `InputMoments::factorize` gave.
  explicit FeedbackSlab(MatrixView<const float> factor)
      : factor_(factor),
        pitch_(spread_pitch(factor.columns * sizeof(float)) / sizeof(float)),
        errors_(stacked * pitch_) {
    for (size_t level = 0; level < levels; ++level)
      records_[level].resize(rows * encoding_at(level).bytes(factor.columns));
  }

  /// Where to write the rows that are next to be quantised.
  MatrixView<float> weights(size_t count, size_t depth) {
    count_ = count;
    std::fill_n(errors_.begin(), rows * pitch_, 0.0F);
    return {errors_.data(), count, depth, pitch_};
  }

  void quantize(const RoundingKernel& kernel, const training::ThreadTeam& team, size_t thread) {
    using training::Factor;
    const size_t width = factor_.columns, padded = round_up(count_, panel_rows);
    const Range all_rows{0, levels * padded}, in_group{0, quantized_group};
    // Each group holds its weights until it is rounded, and from then on its errors.
    const MatrixView<float> errors{errors_.data(), all_rows.size(), width, pitch_};
    const MatrixView<float> targets{targets_.data(), all_rows.size(), quantized_group, quantized_group};
    for (size_t row = 0; row < padded; ++row) kernel.rotate(errors[row]);
    for (size_t row = padded; row < errors.rows; ++row) std::ranges::copy(errors[row % padded], errors[row].begin());
    losses_ = {};

    for (size_t index = width / quantized_group; index-- > 0;) {
      const Range group = scaled({index, index + 1}, quantized_group), done{group.last, width};
      const MatrixView<float> own = errors.block(all_rows, group);
      for (const size_t row : indices(all_rows)) std::ranges::copy(own[row], targets[row].begin());
      team.multiply_on(thread, Factor::of(errors.block(all_rows, done)), Factor::of(factor_.block(done, group)),
                       {targets, true});
      for (size_t level = 0; level < levels; ++level) {
        const size_t row_bytes = records_[level].size() / rows, bytes = row_bytes / (width / quantized_group);
        const MatrixView<std::byte> records{records_[level].data() + index * bytes, rows, bytes, row_bytes};
        for_steps({0, padded}, panel_rows, [&](Range panel) {
          const MatrixView<float> values = targets.block(shifted(panel, level * padded), in_group);
          kernel.round(code_widths[level], {values, factor_.block(group, group), values,
                                            records.block(panel, {0, bytes}), &losses_[level][panel.first]});
        });
      }
      for (const size_t row : indices(all_rows)) team.kernels.rows.add(own[row], targets[row].data(), -1);
    }
  }

  [[nodiscard]] std::span<const std::byte> encoded(size_t level) const {
    return {records_[level].data(), records_[level].size() / rows * count_};
  }
  /// For each row, its error as the factor weighs it.
  [[nodiscard]] std::span<const float> losses(size_t level) const { return {losses_[level].data(), count_}; }

 private:
  static constexpr size_t levels = code_widths.size();
  static constexpr size_t stacked = levels * rows;

  MatrixView<const float> factor_;
  size_t pitch_;
  size_t count_ = 0;
  std::vector<float> errors_;
  std::vector<float> targets_ = std::vector<float>(stacked * quantized_group);
  std::array<std::vector<std::byte>, levels> records_;
  std::array<std::array<float, rows>, levels> losses_{};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration

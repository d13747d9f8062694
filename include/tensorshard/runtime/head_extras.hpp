// What a head keeps beside its rounded weights. It comes from the original rows, so a sharded folder stores it too.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/sharded/manifest.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class HeadExtras {
 public:
  using Features = std::array<std::uint32_t, outlier_columns>;

  static Features most_amplified(std::vector<float> gains) {
    for (float& value : gains) value = std::abs(value);
    Features features{};
    for (std::uint32_t& feature : features) {
      feature = static_cast<std::uint32_t>(std::max_element(gains.begin(), gains.end()) - gains.begin());
      gains[feature] = -1;
    }
    return features;
  }

  /// The slice `head` must not be empty.
  HeadExtras(const TensorSource& source, const MatrixLoad& head)
      : source_(source), tensor_(head.parts[0][0].weight), width_(head.columns.size()) {
    if (head.spec.input_gain == no_parameter) return;
    const std::vector<std::uint32_t> saved = source.outlier_columns_of(tensor_);
    outliers_saved_ = saved.size() == outlier_columns;
    if (outliers_saved_) {
      std::ranges::copy(saved, features_.begin());
    } else {
      choose_features(head.spec.input_gain);
    }
  }

  /// The inputs that the final norm amplifies most.
  [[nodiscard]] const Features& features() const { return features_; }

  /// Writes those columns of `rows`, as [rows, outlier_columns].
  void read_outliers(Range rows, Float16* out) const {
    if (outliers_saved_) {
      return source_.checkpoint()->read_encoded(companion_name(name(), outliers_role), {rows, {0, outlier_columns}},
                                                reinterpret_cast<std::byte*>(out));
    }
    for_rows(rows, [&](std::span<const float> row) {
      for (const std::uint32_t feature : features_) *out++ = Float16(row[feature]);
    });
  }

  void read_lengths(Range rows, float* out) const {
    const std::string saved = companion_name(name(), lengths_role);
    if (const Checkpoint* checkpoint = source_.checkpoint(); checkpoint != nullptr && checkpoint->has(saved)) {
      return checkpoint->read_decoded(saved, {rows, {0, 1}}, {out, rows.size(), 1, 1});
    }
    for_rows(rows, [&](std::span<const float> row) {
      double squares = 0;
      for (const double weight : row) squares += weight * weight;
      *out++ = static_cast<float>(std::sqrt(squares));
    });
  }

 private:
  [[nodiscard]] std::string name() const { return source_.name(tensor_); }

  void choose_features(ParameterId gain) {
    std::vector<float> gains(width_);
    source_.read(gain, {{0, width_}, {0, 1}}, {gains.data(), width_, 1, 1});
    features_ = most_amplified(std::move(gains));
  }

  void for_rows(Range rows, FunctionRef<void(std::span<const float>)> visit) const {
    std::vector<float> values(panel_rows * width_);
    for_steps(rows, panel_rows, [&](Range few) {
      const MatrixView<float> slab{values.data(), few.size(), width_, width_};
      source_.read(tensor_, {few, {0, width_}}, slab);
      for (size_t row = 0; row < slab.rows; ++row) visit(slab[row]);
    });
  }

  const TensorSource& source_;
  ParameterId tensor_;
  size_t width_;
  Features features_{};
  bool outliers_saved_ = false;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

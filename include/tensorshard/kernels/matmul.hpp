// The matmul kernel of a weight format.
#pragma once

#include <concepts>
#include <type_traits>

#include "tensorshard/kernels/blocking.hpp"
#include "tensorshard/kernels/coded_format.hpp"
#include "tensorshard/kernels/unit_tiles.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S, class Format>
class Matmul final : public MatmulKernel {
 public:
  [[nodiscard]] size_t group_columns() const override { return Format::group_columns; }
  [[nodiscard]] size_t panel_bytes(size_t depth) const override { return Format::panel_bytes(depth); }
  [[nodiscard]] size_t operand_bytes(size_t depth) const override { return Format::operand_bytes(depth); }

  void pack(MatrixView<const float> rows, PanelPlace panel) const override { Format::pack(rows, panel); }
  void unpack_row(const std::byte* panel, size_t row, std::span<float> out) const override {
    Format::unpack_row(panel, row, out);
  }
  [[nodiscard]] std::string_view encoding() const override { return Format::encoding; }
  void pack_encoded(const std::byte* rows, size_t depth, PanelPlace panel) const override {
    Format::pack_encoded(rows, depth, panel);
  }
  void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) const override {
    Format::unpack_encoded(panel, depth, rows);
  }
  void prepare(std::span<const float> row, Range valid, std::byte* operand) const override {
    Format::prepare(row, valid, operand);
  }

  UnitStatus start_unit([[maybe_unused]] bool wanted) const override {
    if constexpr (RunsOnUnit<S, Format>) return UnitTiles<S, Format>::start(wanted);
    return {};
  }

  void multiply(const Product& product, Range panels) const override {
    if constexpr (RunsOnUnit<S, Format>) {
      if (UnitTiles<S, Format>::takes(product)) return UnitTiles<S, Format>::multiply(product, panels);
    }
    if constexpr (expands) {
      if (product.scratch != nullptr && product.inputs.count >= Format::least_expanded_tokens) {
        return Blocking<S, Format, typename Format::Expanded>::multiply(product, panels);
      }
    }
    Blocking<S, Format>::multiply(product, panels);
  }

  [[nodiscard]] size_t scratch_bytes(size_t depth) const override {
    static_assert(!RunsOnUnit<S, Format> || !expands, "the scratch would have to serve both");
    if constexpr (RunsOnUnit<S, Format>) return UnitTiles<S, Format>::scratch_bytes(depth);
    if constexpr (expands) return Blocking<S, Format, typename Format::Expanded>::largest_block_bytes(depth);
    return 0;
  }

  [[nodiscard]] const MatmulKernel& coded() const override {
    if constexpr (std::same_as<Format, FloatFormat<S, BFloat16>> && tile_sizes<S>.coded.most_tokens() > 0) {
      return kernel_instance<Matmul<S, CodedFormat<S>>>;
    }
    return *this;
  }

 private:
  static constexpr bool expands = requires { requires !std::is_void_v<typename Format::Expanded>; };
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

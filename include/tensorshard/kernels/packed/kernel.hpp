// The matmul kernel of one packed layout. Only its tiles depend on the instruction set.
#pragma once

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"
#include "tensorshard/kernels/packed/cell.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The members of `MatmulKernel` that use vectors, for all the layouts with one kind of code.
class PackedTiles {
 public:
  [[nodiscard]] virtual size_t operand_bytes(size_t depth) const = 0;
  [[nodiscard]] virtual size_t scratch_bytes(const PackedLayout& layout, size_t depth) const = 0;
  virtual void prepare(const PackedLayout& layout, std::span<const float> row, Range valid,
                       std::byte* operand) const = 0;
  virtual void multiply(const PackedLayout& layout, const Product& product, Range panels) const = 0;

 protected:
  ~PackedTiles() = default;
};

class PackedKernel final : public MatmulKernel {
 public:
  /// With an `order`, stored column j multiplies input `order[j]`. Such a matrix cannot be cut between columns.
  PackedKernel(const PackedTiles& tiles, const PackedLayout& layout, std::vector<std::uint32_t> order = {})
      : tiles_(tiles), layout_(layout), encoding_(layout.name()), order_(std::move(order)) {}

  [[nodiscard]] const PackedLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<std::uint32_t>& order() const { return order_; }

  [[nodiscard]] std::string_view encoding() const override { return encoding_; }
  [[nodiscard]] size_t group_columns() const override { return order_.empty() ? cell_columns : order_.size(); }
  [[nodiscard]] size_t panel_bytes(size_t depth) const override { return panel_rows * layout_.row_bytes(depth); }
  [[nodiscard]] size_t scratch_bytes(size_t depth) const override { return tiles_.scratch_bytes(layout_, depth); }
  [[nodiscard]] const MatmulKernel& coded() const override { return *this; }
  UnitStatus start_unit(bool /*wanted*/) const override { return {}; }

  /// The inputs are put in order behind the operand.
  [[nodiscard]] size_t operand_bytes(size_t depth) const override {
    return tiles_.operand_bytes(depth) + order_.size() * sizeof(float);
  }

  void prepare(std::span<const float> row, Range valid, std::byte* operand) const override {
    if (order_.empty() || row.empty()) return tiles_.prepare(layout_, row, valid, operand);
    const std::span ordered(reinterpret_cast<float*>(operand + tiles_.operand_bytes(row.size())), row.size());
    for (size_t j = 0; j < row.size(); ++j) ordered[j] = valid.contains(order_[j]) ? row[order_[j]] : 0;
    tiles_.prepare(layout_, ordered, {0, row.size()}, operand);
  }

  void multiply(const Product& product, Range panels) const override { tiles_.multiply(layout_, product, panels); }

  void pack(MatrixView<const float> /*rows*/, PanelPlace /*panel*/) const override {
    fail<Unsupported>("floats are not quantised to ", encoding_);
  }

  void pack_encoded(const std::byte* rows, size_t depth, PanelPlace panel) const override {
    const size_t pitch = layout_.row_bytes(depth);
    for_fields({0, depth}, [&, out = panel.bytes](size_t place, auto bytes) {
#pragma GCC unroll 16
      for (size_t row = 0; row < panel_rows; ++row) {
        std::memcpy(out + place * panel_rows + row * bytes, rows + row * pitch + place, bytes);
      }
    });
  }

  void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) const override {
    for (size_t row = 0; row < panel_rows; ++row)
      extract_row(panel, row, {0, depth}, rows + row * layout_.row_bytes(depth));
  }

  void unpack_row(const std::byte* panel, size_t row, std::span<float> out) const override {
    // A cell has at most a byte for each column, and two floats for each group.
    std::array<std::byte, cell_columns + 2 * most_cell_groups * sizeof(float)> cell;
    const CellDecoder decoder(layout_, order_);
    for_steps({0, out.size()}, cell_columns, [&](Range columns) {
      extract_row(panel + panel_bytes(columns.first), row, {0, columns.size()}, cell.data());
      decoder.decode(cell.data(), columns, out);
    });
  }

 private:
  void extract_row(const std::byte* panel, size_t row, Range columns, std::byte* out) const {
    for_fields(columns, [&](size_t place, auto bytes) {
      std::memcpy(out + place, panel + place * panel_rows + row * bytes, bytes);
    });
  }

  /// Calls `visit(place in the row, bytes)` for each field.
  template <class Visit>
  void for_fields(Range columns, const Visit& visit) const {
    size_t start = 0;
    const auto run = [&]<size_t Bytes>(size_t first, size_t last) {
      for (size_t place = start + first, end = start + last; place < end; place += Bytes) {
        visit(place, std::integral_constant<size_t, Bytes>{});
      }
    };
    for_steps(columns, cell_columns, [&](Range cell) {
      const PackedLayout::Fields at = layout_.fields(cell.size());
      const size_t halves_end = at.scale_bytes == 2 ? at.scale_steps : 0;
      run.template operator()<2>(0, halves_end);
      run.template operator()<4>(halves_end, at.scale_steps);
      run.template operator()<1>(at.scale_steps, at.codes);
      run.template operator()<4>(at.codes, at.end);
      start += at.end;
    });
  }

  const PackedTiles& tiles_;
  PackedLayout layout_;
  std::string encoding_;
  std::vector<std::uint32_t> order_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

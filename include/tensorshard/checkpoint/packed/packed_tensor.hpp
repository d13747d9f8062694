// A matrix that another program quantised. A format says how to fill its cells, and all else follows from that.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/kernels/packed/cell.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Decodes `slice` of packed rows that are `depth` wide. `read_cells` is given a block of whole cells.
inline void decode_packed(const PackedLayout& layout, size_t depth, std::span<const std::uint32_t> order, Block slice,
                          MatrixView<float> out, FunctionRef<void(Block, std::byte*)> read_cells) {
  Range cells{0, depth};
  if (order.empty()) {
    cells =
        intersect(cells, {round_down(slice.columns.first, cell_columns), round_up(slice.columns.last, cell_columns)});
  }
  const size_t pitch = layout.row_bytes(cells.size());
  std::vector<std::byte> rows(slice.rows.size() * pitch);
  std::vector<float> decoded(cells.size());
  read_cells({slice.rows, cells}, rows.data());
  const CellDecoder decoder(layout, order);
  for (size_t row = 0; row < out.rows; ++row) {
    for_steps({0, cells.size()}, cell_columns, [&](Range columns) {
      decoder.decode(&rows[row * pitch + layout.row_bytes(columns.first)], columns, decoded);
    });
    std::copy_n(&decoded[slice.columns.first - cells.first], out.columns, out[row].begin());
  }
}

/// Writes `block` in a layout from `common_layout`. `read_rows` writes it in its own `encoding`.
inline void read_widened(std::string_view encoding, const PackedLayout& wanted, Block block, std::byte* out,
                         FunctionRef<void(std::byte*)> read_rows) {
  const PackedLayout own = PackedLayout::named(encoding).value_or(wanted);
  if (own == wanted) return read_rows(out);
  const size_t depth = block.columns.size(), pitch = own.row_bytes(depth);
  std::vector<std::byte> rows(block.rows.size() * pitch);
  read_rows(rows.data());
  for (size_t row = 0; row < block.rows.size(); ++row)
    widen_packed_row(own, &rows[row * pitch], depth, wanted, out + row * wanted.row_bytes(depth));
}

class PackedTensor : public ComputedTensor {
 public:
  /// With an `order`, stored column j is column `order[j]` of the matrix.
  PackedTensor(const TensorInfo& info, const PackedLayout& layout, std::vector<std::uint32_t> order = {})
      : ComputedTensor(info), layout_(layout), encoding_(layout.name()), order_(std::move(order)) {}

  [[nodiscard]] Packing packing() const override {
    return {.encoding = encoding_, .quantized = true, .cuts_columns = true, .order = order_};
  }

 protected:
  [[nodiscard]] const PackedLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<std::uint32_t>& order() const { return order_; }

  /// `codes` are those of a row from column `first` on, or with an order, of all of it.
  void copy_codes(const std::vector<std::uint8_t>& codes, size_t first, Range columns, Cell& cell) const {
    if (order_.empty()) std::copy_n(&codes[columns.first - first], columns.size(), cell.codes.begin());
    for (size_t j = 0; !order_.empty() && j < columns.size(); ++j) cell.codes[j] = codes[order_[columns.first + j]];
  }

  /// From the code in the lowest bits of `word`.
  [[nodiscard]] std::int8_t zero_point(std::uint32_t word) const {
    return static_cast<std::int8_t>(static_cast<int>(word % (1U << layout_.bits)) - layout_.zero());
  }

  /// Encodes one row, for which `fill(columns, cell)` is called from left to right. Returns the end.
  template <class Fill>
  std::byte* write_row(Range columns, std::byte* out, const Fill& fill) const {
    Cell cell;
    for_steps(columns, cell_columns, [&](Range own) {
      if (own.size() < cell_columns) cell = {};
      fill(own, cell);
      cell.write(layout_, own.size(), out);
      out += layout_.fields(own.size()).end;
    });
    return out;
  }

 private:
  void compute(Block slice, MatrixView<float> out) const final {
    decode_packed(layout_, info().columns(), order_, slice, out,
                  [&](Block cells, std::byte* rows) { read_encoded(cells, rows); });
  }

  PackedLayout layout_;
  std::string encoding_;
  std::vector<std::uint32_t> order_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

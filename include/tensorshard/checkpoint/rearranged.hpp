// Tensors whose rows or axes are another's, in another order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/packed_tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// For each row or column, its number in the source.
using Places = std::function<size_t(size_t)>;

/// Packed rows stay packed.
class SelectedRows final : public Tensor {
 public:
  SelectedRows(TensorPointer source, size_t rows, Places place)
      : Tensor(with_rows(source->info(), rows)), source_(std::move(source)), place_(std::move(place)) {}

  void read(Block slice, Destination out) const override {
    const size_t bytes = out.element_bytes(info().type);
    gather(slice.rows, slice.columns.size() * bytes, out.data, out.stride * bytes,
           [&](Range rows, std::byte* to, size_t pitch) {
             source_->read({rows, slice.columns}, {to, pitch / bytes, out.as_stored});
           });
  }

  [[nodiscard]] Packing packing() const override { return source_->packing(); }

  void read_encoded(Block block, std::byte* out) const override {
    const std::string_view encoding = packing().encoding;
    const std::optional<PackedLayout> layout = PackedLayout::named(encoding);
    const size_t width = block.columns.size(),
                 pitch = layout ? layout->row_bytes(width)
                                : width * find_scalar_type(&ScalarTraits::safetensors_name, encoding)->bytes;
    gather(block.rows, pitch, out, pitch,
           [&](Range rows, std::byte* to, size_t) { source_->read_encoded({rows, block.columns}, to); });
  }

 private:
  static TensorInfo with_rows(TensorInfo info, size_t rows) {
    info.shape[0] = rows;
    return info;
  }

  /// Rows that lie close together are read at once, along with at most as many that lie between them.
  void gather(Range rows, size_t row_bytes, std::byte* out, size_t pitch,
              FunctionRef<void(Range, std::byte*, size_t pitch)> read_source) const {
    const size_t start = place_(rows.first);
    Range span{start, start};
    bool in_order = true;
    for (const size_t row : indices(rows)) {
      const size_t place = place_(row);
      span = {std::min(span.first, place), std::max(span.last, place + 1)};
      in_order = in_order && place == start + (row - rows.first);
    }
    if (in_order) return read_source(span, out, pitch);
    if (span.size() > 2 * rows.size()) {
      const size_t half = rows.size() / 2;
      gather({rows.first, rows.first + half}, row_bytes, out, pitch, read_source);
      return gather({rows.first + half, rows.last}, row_bytes, out + half * pitch, pitch, read_source);
    }
    std::vector<std::byte> stored(span.size() * row_bytes);
    read_source(span, stored.data(), row_bytes);
    for (const size_t row : indices(rows))
      std::memcpy(out + (row - rows.first) * pitch, &stored[(place_(row) - span.first) * row_bytes], row_bytes);
  }

  TensorPointer source_;
  Places place_;
};

[[gnu::cold]] inline TensorPointer select_rows(TensorPointer source, size_t rows, Places place) {
  return make_tensor<SelectedRows>(std::move(source), rows, std::move(place));
}

/// The same `rows` from each of so many equal `groups`, such as heads.
[[gnu::cold]] inline TensorPointer rows_of_each(const TensorPointer& source, size_t groups, Range rows) {
  return select_rows(source, groups * rows.size(), [rows, group = source->info().rows() / groups](size_t row) {
    return row / rows.size() * group + rows.first + row % rows.size();
  });
}

/// Columns move in runs of one length. Packed rows stay as they are, and tell the order of their columns.
class ReorderedColumns final : public Tensor {
 public:
  /// `source` has no order of its own, and `place` counts in runs.
  ReorderedColumns(TensorPointer source, size_t run, Places place)
      : Tensor(source->info()), source_(std::move(source)), run_(run), place_(std::move(place)) {
    if (!source_->packing().quantized) return;
    order_.resize(info().columns());
    for (std::uint32_t column = 0; column < order_.size(); ++column) order_[stored(column)] = column;
  }

  void read(Block slice, Destination out) const override {
    const size_t width = info().columns(), bytes = out.element_bytes(info().type);
    std::vector<std::byte> rows(slice.rows.size() * width * bytes);
    source_->read({slice.rows, {0, width}}, {rows.data(), width, out.as_stored});
    for_steps({slice.columns.first / run_ * run_, slice.columns.last}, run_, [&](Range whole) {
      const Range run = intersect(whole, slice.columns);
      for (size_t row = 0, from = stored(run.first); row < slice.rows.size(); ++row, from += width)
        std::memcpy(out.at(row, run.first - slice.columns.first, info().type).data, &rows[from * bytes],
                    run.size() * bytes);
    });
  }

  [[nodiscard]] Packing packing() const override {
    Packing own = source_->packing();
    own.order = order_;
    return own;
  }

  void read_encoded(Block block, std::byte* out) const override {
    order_.empty() ? Tensor::read_encoded(block, out) : source_->read_encoded(block, out);
  }

 private:
  [[nodiscard]] size_t stored(size_t column) const { return place_(column / run_) * run_ + column % run_; }

  TensorPointer source_;
  size_t run_;
  Places place_;
  std::vector<std::uint32_t> order_;
};

/// Matrices one above the other, which stay packed if one layout holds them all.
class JoinedPacked final : public Tensor {
 public:
  JoinedPacked(TensorPointer joined, TensorList parts)
      : Tensor(joined->info()), joined_(std::move(joined)), parts_(std::move(parts)) {
    const Packing first = parts_[0]->packing();
    layout_ = PackedLayout::named(first.encoding);
    for (const TensorPointer& part : parts_) {
      const std::optional<PackedLayout> own = PackedLayout::named(part->packing().encoding);
      const bool joins = layout_ && own && std::ranges::equal(part->packing().order, first.order);
      layout_ = joins ? common_layout(*layout_, *own) : std::nullopt;
    }
    if (layout_) encoding_ = layout_->name();
  }

  void read(Block slice, Destination out) const override { joined_->read(slice, out); }

  [[nodiscard]] Packing packing() const override {
    if (!layout_) return Tensor::packing();
    Packing own = parts_[0]->packing();
    own.encoding = encoding_;
    return own;
  }

  void read_encoded(Block block, std::byte* out) const override {
    if (!layout_) return Tensor::read_encoded(block, out);
    size_t first = 0;
    for (const TensorPointer& part : parts_) {
      const Range rows = intersect(block.rows, {first, first + part->info().rows()});
      if (!rows.empty()) {
        const Block own{{rows.first - first, rows.last - first}, block.columns};
        read_widened(part->packing().encoding, *layout_, own, out, [&](std::byte* to) { part->read_encoded(own, to); });
        out += rows.size() * layout_->row_bytes(block.columns.size());
      }
      first += part->info().rows();
    }
  }

 private:
  TensorPointer joined_;
  TensorList parts_;
  std::optional<PackedLayout> layout_;
  std::string encoding_;
};

[[gnu::cold]] inline TensorPointer join_packed(std::string_view name, const TensorList& parts) {
  return make_tensor<JoinedPacked>(join(name, in_one_type(parts), 0), parts);
}

/// From [blocks * m, n] to [blocks * n, m]. Quantised weights cannot stay packed, as their groups would run across the
/// new rows. They are read exactly as floats, and count as encoded in bfloat16.
class TransposedBlocks final : public Tensor {
 public:
  TransposedBlocks(TensorPointer source, size_t blocks)
      : Tensor({source->info().type,
                {blocks * source->info().columns(), source->info().rows() / blocks},
                source->info().file}),
        source_(std::move(source)) {}

  void read(Block slice, Destination out) const override {
    const size_t height = source_->info().columns();
    for_steps({round_down(slice.rows.first, height), slice.rows.last}, height, [&](Range block) {
      const Range rows = intersect(block, slice.rows);
      const Block stored{shifted(slice.columns, block.first / height * info().columns()),
                         {rows.first - block.first, rows.last - block.first}};
      read_transposed(*source_, stored, out.at(rows.first - slice.rows.first, 0, info().type));
    });
  }

  [[nodiscard]] Packing packing() const override {
    const ScalarType type = source_->packing().quantized ? ScalarType::bf16 : info().type;
    return {.encoding = traits_of(type).safetensors_name, .cuts_columns = true, .scattered = true};
  }

  void read_encoded(Block block, std::byte* out) const override {
    if (!source_->packing().quantized) return Tensor::read_encoded(block, out);
    std::vector<float> values(block.rows.size() * block.columns.size());
    read(block, {reinterpret_cast<std::byte*>(values.data()), block.columns.size()});
    narrow_to(ScalarType::bf16, values, out);
  }

 private:
  TensorPointer source_;
};

[[gnu::cold]] inline TensorPointer transposed(TensorPointer matrix) {
  if (TensorPointer packed = matrix->packed_transpose()) return packed;
  return make_tensor<TransposedBlocks>(std::move(matrix), 1);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

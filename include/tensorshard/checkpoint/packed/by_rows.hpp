// The formats whose codes lie row by row: compressed-tensors, block FP8 and MLX.
#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/module.hpp"
#include "tensorshard/checkpoint/packed/quantization.hpp"
#include "tensorshard/checkpoint/rearranged.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class RowPackedTensor final : public PackedTensor {
 public:
  struct Parts {
    TensorPointer codes;  ///< Bytes: [rows, the stream of a row's codes]
    TensorPointer scales;
    size_t group = 0;           ///< A scale serves this many columns
    size_t scale_rows = 1;      ///< of this many rows.
    TensorPointer offsets{};    ///< Like the scales.
    TensorPointer zeros{};      ///< Signed bytes like the scales, or words in which the codes of several rows follow.
    bool signed_codes = false;  ///< In two's complement.
  };

  RowPackedTensor(const TensorInfo& info, const PackedLayout& layout, Parts parts,
                  std::vector<std::uint32_t> order = {})
      : PackedTensor(info, layout, std::move(order)), parts_(std::move(parts)) {}

  void read_encoded(Block block, std::byte* out) const override {
    const size_t bits = layout().bits;
    const Range columns = order().empty() ? block.columns : Range{0, info().columns()};
    const Range stream{columns.first * bits / 8, divide_up(columns.last * bits, 8)};
    std::vector<std::byte> bytes = read_block<std::byte>(*parts_.codes, {block.rows, stream});
    bytes.resize(bytes.size() + 8);  // Codes are taken apart eight at a time.

    const size_t groups = parts_.scales->info().columns();
    const Block factors{{block.rows.first / parts_.scale_rows, divide_up(block.rows.last, parts_.scale_rows)},
                        {0, groups}};
    const std::vector<float> scales = read_block<float>(*parts_.scales, factors);
    const std::vector<float> offsets = parts_.offsets ? read_block<float>(*parts_.offsets, factors) : scales;
    const std::vector<std::int8_t> zeros = read_zeros(factors);

    std::vector<std::uint8_t> codes(round_up(columns.size(), 8));
    for (const size_t row : indices(block.rows)) {
      unpack_stream(&bytes[(row - block.rows.first) * stream.size()], bits, codes.size(), codes.data());
      const size_t first_factor = (row / parts_.scale_rows - factors.rows.first) * groups;
      out = write_row(block.columns, out, [&](Range own, Cell& cell) {
        copy_codes(codes, columns.first, own, cell);
        finish_codes(cell, row);
        for (size_t group = 0; group * layout().group < own.size(); ++group) {
          const size_t factor = first_factor + (own.first + group * layout().group) / parts_.group;
          cell.scales[group] = scales[factor];
          cell.offsets[group] = offsets[factor];
          cell.shift_steps[group] = zeros[factor];
        }
      });
    }
  }

  /// Bytes whose scales serve blocks of rows can be grouped along either axis.
  [[nodiscard, gnu::cold]] TensorPointer packed_transpose() const override {
    PackedLayout turned = layout();
    turned.group = std::gcd(parts_.scale_rows, cell_columns);
    if (turned.codebook != Codebook::e4m3 || !turned.is_valid() || parts_.scales->info().shape.size() != 2)
      return nullptr;
    const TensorInfo own{.shape = {info().columns(), info().rows()}, .file = info().file};
    return make_tensor<RowPackedTensor>(
        own, turned, Parts{transposed(parts_.codes), transposed(parts_.scales), parts_.scale_rows, parts_.group});
  }

 private:
  void finish_codes(Cell& cell, size_t row) const {
    if (parts_.signed_codes) {
      for (std::uint8_t& code : cell.codes) code ^= 0x80U;
    } else if (layout().codebook == Codebook::e4m3) {
      std::uint8_t largest = 0;
      for (const std::uint8_t code : cell.codes) largest = std::max<std::uint8_t>(largest, code & 0x7FU);
      if (largest == 0x7F) fail<FileError>(info().file, " is damaged: row ", row, " of an FP8 matrix holds a NaN");
    }
  }

  [[nodiscard]] std::vector<std::int8_t> read_zeros(Block factors) const {
    if (parts_.zeros && parts_.zeros->info().type == ScalarType::i8)
      return read_block<std::int8_t>(*parts_.zeros, factors);
    const size_t groups = factors.columns.size(), bits = layout().bits, in_word = 32 / bits;
    std::vector<std::int8_t> zeros(factors.rows.size() * groups);
    if (!parts_.zeros) return zeros;
    const Range lines{factors.rows.first / in_word, divide_up(factors.rows.last, in_word)};
    const std::vector<std::uint32_t> words = read_block<std::uint32_t>(*parts_.zeros, {lines, factors.columns});
    for (size_t index = 0; index < zeros.size(); ++index) {
      const size_t row = factors.rows.first + index / groups;
      const std::uint32_t word = words[(row / in_word - lines.first) * groups + index % groups];
      zeros[index] = zero_point(word >> row % in_word * bits);
    }
    return zeros;
  }

  Parts parts_;
};

/// Takes the scales of a matrix, and finds how many rows and columns each serves: from their shape, or from the size of
/// a `block` that need not divide the matrix.
[[gnu::cold]] inline void take_scales(const PackedModule& module, std::string_view part, size_t rows, size_t depth,
                                      const std::vector<size_t>& block, RowPackedTensor::Parts& parts) {
  parts.scales = module.take(part, scale_types);
  const TensorInfo& info = parts.scales->info();
  const auto serves = [&](size_t scale_rows, size_t group) {
    parts.scale_rows = scale_rows;
    parts.group = group;
    return scale_rows > 0 && group > 0 && divide_up(rows, scale_rows) == info.rows() &&
           divide_up(depth, group) == info.columns();
  };
  if (block.size() == 2 && serves(block[0], block[1])) return;
  if (info.elements() == 0 || rows % info.rows() != 0 || depth % info.columns() != 0) {
    module.misshapen(part, info, concat("one that divides ", shape_text({rows, depth})));
  }
  serves(rows / info.rows(), depth / info.columns());
}

/// Signed bytes or FP8 under the name of the weight itself.
[[gnu::cold]] inline TensorPointer read_scaled_bytes(const PackedModule& module, std::string_view scales,
                                                     const std::vector<size_t>& block,
                                                     std::string_view codes = "weight") {
  const TensorPointer weight = module.take_matrix(codes, {ScalarType::f8_e4m3, ScalarType::i8});
  const size_t rows = weight->info().rows(), depth = weight->info().columns();
  RowPackedTensor::Parts parts{module.bytes_of(weight), {}};
  take_scales(module, scales, rows, depth, block, parts);
  parts.signed_codes = weight->info().type == ScalarType::i8;
  PackedLayout layout{.bits = 8, .codebook = parts.signed_codes ? Codebook::linear : Codebook::e4m3};
  if (parts.signed_codes && module.has("weight_zero_point")) {
    parts.zeros = module.take("weight_zero_point", {ScalarType::i8}, parts.scales->info().shape);
    layout.shift = PackedLayout::Shift::zero_points;
  }
  layout = module.layout_for(layout, parts.scales->info().type, parts.group, depth);
  return make_tensor<RowPackedTensor>(module.info(rows, depth), layout, std::move(parts));
}

/// compressed-tensors' `pack-quantized`. The shapes tell its bits and groups, whichever scheme the config gives it.
[[gnu::cold]] inline TensorPointer read_pack_quantized(const PackedModule& module, const std::vector<size_t>& block) {
  const TensorPointer words = module.take_matrix("weight_packed", {ScalarType::i32});
  const std::vector<float> shape =
      read_all<float>(*module.take("weight_shape", {ScalarType::i64, ScalarType::i32}, {2}));
  const size_t rows = words->info().rows(),
               depth = shape[1] > 0 && shape[1] < 0x1p24F ? static_cast<size_t>(shape[1]) : 1;
  const size_t bits = divide_up(depth, 8) == words->info().columns() ? 4 : 8;
  if (shape[0] != static_cast<float>(rows) || divide_up(depth * bits, 32) != words->info().columns()) {
    module.misshapen("weight_packed", words->info(),
                     concat("that of ", shape[0], " x ", shape[1], " codes of 4 or 8 bits"));
  }
  RowPackedTensor::Parts parts{module.bytes_of(words), {}};
  take_scales(module, "weight_scale", rows, depth, block, parts);
  const TensorInfo& scales = parts.scales->info();
  PackedLayout layout{.bits = bits};
  if (module.has("weight_zero_point")) {
    layout.shift = PackedLayout::Shift::zero_points;
    parts.zeros = module.take("weight_zero_point", {ScalarType::i32, ScalarType::i8});
    const bool in_words = parts.zeros->info().type == ScalarType::i32;
    const std::vector<size_t> packed{divide_up(scales.rows() * bits, 32), scales.columns()};
    parts.zeros = module.take("weight_zero_point", {parts.zeros->info().type}, in_words ? packed : scales.shape);
  }
  layout = module.layout_for(layout, scales.type, parts.group, depth);
  std::vector<std::uint32_t> order = module.order_by_group("weight_g_idx", parts.group, depth);
  return make_tensor<RowPackedTensor>(module.info(rows, depth), layout, std::move(parts), std::move(order));
}

/// `settings` may have an entry for the module.
[[gnu::cold]] inline TensorPointer read_mlx(const PackedModule& module, const Config& settings) {
  const Config own = settings.is_object(module.name()) ? settings.child(module.name()) : settings;
  require_choice(own, "mode", {"affine"});
  const size_t bits = own.count("bits", settings.count("bits", 4));
  const size_t group = own.count("group_size", settings.count("group_size", 64));
  const TensorPointer scales = module.take_matrix("scales", scale_types);
  const TensorInfo& info = scales->info();
  const size_t depth = info.columns() * group;
  const PackedLayout layout =
      module.layout_for({.bits = bits, .shift = PackedLayout::Shift::offsets}, info.type, group, depth);
  const TensorPointer words = module.take("weight", {ScalarType::u32}, {info.rows(), divide_up(depth * bits, 32)});
  return make_tensor<RowPackedTensor>(
      module.info(info.rows(), depth), layout,
      RowPackedTensor::Parts{.codes = module.bytes_of(words),
                             .scales = scales,
                             .group = group,
                             .offsets = module.take("biases", {info.type}, info.shape)});
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

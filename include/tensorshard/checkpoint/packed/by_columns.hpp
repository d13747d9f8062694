// The formats whose matrices are stored as [inputs, outputs]: GPTQ and AWQ.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/module.hpp"
#include "tensorshard/checkpoint/packed/quantization.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class ColumnPackedTensor final : public PackedTensor {
 public:
  struct Parts {
    TensorPointer codes;   ///< Words, each with several inputs of one output (GPTQ), or eight outputs (AWQ).
    TensorPointer scales;  ///< [groups, outputs]
    TensorPointer zeros;   ///< [groups, words of several outputs]
    size_t group = 0;
    bool awq = false;
    std::uint32_t zeros_raise = 0;  ///< Added to a whole word, since a zero of 0 has borrowed from its neighbour.
  };

  ColumnPackedTensor(const TensorInfo& info, const PackedLayout& layout, Parts parts, std::vector<std::uint32_t> order)
      : PackedTensor(info, layout, std::move(order)), parts_(std::move(parts)), in_word_(32 / layout.bits) {}

  [[nodiscard]] Packing packing() const override {
    Packing packing = PackedTensor::packing();
    packing.scattered = true;
    return packing;
  }

  void read_encoded(Block block, std::byte* out) const override {
    const Range columns = order().empty() ? block.columns : Range{0, info().columns()};
    const Range groups{columns.first / parts_.group, divide_up(columns.last, parts_.group)};
    const Range row_words = words_of(block.rows);
    const Block stored = parts_.awq ? Block{columns, row_words} : Block{words_of(columns), block.rows};
    const std::vector<std::uint32_t> words = read_block<std::uint32_t>(*parts_.codes, stored);
    const std::vector<std::uint32_t> zeros = read_block<std::uint32_t>(*parts_.zeros, {groups, row_words});
    const std::vector<float> scales = read_block<float>(*parts_.scales, {groups, block.rows});

    std::vector<std::uint32_t> line(round_up(stored.rows.size(), 8));  // One column of `words`.
    std::vector<std::uint8_t> codes(round_up(columns.size(), 8));
    for (const size_t row : indices(block.rows)) {
      const size_t word = row / in_word_ - row_words.first, shift = place_of(row) * layout().bits;
      if (!parts_.awq || row == block.rows.first || row % in_word_ == 0) {
        const std::uint32_t* from = &words[parts_.awq ? word : row - block.rows.first];
        for (size_t index = 0; index < stored.rows.size(); ++index) line[index] = from[index * stored.columns.size()];
      }
      if (parts_.awq) {
        take_nibbles(line.data(), shift, codes.size(), codes.data());
      } else {
        unpack_stream(reinterpret_cast<const std::byte*>(line.data()), layout().bits, codes.size(), codes.data());
      }
      out = write_row(block.columns, out, [&](Range own, Cell& cell) {
        copy_codes(codes, columns.first, own, cell);
        for (size_t group = 0; group * layout().group < own.size(); ++group) {
          const size_t index = (own.first + group * layout().group) / parts_.group - groups.first;
          cell.scales[group] = scales[index * block.rows.size() + row - block.rows.first];
          cell.shift_steps[group] = zero_point((zeros[index * row_words.size() + word] + parts_.zeros_raise) >> shift);
        }
      });
    }
  }

 private:
  [[nodiscard]] Range words_of(Range codes) const { return {codes.first / in_word_, divide_up(codes.last, in_word_)}; }

  /// Of an output in its word. AWQ has the even ones first.
  [[nodiscard]] size_t place_of(size_t row) const { return parts_.awq ? row % 2 * 4 + row % 8 / 2 : row % in_word_; }

  static void take_nibbles(const std::uint32_t* __restrict words, size_t shift, size_t count,
                           std::uint8_t* __restrict codes) {
    for (size_t first = 0; first < count; first += 8) {
      for (size_t j = 0; j < 8; ++j) codes[first + j] = static_cast<std::uint8_t>(words[first + j] >> shift & 15U);
    }
  }

  Parts parts_;
  size_t in_word_;
};

/// GPTQModel may give a module other bits and groups than the config's, so the shapes tell them where they can.
[[gnu::cold]] inline TensorPointer read_gptq_or_awq(const PackedModule& module, const Quantization& quantization) {
  ColumnPackedTensor::Parts parts{module.take_matrix("qweight", {ScalarType::i32}),
                                  module.take_matrix("scales", scale_types),
                                  module.take_matrix("qzeros", {ScalarType::i32})};
  parts.awq = quantization.method == Quantization::Method::awq;
  const size_t rows = parts.scales->info().columns(), groups = parts.scales->info().rows();
  const size_t bits = parts.zeros->info().columns() * 32 / rows;
  if (bits != 4 && (parts.awq || (bits != 2 && bits != 8))) {
    module.misshapen("qzeros", parts.zeros->info(), concat("that of ", rows, " codes of 2, 4 or 8 bits in a row"));
  }
  const size_t words = divide_up(rows * bits, 32), lines = parts.codes->info().rows();
  const size_t depth = parts.awq ? lines : lines * 32 / bits;
  parts.zeros = module.take("qzeros", {ScalarType::i32}, {groups, words});
  parts.codes = module.take("qweight", {ScalarType::i32}, {lines, parts.awq ? words : rows});

  const auto stated = quantization.settings.get<std::int64_t>("group_size", -1);
  parts.group = stated > 0 ? static_cast<size_t>(stated) : depth;
  if (divide_up(depth, parts.group) != groups) {
    if (!quantization.settings.has("dynamic") || depth % groups != 0) {
      module.misshapen("scales", parts.scales->info(), shape_text({divide_up(depth, parts.group), rows}));
    }
    parts.group = depth / groups;
  }
  if (!parts.awq && is_first_gptq_format(quantization.settings)) parts.zeros_raise = ~0U / ((1U << bits) - 1);
  if (quantization.settings.get("desc_act", false) && groups > 1 && !module.has("g_idx")) {
    module.refuse("desc_act is set, but it has no g_idx");
  }
  const PackedLayout layout = module.layout_for({.bits = bits, .shift = PackedLayout::Shift::zero_points},
                                                parts.scales->info().type, parts.group, depth);
  std::vector<std::uint32_t> order = module.order_by_group("g_idx", parts.group, depth);
  return make_tensor<ColumnPackedTensor>(module.info(rows, depth), layout, std::move(parts), std::move(order));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

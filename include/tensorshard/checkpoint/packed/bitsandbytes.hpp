// bitsandbytes' NF4. Its blocks run through the flattened matrix, and may cross from one row into the next.
#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/packed/module.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Nf4Tensor final : public PackedTensor {
 public:
  struct Parts {
    TensorPointer codes{};   ///< [rows, depth / 2], the high nibble first.
    TensorPointer scales{};  ///< One for each block: floats, or bytes that are quantised in their turn.
    size_t block = 0;
    std::vector<float> nested_values{};
    TensorPointer nested_scales{};
    size_t nested_block = 1;
    float nested_offset = 0;
  };

  Nf4Tensor(const TensorInfo& info, const PackedLayout& layout, Parts parts)
      : PackedTensor(info, layout), parts_(std::move(parts)) {}

  void read_encoded(Block block, std::byte* out) const override {
    const size_t depth = info().columns();
    const Range blocks{block.rows.first * depth / parts_.block, divide_up(block.rows.last * depth, parts_.block)};
    const std::vector<float> scales = read_scales(blocks);
    const auto bytes =
        read_block<std::uint8_t>(*parts_.codes, {block.rows, {block.columns.first / 2, block.columns.last / 2}});
    const std::uint8_t* next = bytes.data();
    for (const size_t row : indices(block.rows)) {
      out = write_row(block.columns, out, [&](Range own, Cell& cell) {
        for (size_t column = 0; column < own.size(); column += 2, ++next) {
          cell.codes[column] = *next >> 4U;
          cell.codes[column + 1] = *next & 15U;
        }
        for (size_t group = 0; group * layout().group < own.size(); ++group) {
          cell.scales[group] = scales[(row * depth + own.first + group * layout().group) / parts_.block - blocks.first];
        }
      });
    }
  }

 private:
  [[nodiscard]] std::vector<float> read_scales(Range blocks) const {
    std::vector<float> scales = read_block<float>(*parts_.scales, {blocks, {0, 1}});
    if (!parts_.nested_scales) return scales;
    const Range outer{blocks.first / parts_.nested_block, divide_up(blocks.last, parts_.nested_block)};
    const std::vector<float> nested = read_block<float>(*parts_.nested_scales, {outer, {0, 1}});
    for (const size_t block : indices(blocks)) {
      float& scale = scales[block - blocks.first];
      // Rounded before the sum, as in PyTorch, even where the compiler would fuse the two.
      const volatile float product =
          parts_.nested_values[static_cast<size_t>(scale)] * nested[block / parts_.nested_block - outer.first];
      scale = product + parts_.nested_offset;
    }
    return scales;
  }

  Parts parts_;
};

inline constexpr std::string_view nf4_state = "weight.quant_state.bitsandbytes__nf4";

[[gnu::cold]] inline TensorPointer read_nf4(const PackedModule& module) {
  using enum ScalarType;
  const TensorPointer text = module.take(nf4_state, {u8});
  const std::string source = concat(text->info().file, ": tensor ", module.name(), ".", nf4_state);
  require_at_most(text->info().bytes(), max_document_bytes, source, "bytes");
  const std::vector<char> letters = read_all<char>(*text);
  const Config state = Config::parse({letters.data(), letters.size()}, source);

  const auto shape = state.get<std::vector<size_t>>("shape");
  const TensorPointer codes = module.take("weight", {u8, bf16, f16, f32});  // For FSDP, the bytes may pass for floats.
  const size_t count = 2 * codes->info().bytes();
  if (shape.size() != 2 || shape[0] == 0 || count == 0 || count % shape[0] != 0 || count / shape[0] != shape[1])
    state.refuse("shape", concat("the weight has ", count, " codes"));

  Nf4Tensor::Parts parts{.block = state.count("blocksize")};
  // Groups that start with every row. No row is a single one, so the depth is given as unbounded.
  const PackedLayout layout =
      module.layout_for({4, Codebook::nf4}, f32, std::gcd(parts.block, shape[1]), /*depth=*/~size_t{0});
  parts.codes = module.view(codes, u8, {shape[0], shape[1] / 2});
  if (!std::ranges::equal(read_all<float>(*module.take("weight.quant_map", {f32}, {16})), nf4_values))
    module.refuse("its quant_map is not that of NF4");
  const size_t blocks = divide_up(count, parts.block);
  const bool nested = state.has("nested_blocksize");
  parts.scales = module.take("weight.absmax", {nested ? u8 : f32}, {blocks});
  if (nested) {
    parts.nested_block = state.count("nested_blocksize");
    parts.nested_offset = state.get<float>("nested_offset");
    parts.nested_values = read_all<float>(*module.take("weight.nested_quant_map", {f32}, {256}));
    parts.nested_scales = module.take("weight.nested_absmax", {f32}, {divide_up(blocks, parts.nested_block)});
  }
  return make_tensor<Nf4Tensor>(module.info(shape[0], shape[1]), layout, std::move(parts));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

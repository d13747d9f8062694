// gpt-oss's experts: 4-bit floats in blocks of 32, each with a power of two for its scale.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/by_rows.hpp"
#include "tensorshard/checkpoint/stacks.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr PackedLayout mxfp4_layout{.bits = 4, .codebook = Codebook::e2m1, .scales = PackedLayout::Scales::bf16};

/// 2 ^ (e - 128), which is half of MXFP4's scale since the codebook's values are doubled.
inline float mxfp4_scale(std::uint32_t exponent) {
  return std::bit_cast<float>(exponent < 2 ? 0x0020'0000U << exponent : (exponent - 1) << 23U);
}

class Mxfp4Scales final : public ComputedTensor {
 public:
  explicit Mxfp4Scales(TensorPointer exponents) : ComputedTensor(exponents->info()), exponents_(std::move(exponents)) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    const std::vector<std::uint8_t> exponents = read_block<std::uint8_t>(*exponents_, slice);
    if (std::ranges::count(exponents, 255) > 0) fail<FileError>(info().file, " is damaged: an MXFP4 scale is a NaN");
    for (size_t row = 0; row < out.rows; ++row) {
      for (size_t column = 0; column < out.columns; ++column)
        out[row][column] = mxfp4_scale(exponents[row * out.columns + column]);
    }
  }

  TensorPointer exponents_;
};

/// `stack`_blocks is [experts, out, in / 32, 16]. The result is [experts, in, out], as in a plain checkpoint.
[[gnu::cold]] inline TensorPointer read_mxfp4(const PackedModule& module, std::string_view stack) {
  const std::string part = concat(stack, "_blocks");
  const TensorPointer blocks = module.take(part, {ScalarType::u8});
  const std::vector<size_t>& shape = blocks->info().shape;
  if (shape.size() != 4 || shape[3] != 16 || blocks->info().elements() == 0)
    module.misshapen(part, blocks->info(), "[experts, outputs, blocks, 16]");
  const TensorPointer scales = module.take(concat(stack, "_scales"), {ScalarType::u8}, {shape[0], shape[1], shape[2]});

  TensorList experts;
  for (size_t expert = 0; expert < shape[0]; ++expert) {
    RowPackedTensor::Parts parts{.codes = member_of(blocks, expert),
                                 .scales = make_tensor<Mxfp4Scales>(member_of(scales, expert)),
                                 .group = mxfp4_layout.group};
    experts.push_back(make_tensor<Transposed>(make_tensor<RowPackedTensor>(
        module.info(shape[1], shape[2] * mxfp4_layout.group), mxfp4_layout, std::move(parts))));
  }
  return make_tensor<Stack>(module.name(), std::move(experts));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

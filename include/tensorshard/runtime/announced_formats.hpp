// The formats that a config announces, to plan for weights that have not been downloaded.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "tensorshard/checkpoint/packed/mxfp4.hpp"
#include "tensorshard/checkpoint/packed/quantization.hpp"
#include "tensorshard/graph/parameters.hpp"
#include "tensorshard/kernels/packed/kernel.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Only these leave no choice of layout to the tensors.
inline bool announces_formats(const Quantization& quantization) {
  return quantization.method == Quantization::Method::fp8 || quantization.method == Quantization::Method::mxfp4;
}

/// As such models are published: FP8 for all but the vocabulary, and MXFP4 for the routed experts.
[[gnu::cold]] inline void assume_formats(ParameterTable& table, const Quantization& quantization,
                                         const Kernels& stored) {
  const bool fp8 = quantization.method == Quantization::Method::fp8;
  PackedLayout layout = mxfp4_layout;
  if (fp8) {
    const auto block = quantization.settings.get<std::vector<size_t>>("weight_block_size", {});
    layout = {.bits = 8,
              .codebook = Codebook::e4m3,
              .group = std::gcd(block.empty() ? 0 : block.back(), cell_columns),
              .scales = PackedLayout::Scales::f32};
    if (!layout.is_valid()) quantization.settings.refuse("weight_block_size", "such blocks are not read");
  }
  const MatmulKernel& kernel = *table.own_formats.emplace_back(
      std::make_shared<const PackedKernel>(stored.packed_tiles(layout), layout, std::vector<std::uint32_t>()));
  for (MatrixSpec& matrix : table.matrices) {
    if (fp8 ? !matrix.vocabulary : matrix.use == MatrixUse::routed) matrix.format = &kernel;
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

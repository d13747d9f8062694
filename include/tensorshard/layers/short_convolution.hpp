// LFM2's mixer: a causal convolution between two gates.
#pragma once

#include <numeric>
#include <vector>

#include "tensorshard/layers/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Its channels do not see each other, so it is split in runs of up to a panel, which count as its heads.
struct ShortConvolution {
  ConvolutionSpec convolution{};  ///< With a bias, the projections have one too.

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    GraphBuilder& builder = builder_of(ops);
    const size_t width = layer.hidden, run = std::gcd(width, panel_rows);
    const Split channels = Split::heads(width / run, run);
    const auto third = [&](size_t index) { return FusedPart{channels, strided_rows(index * width, width)}; };
    const std::vector<Value> parts =
        ops.fused_linear(x, {"conv.in_proj"}, {third(0), third(1), third(2)}, convolution.bias);
    const Value gated = ops.multiply(parts[0], parts[2]);
    const op::Scan scan{.kind = op::Scan::Kind::convolution,
                        .convolution = declare_convolution(builder, "conv.conv", convolution, {&gated, 1}, {})};
    return ops.linear(ops.multiply(builder.apply(scan, gated), parts[1]), "conv.out_proj", Split::features(width),
                      {.bias = convolution.bias});
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

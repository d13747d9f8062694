// Mamba-2: a state-space layer with one rate of decay for each head. Its C, B and x act as queries, keys and values.
#pragma once

#include <string>
#include <vector>

#include "tensorshard/layers/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// It is split by heads. A rank has B and C of each group that its heads are in.
struct Mamba2 {
  std::string prefix;  ///< Of its tensors, within the layer.
  size_t heads = 0, head_size = 0;
  size_t groups = 0, state_size = 0;
  ConvolutionSpec convolution{};
  bool bias = false;  ///< Of both projections.
  StepLimits limits{};

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    const Split inner = Split::heads(heads, head_size), shared = Split::heads(groups, state_size, heads / groups);
    std::vector<FusedPart> parts;
    for (size_t top = 0; const Split& split : {inner, inner, shared, shared, Split::heads(heads, 1)}) {
      parts.push_back({split, strided_rows(top, split.width)});
      top += split.width;
    }
    const std::vector<Value> projected = ops.fused_linear(x, {prefix + "in_proj"}, parts, bias);
    const Value gate = projected[0], values = projected[1], keys = projected[2], queries = projected[3];
    const Value read =
        scan_matrix_state(builder_of(ops), op::Scan::Kind::mamba, prefix, {queries, keys, values, projected[4]},
                          convolution, {inner.width + shared.width, inner.width, 0}, limits);
    const Value gated = ops.multiply(read, ops.activate(gate, Activation::silu));
    return ops.linear(normalize(ops, gated, layer.norm.epsilon), prefix + "out_proj", Split::features(layer.hidden),
                      {.bias = bias});
  }

 private:
  /// Over each group, but with a gain for every feature.
  [[gnu::cold]] Value normalize(Ops& ops, Value x, float epsilon) const {
    if (groups == 1) return ops.normalize(x, prefix + "norm", {.epsilon = epsilon});
    const Value normed = ops.normalize(x, {}, {.epsilon = epsilon, .gain = false}, x.width() / groups);
    return ops.multiply(normed, ops.parameter(prefix + "norm.weight", Split::whole(x.width())));
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

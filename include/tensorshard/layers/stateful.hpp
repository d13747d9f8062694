// What the mixers with a state share: a causal convolution of each channel, and a matrix for each head.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/layers/attention.hpp"
#include "tensorshard/layers/layer_spec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct ConvolutionSpec {
  size_t taps = 0;
  bool bias = false;
  Activation activation = Activation::identity;
};

/// One module, `name`, has the channels of all `inputs`, which are split by heads. Theirs start at `first_channels`.
[[gnu::cold]] inline op::Convolution declare_convolution(GraphBuilder& builder, std::string_view name,
                                                         const ConvolutionSpec& spec, std::span<const Value> inputs,
                                                         op::Convolution::Channels first_channels) {
  builder.require(!builder.encodes && spec.taps > 0 && spec.taps <= most_taps,
                  "a causal convolution needs a decoder, and 1 to 16 taps");
  op::Convolution convolution{.taps = spec.taps,
                              .activation = spec.activation,
                              .inputs = inputs.size(),
                              .first_channels = first_channels,
                              .first_cache = builder.graph.cache_entries.size()};
  size_t channels = 0;
  for (const Value& input : inputs) {
    declare_state(builder, input.split, (spec.taps - 1) * input.split.head_size);
    channels += input.width();
  }
  convolution.weight = builder.parameter(name, ".weight", {channels, 1, spec.taps});
  if (spec.bias) convolution.bias = builder.parameter(name, ".bias", {channels});
  return convolution;
}

/// `inputs` are as `op::Scan` lists them for `kind`. The first three must be outputs of a projection that nothing else
/// reads, since they are convolved in place. The tensors are those of the module `prefix`.
[[gnu::cold]] inline Value scan_matrix_state(GraphBuilder& builder, op::Scan::Kind kind, const std::string& prefix,
                                             std::vector<Value> inputs, const ConvolutionSpec& convolution,
                                             op::Convolution::Channels first_channels, StepLimits limits = {}) {
  const Split values = inputs[2].split;
  const std::vector<size_t> each_head{head_count(values)};
  const op::Scan scan{
      .kind = kind,
      .cache = declare_state(builder, values, state_floats(inputs[1].split.head_size, values.head_size)),
      .convolution =
          declare_convolution(builder, prefix + "conv1d", convolution, std::span(inputs).first(3), first_channels),
      .log_rate = builder.parameter(prefix, "A_log", each_head),
      .step_bias = builder.parameter(prefix, "dt_bias", each_head),
      .skip = kind == op::Scan::Kind::mamba ? builder.parameter(prefix, "D", each_head) : no_parameter,
      .limits = limits};
  return builder.add(scan, std::move(inputs), values);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

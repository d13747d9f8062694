// The operations that layers are written in. docs/adding-a-layer.md is the guide.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/graph/builder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

namespace detail {

/// So many floats for each head, in every snapshot.
inline CacheId declare_state(GraphBuilder& builder, Split heads, size_t floats) {
  return builder.cache({.recurrent = true}, {CacheEntry::Contents::state, heads, floats});
}

}  // namespace detail

struct NormSpec {
  float epsilon = 1e-5F;
  bool centred = false;  ///< LayerNorm rather than RMSNorm.
  bool gain = true;
  bool bias = false;
  float gain_offset = 0;  ///< Added to the stored gain.
};

struct LinearOptions {
  bool bias = false;
  Activation activation = Activation::identity;
  std::vector<size_t> shape{};  ///< Of the stored weight, if it has more axes than [outputs, inputs].
};

/// Nothing is computed here. Each call records an operation and the tensors that it needs, once, when the model loads.
/// Inference and training then run the record, and add whatever communication the splits call for.
///
/// Names are those of modules within the layer, without ".weight" or ".bias".
class Ops {
 public:
  explicit Ops(detail::GraphBuilder& builder) : builder_(builder) {}

  /// A rank holds only the rows of the matrix that yield its part of `outputs`.
  [[gnu::cold, gnu::noinline]] Value linear(Value x, std::string_view name, Split outputs,
                                            const LinearOptions& options = {}) {
    builder_.module(name, outputs.width, x.width(), options.bias, options.shape);
    return builder_.project(x, builder_.projection(x.split, outputs, options.activation));
  }

  /// For outputs whose rows are stored together, in modules of equal size. Every row must be in exactly one part.
  [[gnu::cold, gnu::noinline]] std::vector<Value> fused_linear(Value x, std::initializer_list<std::string_view> names,
                                                               const std::vector<FusedPart>& parts, bool bias = false) {
    size_t total = 0;
    for (const FusedPart& part : parts) total += part.split.width;
    bool sound = total > 0 && names.size() > 0 && total % names.size() == 0;
    std::vector<bool> taken(total);
    for (const FusedPart& part : parts) {
      size_t count = 0;
      for (const Range rows : part.rows) {
        for (size_t row = rows.first; sound && row < rows.last; ++row, ++count) {
          sound = row < total && !taken[row];
          if (sound) taken[row] = true;
        }
        sound = sound && rows.first <= rows.last;
      }
      builder_.require(sound && count == part.split.width, "the parts of a fused projection must have each row once");
    }
    builder_.require(sound, "a fused projection needs a module and a part");
    for (const std::string_view name : names) builder_.module(name, total / names.size(), x.width(), bias);
    builder_.project(x, builder_.projection(x.split, parts));
    return builder_.graph.nodes.back().outputs;
  }

  /// The tensor of exactly this name, which is a vector, as the row of every token.
  [[gnu::cold]] Value parameter(std::string_view name, Split split) {
    return builder_.add(detail::op::Vector{builder_.parameter(name, "", {split.width})}, {}, split);
  }

  /// Over all features, or over each run of `group`. The runs then share a gain of that length.
  [[gnu::cold, gnu::noinline]] Value normalize(Value x, std::string_view name, const NormSpec& norm, size_t group = 0) {
    if (group == 0) group = x.width();
    builder_.require(group > 0 && x.width() % group == 0, "a norm's groups do not divide its input");
    detail::op::Normalize operation{detail::no_parameter, detail::no_parameter, group, norm.epsilon, norm.centred};
    if (norm.gain) {
      operation.gain = builder_.parameter(name, ".weight", {group});
      builder_.graph.table.parameters.back().offset = norm.gain_offset;
    }
    if (norm.bias) operation.bias = builder_.parameter(name, ".bias", {group});
    return builder_.add(operation, {x}, detail::by_heads(x.split) ? x.split : Split::whole(x.width()));
  }

  /// a + factor * b
  [[gnu::cold]] Value add(Value a, Value b, float factor = 1) { return combine(detail::op::Add{factor}, a, b); }

  /// Feature by feature, or by the one feature that `b` has.
  [[gnu::cold]] Value multiply(Value a, Value b) {
    if (b.width() == 1 && a.width() > 1) return builder_.add(detail::op::Multiply{}, {a, b}, a.split);
    return combine(detail::op::Multiply{}, a, b);
  }

  Value scale(Value x, float factor) { return factor == 1 ? x : map(x, {Function::scale, factor}); }
  Value activate(Value x, Activation activation) { return map(x, {Function::activation, 0, activation}); }
  Value sigmoid(Value x) { return activate(x, Activation::sigmoid); }

  /// Each feature becomes its values at the last `taps` tokens, oldest first, and zero before the start. A `linear`
  /// on the result is a causal convolution.
  [[gnu::cold]] Value recent(Value x, size_t taps) {
    builder_.require(taps > 0 && !builder_.encodes, "recent() needs a tap, and a decoder");
    const detail::CacheId cache = builder_.cache(
        {.lookback = taps - 1}, {detail::CacheEntry::Contents::rows, Split::whole(x.width()), x.width()});
    return builder_.add(detail::op::Recent{taps, cache}, {x}, Split::whole(taps * x.width()));
  }

  /// Calls `step` for each token in order, and each head of `outputs`, with that head's `state_floats` of state.
  /// An input is whole, or split by as many heads. There is no derivative, so a model with a scan cannot train.
  [[gnu::cold]] Value scan(std::vector<Value> inputs, Split outputs, size_t state_floats, Recurrence step) {
    using namespace detail;
    builder_.require(by_heads(outputs) && outputs.group == 1 && outputs.width > 0,
                     "a scan's output must be split by heads");
    builder_.require(step && state_floats > 0 && inputs.size() <= op::Scan::max_inputs,
                     "a scan takes a function, a state and up to 8 inputs");
    builder_.require(!builder_.encodes, "a scan needs a decoder");
    for (const Value& input : inputs) {
      const Split& split = input.split;
      builder_.require(is_whole(split) || (by_heads(split) && split.width > 0 &&
                                           head_count(split) * split.group == head_count(outputs)),
                       "a scan's inputs must be whole, or split by as many heads as its output");
    }
    const op::Scan operation{.recurrence = builder_.graph.recurrences.size(),
                             .cache = declare_state(builder_, outputs, state_floats)};
    builder_.graph.recurrences.push_back(std::move(step));
    return builder_.add(operation, std::move(inputs), outputs);
  }

 private:
  using Function = detail::op::Map::Function;

  friend detail::GraphBuilder& builder_of(Ops& ops) { return ops.builder_; }

  [[gnu::cold, gnu::noinline]] Value map(Value x, detail::op::Map function) { return builder_.apply(function, x); }

  [[gnu::cold, gnu::noinline]] Value combine(detail::op::Operation operation, Value a, Value b) {
    builder_.require(a.width() == b.width(), "two values of different widths are combined");
    return builder_.add(operation, {a, b}, a.split == b.split ? a.split : Split::whole(a.width()));
  }

  detail::GraphBuilder& builder_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

// YOSO's attention: a key weighs the chance that a random hash gives it the query's code.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensorshard/layers/plain_attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct CollisionAttention {
  size_t code_bits;

  [[gnu::cold]] Value operator()(Ops& ops, Value x, const LayerSpec& layer) const {
    // An RMS norm leaves each head as long as the root of its size.
    const auto size = static_cast<float>(layer.head_size);
    const auto stretch = [&](Value heads) {
      return ops.normalize(heads, {}, {.epsilon = 1e-26F, .gain = false}, layer.head_size);
    };
    const Projected own = project_qkv(ops, x, layer);
    const Value mixed = builder_of(ops).relate(
        "attention by collisions", {stretch(own.queries), stretch(own.keys), own.values}, own.queries.split,
        [size, bits = static_cast<float>(code_bits)](const TextHead& text) {
          const KeysAndValues all{text.inputs[1], text.inputs[2]};
          PlainAttention attention(text);
          for (size_t query = 0; query < text.output.rows; ++query) {
            for (float& score : attention.products(query, {&all, 1}))
              score = std::pow(1 - std::acos(std::clamp(score / size, -1.0F, 1.0F)) / std::numbers::pi_v<float>, bits);
            attention.mix(query, {&all, 1});
          }
        });
    return project_output(ops, ops.scale(stretch(mixed), 1 / std::sqrt(size)), layer);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

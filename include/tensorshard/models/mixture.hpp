// The keys in which DeepSeek describes its experts, and the families that followed it.
#pragma once

#include <string>
#include <vector>

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What a family's config class assumes for keys that are missing.
struct GroupedDefaults {
  size_t experts = 0;
  size_t chosen = 0;
  size_t width = 0;
  size_t shared = 1;  ///< The shared expert is as wide as so many others.
  size_t groups = 1;
  size_t kept_groups = 1;
  float scale = 1;
  size_t dense_layers = 0;  ///< The first so many.
};

/// DeepSeek V3's routing: sigmoid scores, a bias on the choice, groups, and a shared expert with no gate.
[[gnu::cold]] inline Mixture read_grouped_mixture(const Config& config, size_t layers,
                                                  const GroupedDefaults& defaults) {
  if (config.count("moe_layer_freq", 1) != 1) config.refuse("moe_layer_freq", "only the first layers may be dense");
  Mixture mixture{
      .experts =
          config.count(config.first_of({"n_routed_experts", "num_local_experts", "num_experts"}), defaults.experts),
      .chosen = config.count("num_experts_per_tok", defaults.chosen),
      .width = config.count("moe_intermediate_size", defaults.width),
      .renormalize = config.get("norm_topk_prob", true),
      .scoring = Scoring::sigmoid,
      .groups = {config.count("n_group", defaults.groups), config.count("topk_group", defaults.kept_groups), true},
      .scale = config.get("routed_scaling_factor", defaults.scale),
      .choice_bias = true,
      .shared_gate = false};
  const auto shared = config.get("n_shared_experts", defaults.shared);
  if (shared > mixture.experts + defaults.shared)
    config.refuse("n_shared_experts", "they are more than the routed ones");
  mixture.shared_width = shared * mixture.width;
  const auto dense = config.get("first_k_dense_replace", defaults.dense_layers);
  for (size_t layer = 0; layer < std::min(dense, layers); ++layer) mixture.dense_layers.push_back(layer);
  return mixture;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// Bounds on the sizes in a config, so that a damaged one gives an error before anything is allocated for it.
#pragma once

#include <algorithm>
#include <string_view>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/dimensions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr size_t max_layers = 1024;

/// Each bound is several times what any published model has. Within them, no count of bytes overflows.
inline void check_limits(const Config& config, const Dimensions& model) {
  const auto limit = [&](size_t value, size_t most, std::string_view what) {
    if (value > most) fail<Unsupported>(config.name(), " asks for ", value, " ", what, ", but the most is ", most);
  };
  constexpr size_t widest = size_t{1} << 20U;
  limit(model.vocabulary, size_t{1} << 24U, "tokens in its vocabulary");
  limit(model.layers, max_layers, "layers");
  limit(model.encoder_layers, max_layers, "encoder layers");
  limit(model.heads, 1024, "attention heads");
  limit(model.hidden, widest, "hidden features");
  limit(model.head_size > 0 || model.heads == 0 ? model.head_size : model.hidden / model.heads, max_head_size,
        "features in a head");
  limit(model.embedding_width, widest, "features in an embedding");
  limit(model.intermediate, widest, "features in an MLP");
  limit(model.mixture.width, widest, "features in an expert");
  limit(model.mixture.shared_width, widest, "features in a shared expert");
  limit(model.mixture.latent_width, widest, "features around the experts");
  limit(model.mixture.groups.count, max_expert_groups, "groups of experts");
  limit(model.encoder_parts.head.kind == HeadKind::masked_word ? 0 : model.encoder_parts.head.labels, widest, "labels");
  limit(model.latent.query_rank, widest, "features before the queries");
  limit(model.layer_embedding_width, widest / std::max<size_t>(model.layers, 1), "features in a layer's embedding");
  limit(model.mixture.experts, 4096, "experts in a layer");
  limit(model.mixture.experts * model.layers, size_t{1} << 17U, "experts in all");
  limit(model.mixture.dense_layers.size(), 2 * max_layers, "layers without experts");
  limit(model.scores.bucket_distance, size_t{1} << 16U, "relative positions");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

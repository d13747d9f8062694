// A family and a config together, as plain data. The loader and the layers work from this alone, so a family costs a
// program no code beyond its `accepts` and `read`.
#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/dimensions.hpp"
#include "tensorshard/layers/limits.hpp"
#include "tensorshard/layers/tags.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct Topology {
  NormKind norm;
  PositionKind position;
  size_t position_offset;
  QkvKind qkv;
  QkvLayout qkv_layout;
  MlpKind mlp;
  Activation default_activation;
  BlockKind block;
  bool tied;
  bool transposed;
};

/// A family policy with its type erased.
struct Family {
  std::string_view name;
  Topology topology;
  const TensorNames* names;
  const TensorNames* encoder_names;
  bool (*accepts)(const Config&);
  Dimensions (*read)(const Config&);
};

template <class F>
concept FamilyPolicy = std::derived_from<F, DecoderDefaults> && requires(const Config& config) {
  { F::name } -> std::convertible_to<std::string_view>;
  { F::accepts(config) } -> std::same_as<bool>;
  { F::read(config) } -> std::same_as<Dimensions>;
};

template <class F>
concept HasTopology = requires {
  F::Norm::norm, F::Position::position, F::Qkv::qkv, F::FeedForward::mlp, F::Block::block, F::Head::tied;
};

template <class F>
void list_families(std::vector<Family>& list, const F* /*policy*/) {
  static_assert(FamilyPolicy<F>,
                "a family derives from tensorshard::DecoderDefaults and has a static name, bool accepts(const Config&) "
                "and Dimensions read(const Config&)");
  static_assert(!FamilyPolicy<F> || HasTopology<F>,
                "a family's Norm, Position, Qkv, FeedForward, Block and Head must each be a tag of that kind, from "
                "tensorshard/layers/tags.hpp");
  if constexpr (FamilyPolicy<F> && HasTopology<F>) {
    const Topology topology{F::Norm::norm,  F::Position::position, F::Position::offset,        F::Qkv::qkv,
                            F::Qkv::layout, F::FeedForward::mlp,   F::FeedForward::activation, F::Block::block,
                            F::Head::tied,  F::transposed};
    list.push_back({F::name, topology, &F::names, &F::encoder_names, &F::accepts, &F::read});
  }
}

template <class... Each>
void list_families(std::vector<Family>& list, const AnyOf<Each...>* /*policies*/) {
  (list_families(list, static_cast<const Each*>(nullptr)), ...);
}

/// `F` is a family or an `AnyOf`.
template <class F>
std::vector<Family> families_of() {
  std::vector<Family> list;
  list_families(list, static_cast<const F*>(nullptr));
  return list;
}

/// Dimensions with every default filled in, and checked against each other.
struct Architecture : Dimensions, Topology {
  Architecture(const Family& family, const Config& config)
      : Dimensions(family.read(config)),
        Topology(family.topology),
        name(family.name),
        names(*family.names),
        encoder_names(*family.encoder_names) {
    const auto require = [&](bool holds, const auto&... problem) {
      if (!holds) fail<FileError>(config.name(), " is inconsistent: ", problem...);
    };
    require(vocabulary > 0 && hidden > 0 && layers > 0 && heads > 0, "a size is zero");
    check_limits(config, *this);
    require(head_size > 0 || hidden % heads == 0, heads, " attention heads do not divide the hidden size ", hidden);
    if (kv_heads == 0) kv_heads = heads;
    if (head_size == 0) head_size = hidden / heads;
    if (embedding_width == 0) embedding_width = hidden;
    if (windows.empty()) windows.resize(layers);
    tied = config.get("tie_word_embeddings", tied);

    require(heads % kv_heads == 0, kv_heads, " key-value heads do not divide the ", heads, " attention heads");
    require(windows.size() == layers, "it has ", windows.size(), " layer types for ", layers, " layers");
    require(2 * rope.frequencies.size() <= head_size, "it rotates more features than a head's ", head_size);
    require(position != PositionKind::learned || positions > 0, "it does not say how many positions were learned");
    require(position != PositionKind::buckets || (scores.buckets >= 4 && scores.bucket_distance > scores.buckets / 2),
            scores.buckets, " position buckets do not fit a distance of ", scores.bucket_distance);
    require(mixture.experts == 0 || (mixture.chosen > 0 && mixture.chosen <= mixture.experts), "it routes a token to ",
            mixture.chosen, " of ", mixture.experts, " experts");
    require(qkv_layout != QkvLayout::quarters || (heads % 4 == 0 && kv_heads == heads), "its ", heads,
            " attention heads do not fall into four sections");
    require(qkv != QkvKind::filtered || kv_heads == heads, "filtered attention needs a key-value head for each head");
    require(!parallel() || (mixture.experts == 0 && encoder_layers == 0),
            "parallel blocks can have neither experts nor an encoder");
    require(norm_epsilon >= 0, "the norms' epsilon is negative");
  }

  [[nodiscard]] size_t group() const { return heads / kv_heads; }
  [[nodiscard]] Activation mlp_activation() const { return activation.value_or(default_activation); }
  [[nodiscard]] bool rotary() const {
    return position == PositionKind::rotary || position == PositionKind::rotary_adjacent;
  }
  [[nodiscard]] bool parallel() const { return block == BlockKind::parallel || block == BlockKind::parallel_one_norm; }
  [[nodiscard]] bool has_experts(size_t layer) const {
    return mixture.experts > 0 && std::ranges::count(mixture.dense_layers, layer) == 0;
  }

  /// The most positions that a sequence may have, or 0 for no limit.
  [[nodiscard]] size_t position_limit() const {
    if (position == PositionKind::learned) return positions;
    return rope.long_frequencies.empty() ? rope.base_length : 0;
  }

  std::string_view name;
  TensorNames names;
  TensorNames encoder_names;
};

inline Architecture recognize(const std::vector<Family>& families, const Config& config) {
  if (config.has("quantization_config")) {
    config.refuse("quantization_config", "use the unquantised checkpoint, with the dtype int8 or int4");
  }
  if (!config.get("is_causal", true)) config.refuse("is_causal", "a decoder sees only earlier tokens");
  if (!config.child("per_layer_config").keys().empty()) config.refuse("per_layer_config", "all layers must be alike");
  std::string known;
  for (const Family& family : families) {
    if (family.accepts(config)) return {family, config};
    known += concat(known.empty() ? "" : ", ", family.name);
  }
  fail<Unsupported>(config.name(), " describes a model of type \"", config.get<std::string>("model_type", ""),
                    "\", which is not among this program's families: ", known);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

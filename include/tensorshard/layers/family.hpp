// A family policy with its type erased, so that a family costs a program no code beyond its own functions.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/tags.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct Family {
  using Mix = Value (*)(Ops&, Value, const LayerSpec&);

  std::string_view name;
  std::string_view multimodal_type;
  Topology topology;
  const TensorNames* names;
  const TensorNames* encoder_names;
  bool (*accepts)(const Config&);
  Dimensions (*read)(const Config&);
  void (*describe_layer)(const Config&, const Dimensions&, LayerSpec&);
  Mix mix;  ///< Null for attention.
  bool reads_layer_configs;
  void (*describe_encoder_layer)(const Config&, const Dimensions&, LayerSpec&);
  bool multimodal_tied;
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

template <class M>
concept MixerPolicy = requires(Family::Mix mix) { mix = &M::mix; };

/// A `Qkv` tag may bring a mixer of its own.
template <class F>
constexpr Family::Mix mixer_of() {
  using Mixer = std::conditional_t<std::same_as<typename F::Mixer, SelfAttention>, typename F::Qkv, typename F::Mixer>;
  if constexpr (MixerPolicy<Mixer>) return &Mixer::mix;
  return nullptr;
}

template <class F>
void list_families(std::vector<Family>& list, const F* /*policy*/) {
  static_assert(FamilyPolicy<F>,
                "a family derives from tensorshard::DecoderDefaults and has a static name, bool accepts(const Config&) "
                "and Dimensions read(const Config&)");
  static_assert(!FamilyPolicy<F> || HasTopology<F>,
                "a family's Norm, Position, Qkv, FeedForward, Block and Head must each be a tag of that kind, from "
                "tensorshard/layers/tags.hpp");
  if constexpr (FamilyPolicy<F> && HasTopology<F>) {
    static_assert(MixerPolicy<typename F::Mixer>,
                  "a family's Mixer needs a static Value mix(Ops&, Value, const LayerSpec&)");
    const Topology topology{F::Norm::norm,  F::Position::position, F::Position::offset,        F::Qkv::qkv,
                            F::Qkv::layout, F::FeedForward::mlp,   F::FeedForward::activation, F::Block::block,
                            F::Head::tied,  F::transposed};
    list.push_back({F::name, F::multimodal_type, topology, &F::names, &F::encoder_names, &F::accepts, &F::read,
                    &F::describe_layer, mixer_of<F>(), F::reads_layer_configs, &F::describe_encoder_layer,
                    F::multimodal_tied});
  }
}

template <class... Each>
void list_families([[maybe_unused]] std::vector<Family>& list, const AnyOf<Each...>* /*policies*/) {
  (list_families(list, static_cast<const Each*>(nullptr)), ...);
}

/// `F` is a family or an `AnyOf`.
template <class F>
std::vector<Family> families_of() {
  std::vector<Family> list;
  list_families(list, static_cast<const F*>(nullptr));
  return list;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

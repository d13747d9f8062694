// The words in which a family describes its topology.
#pragma once

#include <string_view>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/layers/attention.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

namespace detail {

template <NormKind Kind>
struct NormTag {
  static constexpr NormKind norm = Kind;
};

template <PositionKind Kind, size_t Offset = 0>
struct PositionTag {
  static constexpr PositionKind position = Kind;
  static constexpr size_t offset = Offset;
};

template <QkvKind Kind, QkvLayout Layout = QkvLayout::blocks>
struct QkvTag {
  static constexpr QkvKind qkv = Kind;
  static constexpr QkvLayout layout = Layout;
};

template <MlpKind Kind, Activation Function>
struct MlpTag {
  static constexpr MlpKind mlp = Kind;
  static constexpr Activation activation = Function;
};

template <BlockKind Kind>
struct BlockTag {
  static constexpr BlockKind block = Kind;
};

template <Activation Function>
struct ActivationTag {
  static constexpr Activation function = Function;
};

}  // namespace detail

// Norm.
struct RmsNorm : detail::NormTag<detail::NormKind::rms> {};
/// Scales by one plus its weights.
struct OffsetRmsNorm : detail::NormTag<detail::NormKind::offset_rms> {};
struct LayerNorm : detail::NormTag<detail::NormKind::layer> {};

// Position.
/// Rotates the pairs (i, i + r/2) of the first r features of a head.
struct Rotary : detail::PositionTag<detail::PositionKind::rotary> {};
/// Rotates the pairs (2i, 2i + 1).
struct AdjacentRotary : detail::PositionTag<detail::PositionKind::rotary_adjacent> {};
/// Adds row `position + Offset` of a table to the embedding.
template <size_t Offset = 0>
struct LearnedPositions : detail::PositionTag<detail::PositionKind::learned, Offset> {};
struct Alibi : detail::PositionTag<detail::PositionKind::alibi> {};
/// ALiBi that is computed in bfloat16 and scaled along with the scores.
struct ScaledAlibi : detail::PositionTag<detail::PositionKind::alibi_bf16> {};
/// A learned bias for each head and logarithmic bucket of distances.
struct BucketedBias : detail::PositionTag<detail::PositionKind::buckets> {};
/// Adds the sines and then the cosines of the position to the embedding.
struct Sinusoidal : detail::PositionTag<detail::PositionKind::sinusoids> {};
/// The same as fairseq has it: from position 2 on, and with a last frequency of exactly 1 / 10,000.
struct FairseqSinusoidal : detail::PositionTag<detail::PositionKind::fairseq_sinusoids, 2> {};
/// The mixer knows of positions in a way of its own.
struct NoPositions : detail::PositionTag<detail::PositionKind::none> {};

// Qkv.
struct SeparateQkv : detail::QkvTag<detail::QkvKind::separate> {};
template <QkvLayout Layout>
struct FusedQkv : detail::QkvTag<detail::QkvKind::fused, Layout> {};

// FeedForward. Where `Dimensions::mixture` has experts, each is a gated MLP with this activation.
struct Relu : detail::ActivationTag<Activation::relu> {};
struct ReluSquared : detail::ActivationTag<Activation::relu_squared> {};
struct Silu : detail::ActivationTag<Activation::silu> {};
struct GeluTanh : detail::ActivationTag<Activation::gelu_tanh> {};
struct GeluErf : detail::ActivationTag<Activation::gelu_erf> {};
/// down(f(up x))
template <class Function>
struct Mlp : detail::MlpTag<detail::MlpKind::plain, Function::function> {};
/// down(f(gate x) * up x)
template <class Function>
struct GatedMlp : detail::MlpTag<detail::MlpKind::gated, Function::function> {};
/// The same, with gate and up stored as one matrix, the gate first.
template <class Function>
struct FusedGatedMlp : detail::MlpTag<detail::MlpKind::fused_gated, Function::function> {};

// Block.
/// x += attention(norm x), then x += mlp(norm x)
struct PreNorm : detail::BlockTag<detail::BlockKind::pre_norm> {};
/// x = norm(x + attention x), then x = norm(x + mlp x)
struct PostNorm : detail::BlockTag<detail::BlockKind::post_norm> {};
/// x += norm(attention(norm x)), then x += norm(mlp(norm x))
struct SandwichNorm : detail::BlockTag<detail::BlockKind::sandwich_norm> {};
/// x += norm(attention x), then x += norm(mlp x)
struct OutputNorm : detail::BlockTag<detail::BlockKind::output_norm> {};
/// x += attention(norm x) + mlp(another norm x)
struct Parallel : detail::BlockTag<detail::BlockKind::parallel> {};
/// x += attention(norm x) + mlp(the same norm x)
struct ParallelOneNorm : detail::BlockTag<detail::BlockKind::parallel_one_norm> {};

// Head: what holds when the config has no "tie_word_embeddings".
struct TiedHead {
  static constexpr bool tied = true;
};
struct UntiedHead {
  static constexpr bool tied = false;
};

/// The commonest topology. A family derives from it, and declares what differs.
struct DecoderDefaults {
  using Norm = RmsNorm;
  using Position = Rotary;
  using Mixer = SelfAttention;
  using Qkv = SeparateQkv;
  using FeedForward = GatedMlp<Silu>;
  using Block = PreNorm;
  using Head = UntiedHead;
  static constexpr bool transposed = false;  ///< The layers' matrices are stored as [in, out].
  static constexpr TensorNames names{};
  static constexpr TensorNames encoder_names{};  ///< Used if `Dimensions::encoder_layers` is not 0.
  /// The type of the multimodal models whose "text_config" this family may accept.
  static constexpr std::string_view multimodal_type{};
  static constexpr bool multimodal_tied = true;       ///< Whether such a model's head is tied, if its config is silent.
  static constexpr bool reads_layer_configs = false;  ///< Otherwise a "per_layer_config" is refused.

  /// May change what one layer of the decoder is.
  static void describe_layer(const Config& /*config*/, const Dimensions& /*model*/, LayerSpec& /*layer*/) {}
  /// The same for an encoder that stands before a decoder.
  static void describe_encoder_layer(const Config& /*config*/, const Dimensions& /*model*/, LayerSpec& /*layer*/) {}
};

/// Families, or lists of them, of which the first that accepts a config is taken.
template <class... Families>
struct AnyOf {};

}}  // namespace tensorshard::TENSORSHARD_TARGET

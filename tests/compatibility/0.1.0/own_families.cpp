// This comes first in its unit, so that the families see nothing but models/family.hpp.
#include "own_families.hpp"

namespace release_0_1_0 {

template <class... Tags>
constexpr bool are_complete = (requires { sizeof(Tags); } && ...);

static_assert(are_complete<ts::RmsNorm, ts::LayerNorm, ts::Rotary, ts::AdjacentRotary, ts::LearnedPositions<>,
                           ts::Alibi, ts::ScaledAlibi, ts::BucketedBias, ts::SeparateQkv,
                           ts::FusedQkv<ts::QkvLayout::blocks>, ts::FilteredQk, ts::GatedMlp<ts::Silu>,
                           ts::FusedGatedMlp<ts::Relu>, ts::Mlp<ts::GeluTanh>, ts::Mlp<ts::GeluErf>, ts::PreNorm,
                           ts::PostNorm, ts::Parallel, ts::ParallelOneNorm, ts::UntiedHead, ts::TiedHead>);

using Defaults = ts::DecoderDefaults;
static_assert(std::is_same_v<Defaults::Norm, ts::RmsNorm> && std::is_same_v<Defaults::Position, ts::Rotary>);
static_assert(std::is_same_v<Defaults::Qkv, ts::SeparateQkv> && std::is_same_v<Defaults::Block, ts::PreNorm>);
static_assert(std::is_same_v<Defaults::FeedForward, ts::GatedMlp<ts::Silu>>);
static_assert(std::is_same_v<Defaults::Head, ts::UntiedHead> && !Defaults::transposed);
static_assert(std::is_same_v<ts::LearnedPositions<>, ts::LearnedPositions<0>>);

}  // namespace release_0_1_0

// Must not compile. Each statement gives exactly one error, which contains the comment above it.
#include "tensorshard/models/llama.hpp"
#include "tensorshard/runtime/model.hpp"

namespace ts = tensorshard;
using ts::models::Llama;

struct Nothing {};
struct MixedUp : Llama {
  using Norm = ts::Rotary;
};

struct Unmixed : Llama {
  using Mixer = Nothing;
};

void misuse(Nothing& world) {
  // error: a family derives from tensorshard::DecoderDefaults and has a static name
  ts::load<ts::f32, Nothing>("");
  // error: a family's Norm, Position, Qkv, FeedForward, Block and Head must each be a tag of that kind
  ts::load<ts::f32, MixedUp>("");
  // error: a family's Mixer needs a static Value mix(Ops&, Value, const LayerSpec&)
  ts::load<ts::f32, Unmixed>("");
  // error: name the families to choose from, or models::All
  ts::load<ts::f32>("");
  // error: the dtype must be tensorshard::f32, bf16, f16, int8, int4 or stored
  ts::load<Llama, Llama>("");
  // error: the cache's dtype must be tensorshard::int8
  ts::cache_dtype<ts::int4>();
  // error: a collective needs rank(), size(), all_reduce(span<float>)
  const ts::Model<Llama, ts::f32, Nothing> wrong_collective{"", world};
  // error: the SIMD policy must be tensorshard::simd::Highway or tensorshard::simd::Xsimd
  const ts::Model<Llama, ts::f32, ts::comm::Single, Nothing> wrong_simd{""};
}

#include "kernels/builds.hpp"
#include "kernels/plain_vectors.hpp"
#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"

namespace kernels_test {
namespace {

namespace ts = tensorshard;

/// Integer tiles are unrolled in full, and all their shapes would take minutes to compile. They share one template.
template <class Dtype>
struct SmallTiles : Dtype {
  template <class Format>
  struct Small : Format {
    static constexpr std::size_t tile_tokens = 2;
  };
  template <class S>
  using Weights = Small<typename Dtype::template Weights<S>>;
  template <class S>
  using Vocabulary = Small<typename Dtype::template Vocabulary<S>>;
};

}  // namespace

std::vector<Build> plain_builds() {
  using ts::detail::ByteProducts;
  using ts::detail::kernels_of;
  using Skylake = PlainSimd<ByteProducts::pairs, false>;
  using SapphireRapids = PlainSimd<ByteProducts::quads, true>;
  using Arm = PlainSimd<ByteProducts::signed_quads, false>;
  return {{"plain Arm", kernels_of<SmallTiles<ts::int8>, Arm>(), false},
          {"plain Skylake", kernels_of<ts::f16, Skylake>(), false},
          {"plain Skylake", kernels_of<SmallTiles<ts::int8>, Skylake>(), false},
          {"plain Skylake", kernels_of<SmallTiles<ts::int4>, Skylake>(), false},
          {"plain Sapphire Rapids", kernels_of<ts::bf16, SapphireRapids>(), true},
          {"plain Sapphire Rapids", kernels_of<SmallTiles<ts::int8>, SapphireRapids>(), true},
          {"plain Sapphire Rapids", kernels_of<SmallTiles<ts::int4>, SapphireRapids>(), true}};
}

std::vector<CacheBuild> plain_int8_caches() {
  using enum ts::detail::ByteProducts;
  return {{"plain Arm", *ts::cache_dtype<ts::int8, PlainSimd<signed_quads, false>>().kernel},
          {"plain Skylake", *ts::cache_dtype<ts::int8, PlainSimd<pairs, false>>().kernel},
          {"plain Sapphire Rapids", *ts::cache_dtype<ts::int8, PlainSimd<quads, true>>().kernel},
          {"a CPU without byte products", *ts::cache_dtype<ts::int8, PlainSimd<emulated, false>>().kernel}};
}

}  // namespace kernels_test

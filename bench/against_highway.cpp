// The same kernels on xsimd and on Highway. Usage: against_highway CONFIG, for a model with random weights.
#include "tensorshard/simd/xsimd.hpp"

#include "compiled/engine.hpp"
#include "tensorshard/kernels/dtypes.hpp"
#include "turns.hpp"

#ifdef TENSORSHARD_USE_XSIMD
#error "this compares xsimd with the build's own policy, so configure with TENSORSHARD_SIMD=highway"
#endif

template <class Dtype>
void compare_policies(const char* config) {
  namespace ts = tensorshard;
  const ts::Options options{.ranks = 2, .random_weights = true};
  ts::Engine xsimd = compiled::open_engine(config, ts::detail::kernels_of<Dtype, ts::simd::Xsimd>(), options);
  ts::Engine highway = compiled::open_engine(config, Dtype::name, options);
  turns::compare(ts::detail::concat(Dtype::name, ", xsimd over Highway").c_str(), xsimd, highway);
}

int main(int argument_count, char** arguments) try {
  if (argument_count != 2) throw std::runtime_error("usage: against_highway CONFIG");
  compare_policies<tensorshard::bf16>(arguments[1]);
  compare_policies<tensorshard::int8>(arguments[1]);
  compare_policies<tensorshard::int4>(arguments[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

// The sets of kernels under test.
#pragma once

#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace kernels_test {

struct Build {
  const char* cpu;
  const tensorshard::detail::Kernels& kernels;
  bool bf16_products;
};

/// Those that differ between AVX-512 CPUs, and on Arm, on the plain adapter.
std::vector<Build> plain_builds();

struct CacheBuild {
  const char* cpu;
  const tensorshard::detail::AttentionKernel& kernel;
};

/// The int8 cache on the plain adapter, for each way of multiplying bytes.
std::vector<CacheBuild> plain_int8_caches();

}  // namespace kernels_test

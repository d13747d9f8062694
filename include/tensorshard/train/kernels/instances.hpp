// The training kernels that a SIMD policy instantiates.
#pragma once

#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/train/kernels/derivatives.hpp"
#include "tensorshard/train/kernels/gemm.hpp"
#include "tensorshard/train/kernels/updates.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

template <class Simd>
const Kernels& kernels_of() {
  static_assert(SimdPolicy<Simd>, "the SIMD policy must be one of tensorshard::simd");
  using S = typename Simd::Vectors;
  static constexpr Kernels kernels{kernel_instance<Gemm<S>>, kernel_instance<RowOperations<S>>,
                                   kernel_instance<Derivatives<S>>, kernel_instance<Updates<S>>};
  return kernels;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

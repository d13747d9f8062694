// The training kernels that a SIMD policy instantiates.
#pragma once

#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/train/kernels/derivatives.hpp"
#include "tensorshard/train/kernels/products.hpp"
#include "tensorshard/train/kernels/rounding.hpp"
#include "tensorshard/train/kernels/updates.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

template <class S>
constexpr const ProductKernel* bf16_products_of() {
  if constexpr (S::bf16_products) return &kernel_instance<Products<S, BFloat16>>;
  return nullptr;
}

template <class S>
inline constexpr Kernels kernel_set{kernel_instance<Products<S, float>>,
                                    bf16_products_of<S>(),
                                    kernel_instance<Rounding<S>>,
                                    kernel_instance<RowOperations<S>>,
                                    kernel_instance<Derivatives<S>>,
                                    kernel_instance<Updates<S>>,
                                    target_name};

/// Those of the instruction set that `tensorshard::compiled` has chosen.
const Kernels& dispatched_kernels();

template <class Simd>
const Kernels& kernels_of() {
  static_assert(SimdPolicy<Simd>, "the SIMD policy must be one of tensorshard::simd");
  if constexpr (std::same_as<Simd, Dispatched>) {
    return dispatched_kernels();
  } else {
    return kernel_set<typename Simd::Vectors>;
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

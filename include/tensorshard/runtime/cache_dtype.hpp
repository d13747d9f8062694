// Giving the key-value cache another dtype than the model's. Only a program that asks for one compiles its kernel.
#pragma once

#include <concepts>

#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/kernels/int8_cache.hpp"
#include "tensorshard/runtime/options.hpp"
#include "tensorshard/simd/default.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// That of the instruction set that `tensorshard::compiled` has chosen.
const AttentionKernel& dispatched_int8_attention();

}  // namespace detail

/// For `Options::cache_dtype`.
template <class Dtype, class Simd = simd::Default>
CacheDtype cache_dtype() {
  static_assert(std::same_as<Dtype, int8>, "the cache's dtype must be tensorshard::int8, or else left to the model's");
  if constexpr (std::same_as<Simd, detail::Dispatched>) {
    return {int8::name, &detail::dispatched_int8_attention()};
  } else {
    using S = typename Simd::Vectors;
    return {int8::name, &detail::kernel_instance<detail::Attention<S, detail::Int8Cache<S>>>};
  }
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

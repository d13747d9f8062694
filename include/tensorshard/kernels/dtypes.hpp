// The dtype policies, and the kernels that a dtype and a SIMD policy instantiate.
#pragma once

#include <array>
#include <concepts>
#include <string_view>
#include <type_traits>

#include "tensorshard/kernels/attention.hpp"
#include "tensorshard/kernels/float_cache.hpp"
#include "tensorshard/kernels/float_format.hpp"
#include "tensorshard/kernels/integer_format.hpp"
#include "tensorshard/kernels/matmul.hpp"
#include "tensorshard/kernels/recurrences.hpp"
#include "tensorshard/kernels/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

template <class S, class... Formats>
inline constexpr std::array<const MatmulKernel*, sizeof...(Formats)> kernels_for{
    &kernel_instance<Matmul<S, Formats>>...};

struct DtypeBase {
  template <class S>
  static constexpr auto encodings = kernels_for<S>;
  template <class S>
  static constexpr std::nullptr_t packed_tiles{};
};

template <class Element>
struct FloatDtype : DtypeBase {
  template <class S>
  using Weights = FloatFormat<S, Element>;
  template <class S>
  using Vocabulary = Weights<S>;
  template <class S>
  using Cache = FloatCache<S, Element>;
};

template <unsigned Bits, unsigned VocabularyBits>
struct IntegerDtype : DtypeBase {
  template <class S>
  using Weights = IntegerFormat<S, Bits>;
  template <class S>
  using Vocabulary = IntegerFormat<S, VocabularyBits>;
  /// Float16 is the more precise, and as fast unless the CPU multiplies bfloat16.
  template <class S>
  using Cache = FloatCache<S, std::conditional_t<S::bf16_products, BFloat16, Float16>>;
};

}  // namespace detail

struct f32 : detail::FloatDtype<float> {
  static constexpr std::string_view name = "f32";
};

struct bf16 : detail::FloatDtype<BFloat16> {
  static constexpr std::string_view name = "bf16";
};

struct f16 : detail::FloatDtype<Float16> {
  static constexpr std::string_view name = "f16";
};

struct int8 : detail::IntegerDtype<8, 8> {
  static constexpr std::string_view name = "int8";
};

/// The embedding and the head, whose errors reach the logits undamped, get six bits. So do a few sensitive matrices.
struct int4 : detail::IntegerDtype<4, 6> {
  static constexpr std::string_view name = "int4";
  template <class S>
  static constexpr auto encodings = detail::kernels_for<S, Weights<S>, Vocabulary<S>, int8::Weights<S>>;
};

namespace detail {

template <class T>
concept SimdPolicy = std::same_as<T, Dispatched> || requires { T::Vectors::lanes; };

template <class T>
concept DtypePolicy = std::derived_from<T, DtypeBase>;

template <class Dtype, class S, class Weights = typename Dtype::template Weights<S>>
inline constexpr Kernels kernel_set{.dtype = Dtype::name,
                                    .linear = kernel_instance<Matmul<S, Weights>>,
                                    .vocabulary = kernel_instance<Matmul<S, typename Dtype::template Vocabulary<S>>>,
                                    .attention = kernel_instance<Attention<S, typename Dtype::template Cache<S>>>,
                                    .rows = kernel_instance<RowOperations<S>>,
                                    .native = Weights::native,
                                    .faster = Weights::group_columns == 1 && S::bf16_products ? bf16::name
                                              : S::byte_products != ByteProducts::emulated    ? int8::name
                                                                                              : f32::name,
                                    .instruction_set = target_name,
                                    .encodings = Dtype::template encodings<S>,
                                    .packed_tiles = Dtype::template packed_tiles<S>,
                                    .recurrences = &kernel_instance<Recurrences<S>>};

/// Those of the instruction set that `tensorshard::compiled` has chosen. Throws `InvalidArgument` for an unknown name.
const Kernels& dispatched_kernels(std::string_view dtype);

/// A wrong policy stops here, with one error.
template <class Dtype, class Simd>
const Kernels& kernels_of() {
  static_assert(DtypePolicy<Dtype>, "the dtype must be tensorshard::f32, bf16, f16, int8, int4 or stored");
  static_assert(SimdPolicy<Simd>, "the SIMD policy must be tensorshard::simd::Highway or tensorshard::simd::Xsimd");
  if constexpr (DtypePolicy<Dtype> && std::same_as<Simd, Dispatched>) {
    return dispatched_kernels(Dtype::name);
  } else if constexpr (DtypePolicy<Dtype> && SimdPolicy<Simd>) {
    return kernel_set<Dtype, typename Simd::Vectors>;
  }
  __builtin_unreachable();
}

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET

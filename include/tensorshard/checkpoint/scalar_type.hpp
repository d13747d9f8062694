// The element types of stored tensors: their sizes, their names, and widening them to float32.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"
#include "tensorshard/core/scalar.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

enum class ScalarType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8_e4m3,
  f8_e5m2,
  i64,
  i32,
  i16,
  i8,
  u64,
  u32,
  u16,
  u8,
  boolean,
  unreadable,  ///< Any other, such as a complex one. A tensor may have it as long as it is not read.
};

/// The upper half of a binary16.
struct Float8E5M2 {
  std::uint8_t bits;
  explicit operator float() const {
    return static_cast<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(bits << 8U)));
  }
};

/// Converts `count` elements, which need no alignment.
template <class Stored>
void widen_as(const std::byte* __restrict in, size_t count, float* __restrict out) {
  const auto element = [](const std::byte* at) {
    Stored value;
    std::memcpy(&value, at, sizeof value);
    return static_cast<float>(value);
  };
  constexpr size_t block = 32;  // At -O2, g++ vectorises only loops of a known length.
  for (; count >= block; count -= block, in += block * sizeof(Stored), out += block) {
    for (size_t i = 0; i < block; ++i) out[i] = element(in + i * sizeof(Stored));
  }
  for (size_t i = 0; i < count; ++i) out[i] = element(in + i * sizeof(Stored));
}

/// Not a lambda, which would be constexpr and take g++ seconds to evaluate.
inline std::vector<float> every_float16() {
  std::vector<float> values(size_t{1} << 16U);
  std::uint16_t bits = 0;
  for (float& value : values) value = static_cast<float>(std::bit_cast<Float16>(bits++));
  return values;
}

/// g++ does not vectorise the choice between normal and subnormal numbers, and a table doubles the speed.
inline void widen_float16(const std::byte* in, size_t count, float* out) {
  static const std::vector<float> table = every_float16();
  const float* values = table.data();
#pragma GCC unroll 8
  for (size_t i = 0; i < count; ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, in + i * sizeof bits, sizeof bits);
    out[i] = values[bits];
  }
}

struct ScalarTraits {
  ScalarType type;
  size_t bytes;
  void (*widen)(const std::byte* in, size_t count, float* out);
  std::string_view safetensors_name;
  std::string_view torch_name;
  std::string_view torch_storage;  ///< Empty for types younger than typed storages.
};

inline constexpr std::array<ScalarTraits, 16> scalar_types{{
    {ScalarType::f64, 8, widen_as<double>, "F64", "float64", "DoubleStorage"},
    {ScalarType::f32, 4, widen_as<float>, "F32", "float32", "FloatStorage"},
    {ScalarType::f16, 2, widen_float16, "F16", "float16", "HalfStorage"},
    {ScalarType::bf16, 2, widen_as<BFloat16>, "BF16", "bfloat16", "BFloat16Storage"},
    {ScalarType::f8_e4m3, 1, widen_as<Float8E4M3>, "F8_E4M3", "float8_e4m3fn", ""},
    {ScalarType::f8_e5m2, 1, widen_as<Float8E5M2>, "F8_E5M2", "float8_e5m2", ""},
    {ScalarType::i64, 8, widen_as<std::int64_t>, "I64", "int64", "LongStorage"},
    {ScalarType::i32, 4, widen_as<std::int32_t>, "I32", "int32", "IntStorage"},
    {ScalarType::i16, 2, widen_as<std::int16_t>, "I16", "int16", "ShortStorage"},
    {ScalarType::i8, 1, widen_as<std::int8_t>, "I8", "int8", "CharStorage"},
    {ScalarType::u64, 8, widen_as<std::uint64_t>, "U64", "uint64", ""},
    {ScalarType::u32, 4, widen_as<std::uint32_t>, "U32", "uint32", ""},
    {ScalarType::u16, 2, widen_as<std::uint16_t>, "U16", "uint16", ""},
    {ScalarType::u8, 1, widen_as<std::uint8_t>, "U8", "uint8", "ByteStorage"},
    {ScalarType::boolean, 1, widen_as<std::uint8_t>, "BOOL", "bool", "BoolStorage"},
    {ScalarType::unreadable, 1, nullptr, "", "", ""},
}};

constexpr const ScalarTraits& traits_of(ScalarType type) { return scalar_types[static_cast<size_t>(type)]; }

/// Rounds to one of the three types in which models compute.
inline void narrow_to(ScalarType type, std::span<const float> values, std::byte* out) {
  const auto store = [&]<class Stored>(Stored stored) {
    for (const float value : values) {
      stored = static_cast<Stored>(value);
      std::memcpy(std::exchange(out, out + sizeof stored), &stored, sizeof stored);
    }
  };
  if (type == ScalarType::f32) return store(0.0F);
  if (type == ScalarType::f16) return store(Float16{});
  if (type == ScalarType::bf16) return store(BFloat16{});
  fail<Unsupported>("float32 values cannot be stored as ", traits_of(type).torch_name);
}

/// The type that is called `name` under one of the three namings, or null.
inline const ScalarTraits* find_scalar_type(std::string_view ScalarTraits::* naming, std::string_view name) {
  for (const ScalarTraits& traits : scalar_types) {
    if (!name.empty() && traits.*naming == name) return &traits;
  }
  return nullptr;
}

/// Not the 8-bit floats, which are codes with scales.
constexpr bool is_plain_float(ScalarType type) {
  return type == ScalarType::f64 || type == ScalarType::f32 || type == ScalarType::f16 || type == ScalarType::bf16;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

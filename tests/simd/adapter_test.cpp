// Each operation of each adapter against the same in scalar C++.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/draws.hpp"
#include "tensorshard/kernels/vector_math.hpp"
#include "tensorshard/simd/highway.hpp"
#include "tensorshard/simd/xsimd.hpp"

namespace simd_test {

namespace ts = tensorshard;
namespace td = tensorshard::detail;
using std::size_t;

template <class S, class Element, class Vector>
std::array<Element, S::lanes> lanes_of(Vector vector) {
  std::array<Element, S::lanes> lanes;
  S::store(lanes.data(), vector);
  return lanes;
}

template <class Element, size_t Count, class Lane>
std::array<Element, Count> tabulated(const Lane& lane) {
  std::array<Element, Count> lanes;
  for (size_t i = 0; i < Count; ++i) lanes[i] = static_cast<Element>(lane(i));
  return lanes;
}

#define ADAPTERS ts::simd::Highway::Vectors, ts::simd::Xsimd::Vectors
// `scalar` is an expression in the lane `i`.
#define CHECK_LANES(Element, vector, scalar) \
  CHECK(lanes_of<S, Element>(vector) == tabulated<Element, S::lanes>([&]([[maybe_unused]] size_t i) { return scalar; }))

TEST_CASE_TEMPLATE("float lanes", S, ADAPTERS) {
  support::Draws draws(1);
  for (int round = 0; round < 20; ++round) {
    const auto draw = [&](size_t) { return draws.uniform(-9, 9); };
    const auto a = tabulated<float, S::lanes>(draw), b = tabulated<float, S::lanes>(draw);
    const auto x = S::load(a.data()), y = S::load(b.data());
    CHECK_LANES(float, S::iota(), i);
    CHECK_LANES(float, S::add(x, y), a[i] + b[i]);
    CHECK_LANES(float, S::sub(x, y), a[i] - b[i]);
    CHECK_LANES(float, S::mul(x, y), a[i] * b[i]);
    CHECK_LANES(float, S::div(x, y), a[i] / b[i]);
    CHECK_LANES(float, S::min(x, y), std::min(a[i], b[i]));
    CHECK_LANES(float, S::max(x, y), std::max(a[i], b[i]));
    CHECK_LANES(float, S::sqrt(S::abs(x)), std::sqrt(std::abs(a[i])));
    CHECK_LANES(float, S::if_less(x, y, S::set(1), S::set(2)), a[i] < b[i] ? 1 : 2);
    CHECK(S::maximum(x) == std::ranges::max(a));
    CHECK(std::abs(S::sum(x) - std::accumulate(a.begin(), a.end(), 0.0)) < 1e-4);
    td::unroll<std::countr_zero(S::lanes)>([&](auto stage) {
      constexpr size_t distance = size_t{1} << stage;
      CHECK_LANES(float, S::template swap_lanes<distance>(x), a[i ^ distance]);
    });
  }
}

TEST_CASE_TEMPLATE("only fma fuses, whatever the compiler may contract", S, ADAPTERS) {
  volatile float opaque = 1 + 0x1p-12F;  // Its square is 1 + 2^-11 + 2^-24, whose last term is lost in rounding.
  const auto x = S::set(opaque), rounded_square = S::set(-1 - 0x1p-11F);
  CHECK_LANES(float, S::add(S::mul(x, x), rounded_square), 0);
  CHECK_LANES(float, S::fma(x, x, rounded_square), S::fuses ? 0x1p-24F : 0);
  CHECK_LANES(float, S::accumulate(rounded_square, x, x), S::fuses ? 0x1p-24F : 0);
}

TEST_CASE_TEMPLATE("a bound lets NaN through", S, ADAPTERS) {
  volatile float not_a_number = std::numeric_limits<float>::quiet_NaN();
  CHECK(std::isnan(lanes_of<S, float>(td::clamp<S>(S::set(not_a_number), -1, 1))[0]));
}

TEST_CASE_TEMPLATE("float16 lanes convert as the scalar type does", S, ADAPTERS) {
  support::Draws draws(2);
  for (int exponent = -26; exponent < 18; ++exponent) {
    const auto a = tabulated<float, S::lanes>([&](size_t) { return std::ldexp(draws.uniform(-2, 2), exponent); });
    const auto halves = lanes_of<S, ts::Float16>(S::load(a.data()));
    CHECK_LANES(float, S::load(halves.data()), static_cast<float>(ts::Float16(a[i])));
  }
}

TEST_CASE_TEMPLATE("integer lanes", S, ADAPTERS) {
  using Int = std::int32_t;
  support::Draws draws(3);
  for (int round = 0; round < 20; ++round) {
    const auto a = tabulated<Int, S::lanes>([&](size_t) { return draws.count(0, 60'000) - 30'000; });
    const auto b = tabulated<Int, S::lanes>([&](size_t) { return draws.count(0, 65'535); });
    const auto x = S::load(a.data()), y = S::load(b.data());
    CHECK_LANES(Int, S::add(x, y), a[i] + b[i]);
    CHECK_LANES(Int, S::mul(x, y), a[i] * b[i]);
    CHECK_LANES(Int, S::bit_and(x, y), a[i] & b[i]);
    CHECK_LANES(Int, S::bit_or(x, y), a[i] | b[i]);
    CHECK_LANES(Int, S::bit_xor(x, y), a[i] ^ b[i]);
    CHECK_LANES(Int, S::template shift_left<16>(y), b[i] << 16);
    CHECK_LANES(Int, S::template shift_right<0>(x), a[i]);
    CHECK_LANES(Int, S::template shift_right<4>(x), static_cast<std::uint32_t>(a[i]) >> 4U);
    CHECK_LANES(Int, S::bits(S::convert(x)), std::bit_cast<Int>(static_cast<float>(a[i])));
    CHECK_LANES(Int, S::load(lanes_of<S, std::uint16_t>(y).data()), b[i]);
  }
}

TEST_CASE_TEMPLATE("byte products sum the four bytes of a lane", S, ADAPTERS) {
  using Int = std::int32_t;
  using Bytes = std::array<std::int8_t, 4>;
  support::Draws draws(4);
  // Codes below 128 mean the same to every instruction, and cannot saturate a pair.
  const auto codes = tabulated<Int, S::lanes>([&](size_t) { return draws.count(0, 0xFFFF'FFFF) & 0x7F7F'7F7FU; });
  const auto bytes = tabulated<Int, S::lanes>([&](size_t) { return draws.count(0, 0xFFFF'FFFF); });
  [[maybe_unused]] const auto dot = [&](size_t i) {
    const auto left = std::bit_cast<Bytes>(codes[i]), right = std::bit_cast<Bytes>(bytes[i]);
    return std::inner_product(left.begin(), left.end(), right.begin(), 0);
  };
  [[maybe_unused]] const auto x = S::load(codes.data()), y = S::load(bytes.data());
  if constexpr (td::adds_quads(S::byte_products)) {
    CHECK_LANES(Int, S::add_byte_quads(S::set_int(7), x, y), 7 + dot(i));
  } else if constexpr (S::byte_products == td::ByteProducts::pairs) {
    CHECK_LANES(Int, S::sum_word_pairs(S::multiply_byte_pairs(x, y)), dot(i));
    CHECK_LANES(Int, S::add_words(S::set_int(0x0001'FFFF), S::set_int(0x0001'0001)), 0x0002'0000);
  }
}

}  // namespace simd_test

#include "kernels/plain_vectors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

namespace kernels_test {
namespace {

using Plain = PlainOperations;
using Floats = Plain::Floats;
using Ints = Plain::Ints;
using std::size_t;
using tensorshard::Float16;
using Words = std::array<std::int16_t, 2>;

template <class Lane, class... Vectors>
auto each(const Lane& lane, const Vectors&... vectors) {
  std::array<decltype(lane(vectors[0]...)), Plain::lanes> result;
  for (size_t i = 0; i < Plain::lanes; ++i) result[i] = lane(vectors[i]...);
  return result;
}

/// Integer lanes wrap around.
template <class Operation>
Ints wrapping(const Operation& operation, const Ints& a, const Ints& b) {
  return each([&](std::uint32_t x, std::uint32_t y) { return static_cast<std::int32_t>(operation(x, y)); }, a, b);
}

template <class T>
std::array<T, Plain::lanes> read(const T* from) {
  std::array<T, Plain::lanes> result;
  std::memcpy(result.data(), from, sizeof result);
  return result;
}

template <class T>
void write(T* to, const std::array<T, Plain::lanes>& value) {
  std::memcpy(to, value.data(), sizeof value);
}

/// The sum of the products of bytes `first` and `first + 1`.
int pair_product(std::int32_t unsigned_bytes, std::int32_t signed_bytes, size_t first) {
  const auto a = std::bit_cast<std::array<std::uint8_t, 4>>(unsigned_bytes);
  const auto b = std::bit_cast<std::array<std::int8_t, 4>>(signed_bytes);
  return a[first] * b[first] + a[first + 1] * b[first + 1];
}

std::int32_t joined(int low, int high) {
  return std::bit_cast<std::int32_t>(Words{static_cast<std::int16_t>(low), static_cast<std::int16_t>(high)});
}

}  // namespace

Floats Plain::set(float value) {
  return each([&] { return value; });
}
Floats Plain::iota() { return {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
Floats Plain::load(const float* from) { return read(from); }
Floats Plain::load(const Float16* from) {
  return each([](Float16 x) { return static_cast<float>(x); }, read(from));
}
void Plain::store(float* to, const Floats& value) { write(to, value); }
void Plain::store(Float16* to, const Floats& value) {
  write(to, each([](float x) { return Float16(x); }, value));
}
void Plain::store(tensorshard::BFloat16* to, const Floats& value) {
  const auto flushed = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; };
  write(to, each([&](float x) { return tensorshard::BFloat16(flushed(x)); }, value));
}

Floats Plain::add(const Floats& a, const Floats& b) { return each(std::plus(), a, b); }
Floats Plain::sub(const Floats& a, const Floats& b) { return each(std::minus(), a, b); }
Floats Plain::mul(const Floats& a, const Floats& b) { return each(std::multiplies(), a, b); }
Floats Plain::div(const Floats& a, const Floats& b) { return each(std::divides(), a, b); }
Floats Plain::fma(const Floats& a, const Floats& b, const Floats& addend) {
  return each([](float x, float y, float z) { return std::fma(x, y, z); }, a, b, addend);
}
// As on x86, these give `b` if either is NaN.
Floats Plain::min(const Floats& a, const Floats& b) { return if_less(a, b, a, b); }
Floats Plain::max(const Floats& a, const Floats& b) { return if_less(b, a, a, b); }
Floats Plain::abs(const Floats& a) {
  return each([](float x) { return std::abs(x); }, a);
}
Floats Plain::sqrt(const Floats& a) {
  return each([](float x) { return std::sqrt(x); }, a);
}
Floats Plain::if_less(const Floats& a, const Floats& b, const Floats& yes, const Floats& no) {
  return each([](float x, float y, float less, float other) { return x < y ? less : other; }, a, b, yes, no);
}
float Plain::sum(const Floats& a) { return std::accumulate(a.begin(), a.end(), 0.0F); }
float Plain::maximum(const Floats& a) { return std::ranges::max(a); }

Floats Plain::swap(const Floats& a, size_t distance) {
  return each([&](float lane) { return a[static_cast<size_t>(lane) ^ distance]; }, iota());
}

Floats Plain::convert(const Ints& a) {
  return each([](std::int32_t x) { return static_cast<float>(x); }, a);
}
Ints Plain::bits(const Floats& a) { return std::bit_cast<Ints>(a); }
Floats Plain::from_bits(const Ints& a) { return std::bit_cast<Floats>(a); }

Ints Plain::set_int(std::int32_t value) {
  return each([&] { return value; });
}
Ints Plain::load(const std::int32_t* from) { return read(from); }
Ints Plain::load(const std::uint16_t* from) {
  return each([](std::uint16_t x) { return std::int32_t{x}; }, read(from));
}
void Plain::store(std::int32_t* to, const Ints& value) { write(to, value); }
void Plain::store(std::uint16_t* to, const Ints& value) {
  write(to, each([](std::int32_t x) { return static_cast<std::uint16_t>(std::clamp(x, 0, 65535)); }, value));
}

Ints Plain::add(const Ints& a, const Ints& b) { return wrapping(std::plus(), a, b); }
Ints Plain::mul(const Ints& a, const Ints& b) { return wrapping(std::multiplies(), a, b); }
Ints Plain::bit_and(const Ints& a, const Ints& b) { return wrapping(std::bit_and(), a, b); }
Ints Plain::bit_or(const Ints& a, const Ints& b) { return wrapping(std::bit_or(), a, b); }
Ints Plain::bit_xor(const Ints& a, const Ints& b) { return wrapping(std::bit_xor(), a, b); }
Ints Plain::shift(const Ints& a, int left) {
  return each([&](std::uint32_t x) { return static_cast<std::int32_t>(left < 0 ? x >> -left : x << left); }, a);
}

Ints Plain::add_byte_quads(const Ints& sum, const Ints& unsigned_bytes, const Ints& signed_bytes) {
  const auto quad = [](std::int32_t a, std::int32_t b) { return pair_product(a, b, 0) + pair_product(a, b, 2); };
  return add(sum, each(quad, unsigned_bytes, signed_bytes));
}
Ints Plain::add_signed_quads(const Ints& sum, const Ints& a, const Ints& b) {
  const auto quad = [](std::int32_t x, std::int32_t y) {
    using Bytes = std::array<std::int8_t, 4>;
    const auto left = std::bit_cast<Bytes>(x), right = std::bit_cast<Bytes>(y);
    return std::inner_product(left.begin(), left.end(), right.begin(), 0);
  };
  return add(sum, each(quad, a, b));
}
Floats Plain::add_bf16_pairs(const Floats& sum, const Floats& a, const Floats& b) {
  const auto high = [](const Floats& pairs) { return from_bits(bit_and(bits(pairs), set_int(~0xFFFF))); };
  const auto low = [](const Floats& pairs) { return from_bits(shift(bits(pairs), 16)); };
  return fma(low(a), low(b), fma(high(a), high(b), sum));
}
Ints Plain::multiply_byte_pairs(const Ints& unsigned_bytes, const Ints& signed_bytes) {
  const auto pairs = [](std::int32_t a, std::int32_t b) {
    return joined(std::clamp(pair_product(a, b, 0), -32768, 32767), std::clamp(pair_product(a, b, 2), -32768, 32767));
  };
  return each(pairs, unsigned_bytes, signed_bytes);
}
Ints Plain::add_words(const Ints& a, const Ints& b) {
  const auto words = [](std::int32_t left, std::int32_t right) {
    const auto x = std::bit_cast<Words>(left), y = std::bit_cast<Words>(right);
    return joined(x[0] + y[0], x[1] + y[1]);
  };
  return each(words, a, b);
}
Ints Plain::sum_word_pairs(const Ints& a) {
  return each([](std::int32_t x) { return std::bit_cast<Words>(x)[0] + std::bit_cast<Words>(x)[1]; }, a);
}

using VectorBytes = std::array<std::uint8_t, sizeof(Ints)>;

Ints Plain::look_up_bytes(const Ints& table, const Ints& indices) {
  const auto entries = std::bit_cast<VectorBytes>(table);
  auto bytes = std::bit_cast<VectorBytes>(indices);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = bytes[i] >= 128 ? 0 : entries[i / 16 * 16 + bytes[i] % 16];
  return std::bit_cast<Ints>(bytes);
}
Ints Plain::zip(const Ints& even, const Ints& odd, std::size_t first) {
  const std::array sources{std::bit_cast<VectorBytes>(even), std::bit_cast<VectorBytes>(odd)};
  VectorBytes bytes;
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = sources[i % 2][i / 16 * 16 + first + i % 16 / 2];
  return std::bit_cast<Ints>(bytes);
}

}  // namespace kernels_test

// Adam in one pass over memory, and the signs that 1-bit Adam sends.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "tensorshard/kernels/vector_math.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The arguments are copied, since a store to an array might otherwise have changed them.
template <class S>
class Updates final : public UpdateKernel {
 public:
  void adam(const AdamStep& step, const AdamArrays& arrays) const override {
    for_vectors<S>(arrays.count, [step, arrays](auto at) TENSORSHARD_INLINE {
      constexpr size_t ahead = 256;  // The pass is bound by memory, and the hardware alone does not keep it busy.
      __builtin_prefetch(arrays.gradient + at.first + ahead);
      __builtin_prefetch(arrays.first + at.first + ahead, 1);
      __builtin_prefetch(arrays.second + at.first + ahead, 1);
      __builtin_prefetch(arrays.master + at.first + ahead, 1);
      const Floats g = at.load(arrays.gradient), m = momentum(step, at.load(arrays.first), g);
      const Floats v =
          S::fma(S::mul(g, S::set(step.second_gain)), g, S::mul(at.load(arrays.second), S::set(step.beta2)));
      at.store(arrays.first, m);
      at.store(arrays.second, v);
      descend(at, step, arrays, quotient(step, m, v));
    });
  }

  void add_momentum(const AdamStep& step, const AdamArrays& arrays) const override {
    for_vectors<S>(arrays.count, [step, arrays](auto at) {
      at.store(arrays.first, momentum(step, at.load(arrays.first), at.load(arrays.gradient)));
    });
  }

  void frozen_adam(const AdamStep& step, const AdamArrays& arrays) const override {
    for_vectors<S>(arrays.count, [step, arrays](auto at) TENSORSHARD_INLINE {
      const Floats zero = S::set(0.0F), v = at.load(arrays.second);
      const Floats m = S::if_less(zero, v, at.load(arrays.first), zero);
      at.store(arrays.first, m);
      descend(at, step, arrays, clamp<S>(quotient(step, m, v), -step.limit, step.limit));
    });
  }

  void take_signs(std::span<float> values, float scale, std::byte* signs) const override {
    const Floats zero = S::set(0.0F), up = S::set(scale), down = S::set(-scale);
    for_words(values, [&](float* word, size_t count) TENSORSHARD_INLINE {
      Floats bits = zero;  // Distinct powers of two, whose sum is exact.
      for_vectors<S>(count, [&](auto at) {
        const Floats x = at.load(word, -1);
        bits = S::add(bits, S::if_less(x, zero, zero, S::convert(S::load(&bit_of[at.first]))));
        at.store(word, S::sub(x, S::if_less(x, zero, down, up)));
      });
      const auto packed = static_cast<std::uint16_t>(S::sum(bits));
      std::memcpy(signs, &packed, sizeof packed);
      signs += sizeof packed;
    });
  }

  void put_signs(const std::byte* signs, float scale, std::span<float> values, bool add) const override {
    const Floats zero = S::set(0.0F), up = S::set(scale), down = S::set(-scale);
    for_words(values, [&](float* word, size_t count) TENSORSHARD_INLINE {
      std::uint16_t packed = 0;
      std::memcpy(&packed, signs, sizeof packed);
      signs += sizeof packed;
      for_vectors<S>(count, [&](auto at) {
        const Floats bits = S::convert(S::bit_and(S::set_int(packed), S::load(&bit_of[at.first])));
        const Floats x = S::if_less(zero, bits, up, down);
        at.store(word, add ? S::add(at.load(word), x) : x);
      });
    });
  }

 private:
  using Floats = typename S::Floats;

  /// Each element's bit in a little-endian word.
  static constexpr std::array<std::int32_t, word_signs> bit_of{
      0x80, 0x40, 0x20, 0x10, 0x8, 0x4, 0x2, 0x1, 0x8000, 0x4000, 0x2000, 0x1000, 0x800, 0x400, 0x200, 0x100};

  template <class Body>
  [[gnu::always_inline]] static void for_words(std::span<float> values, const Body& body) {
    const size_t whole = round_down(values.size(), word_signs);
    for (size_t first = 0; first < whole; first += word_signs) body(&values[first], word_signs);
    if (whole < values.size()) body(&values[whole], values.size() - whole);
  }

  [[gnu::always_inline]] static Floats momentum(const AdamStep& step, Floats m, Floats g) {
    return S::fma(g, S::set(step.first_gain), S::mul(m, S::set(step.beta1)));
  }

  [[gnu::always_inline]] static Floats quotient(const AdamStep& step, Floats m, Floats v) {
    return S::div(S::mul(m, S::set(step.first_scale)),
                  S::fma(S::sqrt(v), S::set(step.second_scale), S::set(step.epsilon)));
  }

  template <class At>
  [[gnu::always_inline]] static void descend(At at, const AdamStep& step, const AdamArrays& arrays, Floats direction) {
    const Floats p = S::fma(direction, S::set(-step.rate), S::mul(at.load(arrays.master), S::set(step.keep)));
    at.store(arrays.master, p);
    if (arrays.rounded != nullptr) at.store(reinterpret_cast<std::uint16_t*>(arrays.rounded), bf16_bits<S>(p));
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

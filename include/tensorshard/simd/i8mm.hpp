// Arm's i8mm as a matrix unit. kernels/unit_tiles.hpp says what a unit does.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tensorshard/core/range.hpp"
#include "tensorshard/simd/unroll.hpp"

#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#include <asm/hwcap.h>
#include <sys/auxv.h>

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One `smmla` multiplies eight bytes of two tokens by eight bytes of two rows, which is the work of two `sdot`.
class I8mm {
 public:
  static constexpr std::string_view name = "i8mm";
  static constexpr size_t tokens = 8;

  static bool present() { return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0; }
  static bool permit() { return true; }
  struct InUse {};

  /// Two tokens' lines become vectors of two words from each: those for the even rounds, and those for the odd ones.
  static void arrange_inputs(std::int32_t* words) { zip_lines(words, tokens, lower_pairs, upper_pairs); }

  /// The two lines of a round become vectors of two words for two rows: rows 0 and 1 of every four, and rows 2 and 3.
  static void arrange_codes(std::int32_t* words) {
    zip_lines(
        words, line_words, [](int32x4_t a, int32x4_t b) { return vzip1q_s32(a, b); },
        [](int32x4_t a, int32x4_t b) { return vzip2q_s32(a, b); });
  }

  /// Half a panel at a time: 16 vectors of sums, 4 of inputs and 4 of codes.
  template <class S, class Inputs, class Codes, class Take>
  [[gnu::always_inline]] static void multiply(const Inputs* inputs, const Codes* codes, size_t groups,
                                              const Take& take) {
    for (size_t group = 0; group < groups; ++group) {
      unroll<2>([&](auto half) TENSORSHARD_INLINE {
        std::array<std::array<int32x4_t, 4>, tokens / 2> sums;  // [pair of tokens][pair of rows]
        unroll<16>([&](auto i) TENSORSHARD_INLINE { sums[i / 4][i % 4] = vdupq_n_s32(0); });
#pragma GCC unroll 1
        for (size_t round = 0; round < line_words / 2; ++round) {
          const std::int32_t* left = inputs[group].words.data() + round % 2 * line_words + round / 2 * 4;
          const std::int32_t* right = codes[group].words.data() + 2 * round * line_words + half * 8;
          unroll<16>([&](auto i) TENSORSHARD_INLINE {
            constexpr size_t pair = i / 4, rows = i % 4;
            add_products(sums[pair][rows], vld1q_s32(left + 2 * pair * line_words),
                         vld1q_s32(right + rows % 2 * line_words + rows / 2 * 4));
          });
        }
        unroll<8>([&](auto i) TENSORSHARD_INLINE {
          constexpr size_t pair = i / 2, vector = i % 2;
          const int32x4_t first = sums[pair][2 * vector], second = sums[pair][2 * vector + 1];
          take(group, 2 * pair, 2 * half + vector, typename S::Ints{lower_pairs(first, second)});
          take(group, 2 * pair + 1, 2 * half + vector, typename S::Ints{upper_pairs(first, second)});
        });
      });
    }
  }

 private:
  static constexpr size_t line_words = 16;

  /// Inline assembly needs no compiler flag, so one build serves CPUs with and without the instruction.
  [[gnu::always_inline]] static void add_products(int32x4_t& sums, int32x4_t left, int32x4_t right) {
    asm(".arch_extension i8mm\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
  }

  static int32x4_t lower_pairs(int32x4_t a, int32x4_t b) {
    return vreinterpretq_s32_s64(vzip1q_s64(vreinterpretq_s64_s32(a), vreinterpretq_s64_s32(b)));
  }
  static int32x4_t upper_pairs(int32x4_t a, int32x4_t b) {
    return vreinterpretq_s32_s64(vzip2q_s64(vreinterpretq_s64_s32(a), vreinterpretq_s64_s32(b)));
  }

  template <class Lower, class Upper>
  [[gnu::always_inline]] static void zip_lines(std::int32_t* words, size_t lines, const Lower& lower,
                                               const Upper& upper) {
    for (size_t line = 0; line < lines; line += 2) {
      unroll<line_words / 4>([&](auto vector) TENSORSHARD_INLINE {
        std::int32_t* even = words + line * line_words + vector * 4;
        const int32x4_t a = vld1q_s32(even), b = vld1q_s32(even + line_words);
        vst1q_s32(even, lower(a, b));
        vst1q_s32(even + line_words, upper(a, b));
      });
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
#endif

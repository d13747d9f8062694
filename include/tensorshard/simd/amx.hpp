// Intel's AMX as a matrix unit. kernels/unit_tiles.hpp says what a unit does.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tensorshard/core/range.hpp"
#include "tensorshard/simd/unroll.hpp"

#if defined(__x86_64__) && defined(__AVX512VNNI__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

#if defined(__x86_64__) && defined(__AVX512VNNI__)
/// Inline assembly needs no compiler flag, so one build serves CPUs with and without AMX. It also tells the compiler
/// that a tile load reads memory, which the intrinsic of g++ 12 does not.
struct AmxInstructions {
  /// Whether the CPU has them, and Linux knows their registers.
  static bool present() {
    constexpr unsigned tile_and_int8 = 3U << 24U, config_and_data = 3U << 17U;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    if ((edx & tile_and_int8) != tile_and_int8) return false;
    asm("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & config_and_data) == config_and_data;
  }

  /// The permission covers every thread of the process.
  static bool permit() {
    constexpr long request_permission = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
    return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }

  static void configure(const void* config) { asm volatile("ldtilecfg (%0)" : : "r"(config) : "memory"); }
  static void release() { asm volatile("tilerelease"); }

  template <size_t Tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <size_t Tile>
  static void load(const void* from, size_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <size_t Tile>
  static void store(void* to, size_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  template <size_t Sums, size_t Left, size_t Right>
  static void add_products() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  }
};
#endif

/// One instruction multiplies a group of 16 tokens by a group of a panel.
template <class Instructions>
class Amx {
 public:
  static constexpr std::string_view name = "amx";
  static constexpr size_t tokens = 16;

  static bool present() { return Instructions::present(); }
  static bool permit() { return Instructions::permit(); }

  /// Each thread has a configuration of its own, which other code on that thread may change between our products.
  /// Released tiles cost nothing when Linux switches threads.
  struct InUse {
    InUse() { Instructions::configure(&config); }
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
    ~InUse() { Instructions::release(); }
  };

  // The words are tiles as they are.
  static void arrange_inputs(std::int32_t* /*words*/) {}
  static void arrange_codes(std::int32_t* /*words*/) {}

  /// Three groups are under way at once: one is multiplied, one is stored, and one is taken. The CPU does not rename
  /// tile registers, so the groups alternate between two sets of them.
  template <class S, class Inputs, class Codes, class Take>
  [[gnu::always_inline]] static void multiply(const Inputs* inputs, const Codes* codes, size_t groups,
                                              const Take& take) {
    static_assert(S::lanes == row_words);
    alignas(row_bytes) std::array<std::array<std::int32_t, tokens * row_words>, 2> sums;
    for (size_t step = 0; step < groups + 2; ++step) {
      unroll<2>([&](auto set) TENSORSHARD_INLINE {
        if (step % 2 != set) return;
        if (step < groups) start<3 * set>(inputs[step].words.data(), codes[step].words.data());
        if (step >= 1 && step <= groups) Instructions::template store<3 * (1 - set)>(sums[1 - set].data(), row_bytes);
      });
      if (step < 2) continue;
      unroll<tokens>([&](auto token) TENSORSHARD_INLINE {
        take(step - 2, token, 0, S::load(sums[step % 2].data() + token * row_words));
      });
    }
  }

 private:
  static constexpr size_t row_words = 16, row_bytes = 64;

  /// Six tiles of 16 rows of 64 bytes.
  struct alignas(64) Config {
    std::uint8_t palette = 1;
    std::array<std::uint8_t, 15> reserved{};
    std::array<std::uint16_t, 16> bytes{64, 64, 64, 64, 64, 64};
    std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16};
  };
  static constexpr Config config{};

  template <size_t Sums>
  [[gnu::always_inline]] static void start(const std::int32_t* inputs, const std::int32_t* codes) {
    Instructions::template zero<Sums>();
    Instructions::template load<Sums + 1>(inputs, row_bytes);
    Instructions::template load<Sums + 2>(codes, row_bytes);
    Instructions::template add_products<Sums, Sums + 1, Sums + 2>();
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The floating-point mode that kernels run in.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <cstdint>

#include "tensorshard/core/target.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// While it lives, this thread rounds to nearest, masks traps and takes denormals as zero. A caller's own mode would
/// change the bits, and denormals are slow.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write(kernel_mode); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { write(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kernel_mode = 0x9FC0;  // MXCSR: FTZ, every exception masked, DAZ.
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kernel_mode = 1U << 24U;  // FPCR: FZ.
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kernel_mode = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

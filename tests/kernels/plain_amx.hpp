// AMX's instructions in plain C++, after Intel's manual. They throw `std::logic_error` where a CPU would fault.
#pragma once

#include <cstddef>

namespace kernels_test {

struct PlainAmx {
  /// The process on its imagined CPU.
  struct Machine {
    bool has_amx = true;
    bool refuses = false;  ///< Linux denies the permission.
    bool permitted = false;
    std::size_t products = 0;       ///< How many `tdpbssd` have run.
    std::size_t wrong_product = 0;  ///< The one, counting from 1, that gets one sum wrong by 1.
  };
  static Machine machine;

  static bool present() { return machine.has_amx; }
  static bool permit() { return machine.permitted = machine.has_amx && !machine.refuses; }

  /// Of this thread.
  static bool configured();
  static void configure(const void* config);  // ldtilecfg
  static void release();                      // tilerelease

  template <std::size_t Tile>
  static void zero() {
    tilezero(Tile);
  }
  template <std::size_t Tile>
  static void load(const void* from, std::size_t stride) {
    tileloadd(Tile, from, stride);
  }
  template <std::size_t Tile>
  static void store(void* to, std::size_t stride) {
    tilestored(Tile, to, stride);
  }
  template <std::size_t Sums, std::size_t Left, std::size_t Right>
  static void add_products() {
    tdpbssd(Sums, Left, Right);
  }

 private:
  static void tilezero(std::size_t tile);
  static void tileloadd(std::size_t tile, const void* from, std::size_t stride);
  static void tilestored(std::size_t tile, void* to, std::size_t stride);
  static void tdpbssd(std::size_t sums, std::size_t left, std::size_t right);
};

}  // namespace kernels_test

// What the machine can do at best. Shared machines drift from minute to minute, so every benchmark measures its
// ceiling in turn with its own work, and reports the median ratio as `share`.
#pragma once

#include <benchmark/benchmark.h>

#include <string_view>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/memory.hpp"
#include "tensorshard/core/thread_pool.hpp"

namespace bench {

namespace ts = tensorshard;
namespace td = tensorshard::detail;
using std::size_t;

/// A thread on every usable core.
td::ThreadPool& all_cores();

/// Bytes a second that all cores read from memory.
double read_bandwidth();

/// Operations a second, two to a product, of the instruction that `dtype` multiplies with, on all cores. It counts
/// nothing else: not the additions that follow an integer product without VNNI, and not the scales.
double product_peak(std::string_view dtype);

/// What one run of some work does. It is compared with the ceiling that limits it more.
struct Cost {
  double bytes = 0;
  double operations = 0;
  std::string_view dtype{};
  bool one_core = false;
};

/// Reports `share`, and the work's rate and its ceiling in GB/s or Gop/s.
void measure(benchmark::State& state, const Cost& cost, td::FunctionRef<void()> work);

/// For `Apply`: a fixed number of runs, timed by `measure`.
inline void beside_ceiling(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(9)->Unit(benchmark::kMillisecond);
}

/// Repeats its first `period` bytes throughout `memory`.
void tile_memory(const td::Buffer& memory, size_t period);

std::vector<float> random_floats(size_t count, float spread = 1);

}  // namespace bench

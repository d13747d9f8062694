#include "ceilings.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include "tensorshard/core/placement.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/kernels/vector_math.hpp"
#include "tensorshard/simd/library.hpp"

namespace bench {
namespace {

using Vectors = ts::detail::SimdLibrary::Vectors;

double seconds_of(td::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <class S, size_t Streams>
double read_in_streams(const td::Buffer& memory) {
  const size_t part = td::round_down(memory.size() / all_cores().size() / Streams, td::cache_line_bytes);
  const double seconds = seconds_of([&] {
    all_cores().run([&](size_t worker) {
      const std::byte* start = memory.data() + worker * Streams * part;
      auto seen = S::set_int(0);
      for (size_t offset = 0; offset < part; offset += td::cache_line_bytes) {
        td::unroll<Streams>([&](auto stream) {
          const std::byte* line = start + stream * part + offset;

          seen = S::bit_or(seen, S::load(reinterpret_cast<const std::int32_t*>(line)));
        });
      }
      benchmark::DoNotOptimize(S::sum(S::convert(seen)));
    });
  });
  return static_cast<double>(part * Streams * all_cores().size()) / seconds;
}

/// Instructions a second, with enough independent chains to hide the latency.
template <class Vector, class Instruction>
double issue_rate(Vector start, const Instruction& instruction) {
  constexpr size_t chains = 12, rounds = 2'000'000;
  const double seconds = seconds_of([&] {
    all_cores().run([&](size_t) {
      std::array<Vector, chains> values;
      td::unroll<chains>([&](auto chain) TENSORSHARD_INLINE {
        Vector opaque = start;  // Or equal chains would be merged.
        benchmark::DoNotOptimize(opaque);
        values[chain] = opaque;
      });
      Vector operand = start;
      for (size_t round = 0; round < rounds; ++round) {
        td::unroll<chains>([&](auto chain) TENSORSHARD_INLINE {
          values[chain] = Vectors::pinned(instruction(values[chain], operand));
        });
      }
      td::unroll<chains>([&](auto chain) TENSORSHARD_INLINE {
        Vector last = values[chain];
        benchmark::DoNotOptimize(last);
      });
    });
  });
  return static_cast<double>(chains * rounds * all_cores().size()) / seconds;
}

template <class S>
double products_a_second(std::string_view dtype) {
  if (dtype.starts_with("int")) {
    if constexpr (td::adds_quads(S::byte_products)) {
      return 4 * S::lanes * issue_rate(S::set_int(1), [](auto sum, auto x) { return S::add_byte_quads(sum, x, x); });
    } else if constexpr (S::byte_products == td::ByteProducts::pairs) {
      return 4 * S::lanes * issue_rate(S::set_int(1), [](auto sum, auto x) { return S::multiply_byte_pairs(sum, x); });
    }
  }
  if constexpr (S::bf16_products) {
    if (dtype == "bf16")
      return 2 * S::lanes * issue_rate(S::set(0.0F), [](auto sum, auto x) { return S::add_bf16_pairs(sum, x, x); });
  }
  return S::lanes * issue_rate(S::set(1.0F), [](auto sum, auto x) { return S::fma(x, x, sum); });
}

}  // namespace

td::ThreadPool& all_cores() {
  static td::ThreadPool pool(td::place(td::Machine::detect(), {}).cpus);
  return pool;
}

double read_bandwidth() {
  static const td::Buffer memory = [] {
    td::Buffer touched(size_t{1} << 30U);
    all_cores().run([&](size_t worker) {
      const ts::Range part = td::even_part(touched.size(), all_cores().size(), worker);
      std::memset(touched.data() + part.first, 1, part.size());
    });
    return touched;
  }();
  // Which is faster depends on the prefetchers.
  return std::max(read_in_streams<Vectors, 1>(memory), read_in_streams<Vectors, 4>(memory));
}

double product_peak(std::string_view dtype) { return 2 * products_a_second<Vectors>(dtype); }

void measure(benchmark::State& state, const Cost& cost, td::FunctionRef<void()> work) {
  const bool by_memory =
      cost.operations == 0 || cost.bytes / read_bandwidth() > cost.operations / product_peak(cost.dtype);
  const double cores = cost.one_core ? static_cast<double>(all_cores().size()) : 1;
  work();
  std::vector<double> rates, ceilings, shares;
  for ([[maybe_unused]] const auto run : state) {
    ceilings.push_back((by_memory ? read_bandwidth() : product_peak(cost.dtype)) / cores);
    const double seconds = seconds_of(work);
    state.SetIterationTime(seconds);
    rates.push_back((by_memory ? cost.bytes : cost.operations) / seconds);
    shares.push_back(rates.back() / ceilings.back());
  }
  state.counters["rate"] = median(rates) / 1e9;
  state.counters["ceiling"] = median(ceilings) / 1e9;
  state.counters["share"] = median(shares);
  state.SetLabel(by_memory ? "GB/s" : "Gop/s");
}

void tile_memory(const td::Buffer& memory, size_t period) {
  all_cores().run([&](size_t worker) {
    for (const size_t copy : td::indices(td::even_part(memory.size() / period, all_cores().size(), worker))) {
      if (copy > 0) std::memcpy(memory.data() + copy * period, memory.data(), period);
    }
  });
}

std::vector<float> random_floats(size_t count, float spread) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) {
    values[index] = spread * static_cast<float>(2 * td::random_fraction(count, index) - 1);
  }
  return values;
}

}  // namespace bench

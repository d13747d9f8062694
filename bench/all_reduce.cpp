// comm::Hybrid's all-reduce against MPI_Allreduce, in place on float32. Run it as `mpirun -n 2 all_reduce`.
// The two alternate in short batches, so that both meet the same machine. Google Benchmark is of no use here: each
// process would choose its own number of iterations.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <vector>

#include "tensorshard/comm/hybrid.hpp"

namespace {

namespace ts = tensorshard;

constexpr size_t batches = 101;

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Microseconds per call on the slowest rank.
template <class AllReduce>
double time_batch(ts::comm::Hybrid& world, std::vector<float>& values, const AllReduce& all_reduce) {
  // Each call multiplies the values by the rank count. Few enough calls keep them finite.
  const size_t bits_per_call = std::max<size_t>(std::bit_width(world.size()), 1);
  const size_t calls = std::clamp<size_t>((size_t{1} << 20U) / values.size(), 4, 200 / bits_per_call);
  std::ranges::fill(values, 0x1p-120F);
  all_reduce();
  if (values.back() != 0x1p-120F * static_cast<float>(world.size())) throw std::runtime_error("a sum is wrong");
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (size_t call = 0; call < calls; ++call) all_reduce();
  double time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time / static_cast<double>(calls);
}

void compare(ts::comm::Hybrid& world, size_t kibibytes) {
  std::vector<float> values(kibibytes * 1024 / sizeof(float));
  std::vector<double> ours;
  std::vector<double> theirs;
  for (size_t batch = 0; batch < batches; ++batch) {
    ours.push_back(time_batch(world, values, [&] { world.all_reduce(values); }));
    theirs.push_back(time_batch(world, values, [&] {
      MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }));
  }
  if (world.rank() != 0) return;
  std::printf("%6zu %12.2f %12.2f %7.2f\n", kibibytes, median(ours), median(theirs), median(ours) / median(theirs));
}

}  // namespace

int main() try {
  const ts::comm::MpiSession session;
  ts::comm::Hybrid world(MPI_COMM_WORLD);
  if (world.rank() == 0) std::printf("%6s %12s %12s %7s\n", "KiB", "Hybrid (us)", "MPI (us)", "ratio");
  for (const size_t kibibytes : {4, 16, 256, 4096}) compare(world, kibibytes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

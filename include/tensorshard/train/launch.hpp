// Starting the ranks of a run that belong to this process.
#pragma once

#include <exception>
#include <span>
#include <vector>

#include "tensorshard/comm/erase.hpp"
#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/train/run.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Whatever goes wrong in `work` also ends the waits of the other ranks.
inline void failing_together(Exchange* peers, FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception& error) {
    if (peers != nullptr && peers->size() > 1) peers->abort(error.what());
    throw;
  } catch (...) {
    if (peers != nullptr && peers->size() > 1) peers->abort("it threw an exception");
    throw;
  }
}

/// With a `world`, this process is one of its ranks. Without one, it runs them all. Returns the steps done in total.
inline size_t launch(const TrainingJob& job, Exchange* world) {
  const TrainOptions& options = job.options;
  size_t steps = 0;
  failing_together(world, [&] {
    require_instructions();
    check(options);
    check_dtype(job.dtype.dtype, options);
    if (slower_than_need_be() && options.on_warning) options.on_warning(slow_path_warning);
    const Machine machine = Machine::detect();
    PlacementRequest request{.ranks = options.ranks, .threads = options.threads};
    if (world != nullptr) request = {1, options.threads, world->host_rank(), world->host_size()};
    const Placement placement = place(machine, request);
    if (!placement.warning.empty() && options.on_warning) options.on_warning(placement.warning);

    std::vector<comm::Shm> ends = comm::Shm::create(placement.ranks);
    std::vector<std::vector<int>> of_first_threads(placement.ranks);
    for (size_t rank = 0; rank < placement.ranks; ++rank)
      of_first_threads[rank] = placement.cpus[rank * placement.threads];

    ThreadPool(of_first_threads).run([&](size_t rank) {
      const FlushDenormals mode;
      const std::unique_ptr<Exchange> own = erase(ends[rank]);
      Exchange& peers = world != nullptr ? *world : *own;
      failing_together(&peers, [&] {
        const auto cpus = std::span(placement.cpus).subspan(rank * placement.threads, placement.threads);
        ThreadTeam team(job.kernels, {cpus.begin(), cpus.end()});
        const size_t done = Run(job, {team, peers, *own}).execute(machine.available_memory / peers.host_size());
        if (rank == 0) steps = done;
      });
    });
  });
  return steps;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

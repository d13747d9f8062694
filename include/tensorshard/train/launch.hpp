// Starting the ranks of a run that belong to this process.
#pragma once

#include <exception>
#include <span>
#include <vector>

#include "tensorshard/comm/shm.hpp"
#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/train/run.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// Whatever goes wrong in `work` also ends the waits of the other ranks.
inline void failing_together(Link* link, FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception& error) {
    if (link != nullptr && link->basics->size() > 1) link->basics->abort(error.what());
    throw;
  } catch (...) {
    if (link != nullptr && link->basics->size() > 1) link->basics->abort("it threw an exception");
    throw;
  }
}

/// With a `world`, this process is one of its ranks. Without one, it runs them all. Returns the steps done in total.
inline size_t launch(const Job& job, Link* world) {
  const TrainOptions& options = job.options;
  size_t steps = 0;
  failing_together(world, [&] {
    require_instructions();
    check(options);
    if (slower_than_need_be() && options.on_warning) options.on_warning(slow_path_warning);
    const Machine machine = Machine::detect();
    PlacementRequest request{.ranks = options.ranks, .threads = options.threads};
    if (world != nullptr) request = {1, options.threads, world->basics->host_rank(), world->basics->host_size()};
    const Placement placement = place(machine, request);
    if (!placement.warning.empty() && options.on_warning) options.on_warning(placement.warning);

    std::vector<comm::Shm> ends = comm::Shm::create(placement.ranks);
    std::vector<std::vector<int>> of_first_threads(placement.ranks);
    for (size_t rank = 0; rank < placement.ranks; ++rank)
      of_first_threads[rank] = placement.cpus[rank * placement.threads];

    ThreadPool(of_first_threads).run([&](size_t rank) {
      const FlushDenormals mode;
      LinkTo<detail::Group> own(ends[rank]);
      Link& link = world != nullptr ? *world : own;
      failing_together(&link, [&] {
        const auto cpus = std::span(placement.cpus).subspan(rank * placement.threads, placement.threads);
        ThreadTeam team(job.kernels, {cpus.begin(), cpus.end()});
        Peers peers(link);
        const size_t done =
            Run(job, team, peers, rank == 0).execute(machine.available_memory / link.basics->host_size());
        if (rank == 0) steps = done;
      });
    });
  });
  return steps;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

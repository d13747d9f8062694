// How many ranks and threads a process runs, and on which CPUs.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "tensorshard/core/machine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct PlacementRequest {
  size_t ranks = 0;       ///< In this process; 0 for one per NUMA node.
  size_t threads = 0;     ///< Per rank; 0 for as many as fit.
  size_t host_rank = 0;   ///< This process's index among those of its job on this host.
  size_t host_ranks = 1;  ///< Their number.
};

struct Placement {
  size_t ranks = 1;
  size_t threads = 1;
  std::vector<std::vector<int>> cpus;  ///< For worker `rank * threads + thread`; empty for unpinned.
  std::string warning;
};

namespace placing {

using Cores = std::span<const Core>;

inline Cores part_of(Cores cores, size_t parts, size_t part) {
  const Range range = even_part(cores.size(), parts, part);
  return cores.subspan(range.first, range.size());
}

[[gnu::cold]] inline std::vector<Cores> split_by_node(Cores cores) {
  std::vector<Cores> nodes;
  while (!cores.empty()) {
    const auto count = static_cast<size_t>(std::ranges::count(cores, cores[0].node, &Core::node));
    nodes.push_back(cores.first(count));
    cores = cores.subspan(count);
  }
  return nodes;
}

/// A rank stays inside one node wherever the ranks divide among the nodes.
[[gnu::cold]] inline Cores cores_of_rank(Cores cores, size_t ranks, size_t rank) {
  const std::vector<Cores> nodes = split_by_node(cores);
  if (nodes.empty() || ranks % nodes.size() != 0) return part_of(cores, ranks, rank);
  const size_t per_node = ranks / nodes.size();
  return part_of(nodes[rank / per_node], per_node, rank % per_node);
}

/// The CPUs of the node on which `core` lies, or none if there is no other node to stray to.
inline std::vector<int> whole_node(const Machine& machine, const Core& core) {
  return machine.nodes.size() > 1 ? machine.nodes[core.node] : std::vector<int>{};
}

[[gnu::cold]] inline std::string binding_warning(const Machine& machine, const PlacementRequest& request,
                                                 size_t workers) {
  const size_t bound = machine.cores.size();
  const size_t fair_share = std::min(machine.launcher_cores, machine.quota_cores) / request.host_ranks;
  const bool cramped = request.threads == 0 || workers > bound;
  if (!machine.launched || bound >= fair_share || !cramped) return {};
  return concat("the launcher bound this process to ", bound, bound == 1 ? " core" : " cores", " where it could have ",
                fair_share, ": pass --bind-to none to mpirun, or --cpus-per-task=", fair_share, " to srun");
}

}  // namespace placing

/// Threads get a core each only when the job fills all the cores it may use, so that no choice of cores could be
/// better. A smaller job is only kept on its nodes, and the scheduler finds it the cores that other jobs leave free.
[[gnu::cold]] inline Placement place(const Machine& machine, const PlacementRequest& request) {
  using namespace placing;
  if (request.host_rank >= request.host_ranks) {
    fail<InvalidArgument>("there is no process ", request.host_rank, " among ", request.host_ranks, " on this host");
  }
  // How many of the job's processes have this mask: all if the launcher bound none, several if it bound to sockets.
  const size_t in_mask = machine.cores.size();
  const size_t sharers =
      divide_up(request.host_ranks * in_mask, std::max({machine.launcher_cores, in_mask, size_t{1}}));
  const bool unbound = sharers == request.host_ranks;
  const Cores cores = unbound ? part_of(machine.cores, sharers, request.host_rank) : Cores(machine.cores);
  const size_t budget =
      std::max<size_t>(1, std::min(in_mask / std::max<size_t>(sharers, 1), machine.quota_cores / request.host_ranks));

  Placement placement;
  placement.ranks = request.ranks > 0 ? request.ranks : std::clamp<size_t>(split_by_node(cores).size(), 1, budget);
  std::vector<Cores> homes;
  size_t fitting = budget / placement.ranks;
  for (size_t rank = 0; rank < placement.ranks; ++rank) {
    homes.push_back(cores_of_rank(cores, placement.ranks, rank));
    fitting = std::min(fitting, homes.back().size());
  }
  placement.threads = request.threads > 0 ? request.threads : std::max<size_t>(fitting, 1);

  const size_t workers = placement.ranks * placement.threads;
  const bool fills = placement.threads == fitting && workers * sharers == in_mask && (unbound || sharers == 1);
  for (const Cores home : homes) {
    for (size_t thread = 0; thread < placement.threads; ++thread) {
      if (home.empty() || in_mask == 1) {
        placement.cpus.emplace_back();
      } else {
        const Core& core = home[thread * home.size() / placement.threads];
        placement.cpus.push_back(fills ? core.cpus : whole_node(machine, core));
      }
    }
  }
  placement.warning = binding_warning(machine, request, workers);
  return placement;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

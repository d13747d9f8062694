// Choosing experts, sorting the choices by expert, and mixing what the experts give. The host sees none of it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tensorshard/device/kernels/products.hpp"
#include "tensorshard/graph/routing.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr std::string_view routing_source = R"(
#define FOR_OWN(index, count) for (uint index = ITEM; index < (count); index += LARGE_GROUP)

bool comes_before(float merit, uint index, float other_merit, uint other_index) {
  return merit > other_merit || (merit == other_merit && index < other_index);
}

// As the host's `Routing::route`, with a work-group for each token. An expert's place is the number of better ones.
KERNEL(LARGE_GROUP) route(global uint* experts, global float* weights, VIEW(logits), VIEW(bias), VIEW(factors),
                          uint count, uint chosen, uint sigmoids, uint groups, uint kept_groups, uint by_best_two,
                          uint renormalize, float scale, local float* scores, local float* merits, local uint* best) {
  local float group_merits[MAX_GROUPS];
  local uint dropped[MAX_GROUPS];
  const uint row = GROUP(0), group_size = count / groups;
  FOR_OWN(expert, count) scores[expert] = AT(logits, row, 0, expert);
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_OWN(expert, count) {
    float peak = -INFINITY;
    for (uint other = 0; !sigmoids && other < count; ++other) peak = fmax(peak, scores[other]);
    merits[expert] = sigmoids ? sigmoid(scores[expert]) : exp(scores[expert] - peak);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_OWN(expert, count) {
    float sum = 0;
    for (uint other = 0; !sigmoids && other < count; ++other) sum += merits[other];
    scores[expert] = sigmoids ? merits[expert] : merits[expert] / sum;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  // A NaN counts as the worst, so that every place is filled.
  FOR_OWN(expert, count) merits[expert] = fmax(scores[expert] + (bias ? AT(bias, row, 0, expert) : 0), -INFINITY);
  barrier(CLK_LOCAL_MEM_FENCE);

  FOR_OWN(group, groups) {
    float first = -INFINITY, second = -INFINITY;
    for (uint expert = group * group_size; groups > 1 && expert < (group + 1) * group_size; ++expert) {
      second = fmax(second, fmin(first, merits[expert]));
      first = fmax(first, merits[expert]);
    }
    group_merits[group] = fmax(by_best_two && group_size > 1 ? first + second : first, -INFINITY);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_OWN(group, groups) {
    uint place = 0;
    for (uint other = 0; other < groups; ++other)
      place += comes_before(group_merits[other], other, group_merits[group], group);
    dropped[group] = place >= kept_groups;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_OWN(expert, count) {
    uint place = 0;
    for (uint group = 0; group < groups; ++group) {
      for (uint other = group * group_size; !dropped[group] && other < (group + 1) * group_size; ++other)
        place += comes_before(merits[other], other, merits[expert], expert);
    }
    if (place < chosen && !dropped[expert / group_size]) best[place] = expert;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  FOR_OWN(place, chosen) {
    float total = 1e-20f;
    for (uint other = 0; other < chosen; ++other) total += scores[best[other]];
    const float weight = scores[best[place]] / (renormalize ? total : 1) * scale;
    experts[row * chosen + place] = best[place];
    weights[row * chosen + place] = factors ? weight * AT(factors, row, 0, best[place]) : weight;
  }
}

// One work-group, in which an item collects the routes of its expert. Those of `mine` are cut into a TileList.
KERNEL(LARGE_GROUP) sort_routes(global const uint* experts, global const float* weights, uint routes, uint count,
                                uint chosen, uint2 mine, global uint* starts, global uint* sorted_rows,
                                global uint* sorted_tokens, global float* sorted_weights, global uint* tiles,
                                uint tile_count, uint tile_tokens, local uint* sizes) {
  FOR_OWN(expert, count) {
    uint size = 0;
    for (uint each = 0; each < routes; ++each) size += experts[each] == expert;
    sizes[expert] = size;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_OWN(expert, count + 1) {
    uint row = 0, tile = 0;
    for (uint other = 0; other < expert; ++other) {
      row += sizes[other];
      if (contains(mine, other)) tile += divide_up(sizes[other], tile_tokens);
    }
    starts[expert] = row;
    const uint end = expert < count ? row + sizes[expert] : row;
    for (uint first = row; contains(mine, expert) && first < end; first += tile_tokens)
      vstore3((uint3)(expert - mine.x, first, min(tile_tokens, end - first)), tile++, tiles);
    for (; expert == count && tile < tile_count; ++tile) vstore3((uint3)(0), tile, tiles);
    for (uint each = 0; row < end; ++each) {
      if (experts[each] != expert) continue;
      sorted_tokens[row] = each / chosen;
      sorted_weights[row] = weights[each];
      sorted_rows[each] = row++;
    }
  }
}

// Adds each token's experts in the order in which it chose them.
KERNEL(SMALL_GROUP) mix_experts(VIEW(out), VIEW(results), uint columns, global const uint* experts,
                                global const float* weights, global const uint* sorted_rows, uint chosen,
                                uint2 counted) {
  const uint column = get_global_id(0), row = GROUP(1);
  if (column >= columns) return;
  float sum = 0;
  for (uint each = row * chosen; each < (row + 1) * chosen; ++each) {
    if (contains(counted, experts[each]))
      sum = fma(AT(results, sorted_rows[each], 0, column), weights ? weights[each] : 1, sum);
  }
  AT(out, row, 0, column) = sum;
}
)";

/// The tokens' choices in one layer.
struct DeviceRoutes {
  DeviceRoutes() = default;

  /// `allocate` takes a number of words.
  template <class Allocate>
  DeviceRoutes(size_t routes, size_t expert_count, const Allocate& allocate)
      : experts(allocate(routes)),
        weights(allocate(routes)),
        sorted_rows(allocate(routes)),
        sorted_tokens(allocate(routes)),
        sorted_weights(allocate(routes)),
        starts(allocate(expert_count + 1)),
        tiles(allocate(3 * routes)) {}

  DeviceMemory experts, weights, sorted_rows;  ///< [tokens, chosen]
  DeviceMemory sorted_tokens, sorted_weights;  ///< For each route, in the order of their experts.
  DeviceMemory starts;                         ///< The first sorted row of each expert, and the end.
  DeviceMemory tiles;
};

struct RoutingJob {
  Routing routing{};
  size_t tokens = 0;
  size_t count = 0;
  size_t chosen = 0;
  DeviceView logits{};
  DeviceView bias{};  ///< These two may be absent.
  DeviceView factors{};
};

class DeviceRouting {
 public:
  /// Their scores fit into local memory.
  static constexpr size_t most_experts = 2048;

  [[gnu::cold]] explicit DeviceRouting(Queue& queue) : queue_(queue) {
    const std::string source = program_source(routing_source, {{"MAX_GROUPS", max_expert_groups}});
    route_ = queue.kernel(source, "route");
    sort_ = queue.kernel(source, "sort_routes");
    mix_ = queue.kernel(source, "mix_experts");
  }

  /// Fills `routes`, and returns the tiles of the experts `mine`. There are as many as could be needed.
  TileList route(const DeviceRoutes& routes, const RoutingJob& job, Range mine) const {
    const Routing& routing = job.routing;
    const LocalBytes for_each_expert{job.count * sizeof(float)};
    queue_.launch(route_, {job.tokens, 1, 1}, routes.experts, routes.weights, job.logits, job.bias, job.factors,
                  job.count, job.chosen, routing.scoring == Scoring::sigmoid, routing.groups.count, routing.groups.kept,
                  routing.groups.by_best_two, routing.renormalize, routing.scale, for_each_expert, for_each_expert,
                  for_each_expert);

    const size_t all = job.tokens * job.chosen, tokens = DeviceProducts::tile_tokens(divide_up(all, job.count));
    const size_t busy = std::min(all, mine.size());
    const TileList list{routes.tiles.get(), busy + (all - busy) / tokens, tokens};
    queue_.launch(sort_, {1, 1, 1}, routes.experts, routes.weights, all, job.count, job.chosen, mine, routes.starts,
                  routes.sorted_rows, routes.sorted_tokens, routes.sorted_weights, list.tiles, list.count, list.tokens,
                  for_each_expert);
    return list;
  }

  /// `results` has a row for each sorted route, of which those of the experts `counted` are added.
  void mix(const DeviceView& out, const DeviceView& results, Extent extent, const DeviceRoutes& routes, size_t chosen,
           Range counted, bool weighted) const {
    queue_.launch(mix_, {divide_up(extent.columns, mix_.items), extent.rows, 1}, out, results, extent.columns,
                  routes.experts, weighted ? routes.weights.get() : nullptr, routes.sorted_rows, chosen, counted);
  }

 private:
  Queue& queue_;
  DeviceKernel route_, sort_, mix_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

// What stays in memory under a budget. Does no I/O, so `plan` can show it.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensorshard/runtime/adapters/layout.hpp"
#include "tensorshard/runtime/execute/attention_schedule.hpp"
#include "tensorshard/runtime/offload/chunks.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A budget covers steps that ask for up to this many rows of logits, and as many of hidden states.
inline constexpr size_t budgeted_result_rows = 64;

struct Residency {
  std::vector<bool> streamed;  ///< For each matrix of the rank's load list.
  size_t hot_slots = 0;        ///< For chunks of experts.
  size_t resident_bytes = 0;   ///< Of weights, the hot experts and the adapters among them.
};

/// For the ranks of one process.
class MemoryPlan {
 public:
  [[gnu::cold]] MemoryPlan(const ModelPlan& plan, const Options& options, Range ranks_here, size_t threads) {
    if (options.max_memory > 0 && options.resident_layers) {
      fail<InvalidArgument>("give a memory budget or a number of resident layers, not both");
    }
    for (const size_t rank : indices(ranks_here)) {
      const LoadList& list = lists_.emplace_back(plan.graph, plan.partition, rank);
      ranks.push_back({std::vector<bool>(list.matrices.size()), 0, list.bytes + adapter_bytes(plan, rank)});
      if (options.resident_layers) keep_layers(list, *options.resident_layers, ranks.back());
    }
    if (options.max_memory > 0) fit_budget(options, needs_of(plan, options, ranks_here, threads));
    lists_.clear();
  }

  std::vector<Residency> ranks;
  size_t cache_pages = 0;  ///< Of each kind, that the budget has room for beside one state; 0 for no limit.

 private:
  // For code, stacks, a tokenizer and the collective's segment; and for what a thread holds while it loads.
  static constexpr size_t process_allowance = size_t{48} << 20U;
  static constexpr size_t thread_allowance = 2 * chunk_bytes;
  /// Unless the user sizes it, the cache gets a quarter of what is spare, up to this, before weights get any.
  static constexpr size_t default_cache_pages = 4096 / page_positions;
  static constexpr size_t default_snapshots = 4;

  struct Needs {
    size_t working_bytes = 0;  ///< All but the cache and the weights that could stream.
    size_t page_bytes = 0;     ///< Of all the ranks here.
    size_t widest_page = 0;
    size_t widest_state = 0;
  };

  [[gnu::cold]] static Needs needs_of(const ModelPlan& plan, const Options& options, Range ranks_here, size_t threads) {
    const Workspace untouched(plan, nullptr, options.chunk);
    Needs needs{process_allowance + Activations::bytes_for(budgeted_result_rows, plan.vocabulary()) +
                untouched.gathered_bytes};
    needs.working_bytes += 2 * plan.graph.table.own_format_bytes;  // The checkpoint has them too.
    needs.widest_page = plan.cache.decoder_page_bytes;
    needs.widest_state = plan.cache.state_bytes;
    for (const size_t rank : indices(ranks_here)) {
      needs.working_bytes += adapter_bytes(plan, rank) + untouched.private_bytes +
                             Activations::bytes_for(budgeted_result_rows, plan.hidden_width()) +
                             AttentionSchedule::scratch_bytes(plan, threads) +
                             threads * (plan.product_scratch_bytes + thread_allowance);
      const auto own = [&](size_t price) {
        return static_cast<size_t>(std::ceil(plan.cache.share(rank) * static_cast<double>(price)));
      };
      needs.working_bytes += own(needs.widest_state);
      needs.page_bytes += own(needs.widest_page);
    }
    return needs;
  }

  static void stream(const LoadList& list, size_t matrix, Residency& residency) {
    residency.streamed[matrix] = list.matrices[matrix].bytes() > 0;
    residency.resident_bytes -= list.matrices[matrix].bytes();
  }

  /// Resident layers are spread among the others, so that the disk reads on while they compute.
  static void keep_layers(const LoadList& list, size_t kept, Residency& residency) {
    size_t layers = 1;
    for (const MatrixLoad& matrix : list.matrices) layers = std::max(layers, matrix.layer.value_or(0) + 1);
    kept = std::min(kept, layers);
    for (size_t matrix = 0; matrix < list.matrices.size(); ++matrix) {
      const std::optional<size_t> layer = list.matrices[matrix].layer;
      if (layer && (*layer + 1) * kept / layers == *layer * kept / layers) stream(list, matrix, residency);
    }
  }

  static ChunkTable all_chunks(const LoadList& list) {
    std::vector<bool> streamed;
    streamed.reserve(list.matrices.size());
    for (const MatrixLoad& matrix : list.matrices) streamed.push_back(matrix.bytes() > 0);
    return {list, streamed};
  }

  static size_t matrix_bytes(const LoadList& list, MatrixUse use) {
    size_t bytes = 0;
    for (const MatrixLoad& matrix : list.matrices) bytes += matrix.use == use ? matrix.bytes() : 0;
    return bytes;
  }

  /// With every matrix on disk.
  static size_t streaming_bytes(const LoadList& list) {
    size_t bytes = list.bytes + all_chunks(list).buffer_bytes();
    for (const MatrixLoad& matrix : list.matrices) bytes -= matrix.bytes();
    return bytes;
  }

  static size_t part_of(size_t amount, size_t part, size_t whole) {
    return static_cast<size_t>(static_cast<double>(amount) * static_cast<double>(part) / static_cast<double>(whole));
  }

  [[gnu::cold]] void fit_budget(const Options& options, const Needs& needs) {
    const size_t page_bytes = std::max<size_t>(needs.page_bytes, 1);
    const std::uint64_t beside_state =
        options.cache_bytes - std::min<std::uint64_t>(options.cache_bytes, needs.widest_state);
    cache_pages = std::max<size_t>(beside_state / needs.widest_page, 1);
    size_t smallest = needs.working_bytes + cache_pages * page_bytes;
    std::vector<size_t> wishes;  // What each rank needs beyond its least, to keep everything.
    size_t wished = 0;
    for (const LoadList& list : lists_) {
      const size_t least = std::min(list.bytes, streaming_bytes(list));
      smallest += least;
      wished += wishes.emplace_back(list.bytes - least);
    }
    if (options.max_memory < smallest) {
      fail<OutOfMemory>("a memory budget of ", options.max_memory, " bytes is too small: the smallest that works is ",
                        divide_up(smallest, size_t{1} << 20U), "M, or less with a shorter chunk or a smaller cache");
    }

    size_t spare = options.max_memory - smallest;
    if (options.cache_bytes == 0) {
      const size_t usual = default_cache_pages + default_snapshots * needs.widest_state / needs.widest_page;
      const size_t more =
          std::max(std::min(spare / 4 / page_bytes, usual - 1), (spare - std::min(spare, wished)) / page_bytes);
      cache_pages += more;
      spare -= more * page_bytes;
    }
    if (needs.page_bytes == 0) cache_pages = 0;  // It is all on a device.
    for (size_t rank = 0; spare < wished && rank < ranks.size(); ++rank) {
      if (wishes[rank] > 0) keep_bytes(lists_[rank], part_of(spare, wishes[rank], wished), ranks[rank]);
    }
  }

  /// The matrices that every pass reads come first, spread among those that stream. Hot experts get the rest.
  [[gnu::cold]] static void keep_bytes(const LoadList& list, size_t room, Residency& residency) {
    const size_t dense = matrix_bytes(list, MatrixUse::every_pass);
    const size_t count = list.matrices.size();
    size_t seen = 0, kept = 0;
    for (size_t turn = 0; turn < count; ++turn) {
      // The head is the first matrix or the last. It goes first, so that smaller ones can make up for its rounding.
      const size_t index = (turn + count - 1) % count;
      const bool wanted = list.matrices[index].use == MatrixUse::every_pass;
      const size_t bytes = list.matrices[index].bytes();
      seen += wanted ? bytes : 0;
      if (wanted && kept + bytes <= room && kept + bytes / 2 <= part_of(room, seen, std::max<size_t>(dense, 1))) {
        kept += bytes;
      } else {
        stream(list, index, residency);
      }
    }
    const ChunkTable table(list, residency.streamed);
    if (const size_t slot_bytes = table.largest(MatrixUse::routed); slot_bytes > 0) {
      const auto routed = std::ranges::count(table.chunks, MatrixUse::routed, &Chunk::use);
      residency.hot_slots = std::min((room - kept) / slot_bytes, static_cast<size_t>(routed));
      residency.resident_bytes += residency.hot_slots * slot_bytes;
    }
  }

  std::vector<LoadList> lists_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// One thread of one rank, as a layer sees it.
//
// Every thread of every rank runs the same layer code on its own share. Work on single rows is always dealt by
// `own_rows`, so consecutive row operations need no barrier between them.
#pragma once

#include <atomic>
#include <vector>

#include "tensorshard/core/barrier.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/meter.hpp"
#include "tensorshard/layers/pass.hpp"
#include "tensorshard/layers/weight_stream.hpp"
#include "tensorshard/layers/weights.hpp"
#include "tensorshard/layers/workspace.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A rank's attention tasks, open to the other ranks of its process.
struct AttentionOffer {
  std::atomic<size_t> round = 0;  ///< Rises once the rest is set, and the queries and keys are ready.
  std::atomic<size_t> next_task = 0;
  const RankLayout* layout = nullptr;
  std::span<const PositionBias> bias;
};

/// What the threads of a rank share.
struct Team {
  Team(Exchange& rank_exchange, size_t thread_count)
      : barrier(thread_count), exchange(rank_exchange), threads(thread_count), parts(exchange.size()) {}

  Barrier barrier;
  Exchange& exchange;
  size_t threads;
  std::vector<Block> parts;
  Workspace space;
  Buffer attention_scratch;
  Buffer cache;  ///< The pool of pages.
  Meter communication;
  WeightStream* stream = nullptr;
  Panels fetched;  ///< From the stream.
  AttentionOffer offer;
  std::vector<Team*> siblings;  ///< The other ranks, if all are in this process and gather in shared matrices.
};

struct Worker {
  const Architecture& model;
  const Partition& partition;
  const RankLayout& layout;
  const Kernels& kernels;
  const Pass& pass;
  Team& team;
  Workspace& space;
  size_t thread;

  void sync() const { team.barrier.wait(); }

  [[nodiscard]] Range own(Range range) const {
    return shifted(even_part(range.size(), team.threads, thread), range.first);
  }
  [[nodiscard]] auto own_rows(Range rows) const { return indices(own(rows)); }

  /// Runs `action` on one thread while the others wait.
  void alone(FunctionRef<void()> action) const {
    sync();
    if (thread == 0) action();
    sync();
  }

  /// Afterwards every thread sees the block that each rank wrote.
  void gather(MatrixView<float> matrix, FunctionRef<Block(size_t rank)> block_of) const {
    if (partition.ranks() == 1) return sync();
    alone([&] {
      for (size_t rank = 0; rank < partition.ranks(); ++rank) team.parts[rank] = block_of(rank);
      team.communication.run([&] { team.exchange.all_gather(matrix, team.parts); });
    });
  }

  /// Gathers the first `width` columns, which were dealt in panels.
  void gather_slices(MatrixView<float> matrix, Range rows, size_t width) const {
    gather(matrix, [&](size_t rank) { return Block{rows, partition.slice(width, rank)}; });
  }

  /// Sums rows of a private matrix over the ranks.
  void reduce(MatrixView<float> matrix, Range rows) const {
    if (partition.ranks() == 1) return sync();
    const std::span values(matrix[rows.first].data(), rows.size() * matrix.stride);
    alone([&] { team.communication.run([&] { team.exchange.all_reduce(values); }); });
  }

  /// The place of the operands for `linear`, for all rows.
  [[nodiscard]] Operands operands(const Linear& linear) const {
    return {.data = space.operands.data(), .pitch = spread_pitch(linear.kernel->operand_bytes(linear.columns.size()))};
  }

  void prepare(const Linear& linear, const float* features, size_t row) const {
    const Range columns = linear.columns;
    linear.kernel->prepare({features + columns.first, columns.size()},
                           {linear.inputs.first - columns.first, linear.inputs.last - columns.first},
                           space.operands.data() + row * operands(linear).pitch);
  }

  /// Makes `rows` of `input` the operands of `linear`, and waits for the team to finish them.
  void prepare(const Linear& linear, MatrixView<const float> input, Range rows) const {
    if (linear.panels > 0) {
      for (const size_t row : own_rows(rows)) prepare(linear, input[row].data(), row);
    }
    sync();
  }

  /// Computes this thread's share of `panels`. Result i goes to row `first_row + i` of `out`, at the linear's features.
  void multiply(const Linear& linear, const Operands& inputs, MatrixView<float> out, size_t first_row,
                Range panels) const {
    if (inputs.count == 0) return;
    Product product{.weights = linear.weights,
                    .depth = linear.columns.size(),
                    .inputs = inputs,
                    .out = out.block({first_row, first_row + inputs.count}, linear.rows),
                    .scale = linear.scale,
                    .bias = linear.bias,
                    .activation = linear.activation,
                    .gated = linear.gated,
                    .outliers = {linear.outlier_weights, space.outlier_inputs.data()}};
    const size_t fold = linear.gated ? 2 : 1;
    for (Range part = panels; !part.empty(); part = {part.last, panels.last}) {
      if (const std::optional<size_t> matrix = linear.streamed) {
        alone([&, number = *matrix] { team.fetched = team.stream->fetch(number, part.first); });
        product.weights = team.fetched.weights;
        product.first_panel = team.fetched.range.first;
        part = intersect(part, team.fetched.range);
      }
      const Range mine = scaled(own({part.first / fold, part.last / fold}), fold);
      if (!mine.empty()) linear.kernel->multiply(product, mine);
    }
  }

  /// Multiplies the operands that were prepared for `rows` into the same rows of `out`.
  void multiply(const Linear& linear, Range rows, MatrixView<float> out, Range panels) const {
    Operands inputs = operands(linear);
    inputs.data += rows.first * inputs.pitch;
    inputs.count = rows.size();
    multiply(linear, inputs, out, rows.first, panels);
  }
  void multiply(const Linear& linear, Range rows, MatrixView<float> out) const {
    multiply(linear, rows, out, {0, linear.panels});
  }

  /// Multiplies the operands of the rows `picks` into consecutive rows of `out`.
  void multiply(const Linear& linear, std::span<const std::uint32_t> picks, MatrixView<float> out,
                size_t first_row) const {
    Operands inputs = operands(linear);
    inputs.picks = picks.data();
    inputs.count = picks.size();
    multiply(linear, inputs, out, first_row, {0, linear.panels});
  }

  /// `kv_head` counts the rank's own heads. One past the last is the filter's state.
  [[nodiscard]] HeadCache cache(const PageId* pages, size_t layer, size_t kv_head) const {
    return {team.cache.data() + layer * layout.layer_bytes + kv_head * layout.head_bytes, layout.page_bytes, pages};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

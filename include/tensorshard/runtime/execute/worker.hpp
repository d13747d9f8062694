// One thread of one rank, as a step sees it. Every thread of every rank runs the same steps on its own share.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/cache/page_store.hpp"
#include "tensorshard/core/barrier.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/meter.hpp"
#include "tensorshard/runtime/execute/pass.hpp"
#include "tensorshard/runtime/execute/weight_stream.hpp"
#include "tensorshard/runtime/execute/weights.hpp"
#include "tensorshard/runtime/execute/workspace.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Accelerator;

/// One rank's part of one `op::Attend`.
struct AttentionJob {
  const op::Attend* operation = nullptr;
  MatrixView<const float> queries;
  MatrixView<float> out;
  Split kv_split;
  Range heads;
  Range kv_heads;
  CachePlace cache;
  std::span<const PositionBias> bias;  ///< Empty, or for each of `heads`.
};

/// A rank's attention tasks, which the other ranks of its process may steal.
struct AttentionQueue {
  std::atomic<size_t> round = 0;  ///< Rises once the rest is set, and the queries and keys are ready.
  std::atomic<size_t> next_task = 0;
  AttentionJob job;
};

/// What the threads of a rank share.
struct Team {
  Team(Exchange& rank_exchange, size_t thread_count)
      : barrier(thread_count), exchange(rank_exchange), threads(thread_count), parts(exchange.size()) {}

  /// For one thread, while the others wait.
  void gather(MatrixView<float> matrix, FunctionRef<Block(size_t rank)> block_of) {
    for (size_t peer = 0; peer < parts.size(); ++peer) parts[peer] = block_of(peer);
    communication.run([&] { exchange.gather_matrix(matrix, parts); });
  }

  Barrier barrier;
  Exchange& exchange;
  size_t threads;
  std::vector<Block> parts;
  RankWeights weights;
  std::vector<AdaptedWeights> adapters;  ///< As in `ModelPlan`.
  Workspace space;
  Buffer attention_scratch;
  Buffer product_scratch;
  PageStore cache;
  Meter communication;
  WeightStream* stream = nullptr;
  Panels fetched;  ///< From the stream.
  AttentionQueue attention;
  std::vector<Team*> siblings;  ///< The other ranks, if all are in this process.
  Accelerator* device = nullptr;
};

/// It places the barriers. A step says how it deals its work, by calling `own_rows` or `begin_shared`, and all threads
/// make the same calls. Consecutive work on the same rows needs no barrier, since a row stays with its thread.
class Worker {
 public:
  /// The team has just passed a barrier.
  Worker(const ModelPlan& model_plan, const Pass& own_pass, Team& own_team, size_t own_thread)
      : plan(model_plan),
        partition(plan.partition),
        kernels(plan.kernels),
        pass(own_pass),
        team(own_team),
        space(team.space),
        weights(team.weights),
        rank(team.exchange.rank()),
        thread(own_thread) {}

  /// Waits until the team has finished all that it has begun.
  void sync() {
    if (phase_ != Phase::idle) team.barrier.wait();
    phase_ = Phase::idle;
  }

  /// For work in which a thread touches only its own `rows` of each matrix. Returns those.
  [[nodiscard]] Range own_rows(Range rows) {
    if (phase_ != Phase::rows || rows != rows_) sync();
    phase_ = Phase::rows;
    rows_ = rows;
    return own(rows);
  }

  /// For work that is dealt in any other way.
  void begin_shared() {
    sync();
    phase_ = Phase::shared;
  }

  [[nodiscard]] Range own(Range range) const {
    return shifted(even_part(range.size(), team.threads, thread), range.first);
  }

  /// Runs `action` on one thread while the others wait.
  void alone(FunctionRef<void()> action) {
    begin_shared();
    if (thread == 0) action();
    sync();
  }

  /// Afterwards every thread sees the block that each rank wrote.
  void gather(MatrixView<float> matrix, FunctionRef<Block(size_t rank)> block_of) {
    if (partition.ranks() > 1) alone([&] { team.gather(matrix, block_of); });
  }

  void gather(MatrixView<float> matrix, Range rows, const Split& split) {
    gather(matrix, [&](size_t peer) { return Block{rows, contributed_features(split, partition, peer)}; });
  }

  /// Sums rows of a private matrix over the ranks.
  void reduce(MatrixView<float> matrix, Range rows) {
    const std::span values(matrix[rows.first].data(), rows.size() * matrix.stride);
    alone([&] { team.communication.run([&] { team.exchange.all_reduce(values); }); });
  }

  [[nodiscard]] const Program& program() const { return pass.encodes ? plan.encoder : plan.decoder; }
  /// The tokens that a step of the program works on.
  [[nodiscard]] Range token_rows(size_t step) const {
    return step < program().caching_steps ? pass.all_rows() : pass.wanted_rows();
  }
  [[nodiscard]] MatrixView<float> buffer(BufferId id) const {
    return (pass.encodes ? space.encoder : space.decoder)[id];
  }
  /// Those of the row's adapter.
  [[nodiscard]] const RankWeights& weights_of(size_t row) const {
    return team.adapters.empty() ? weights : team.adapters[pass.tokens[row].adapter];
  }
  [[nodiscard]] Range features(const Split& split) const { return features_of(split, partition, rank); }
  [[nodiscard]] CachePlace cache(CacheId entry) const {
    return team.cache.place(entry, plan.graph.cache_entries[entry].kind);
  }

  const ModelPlan& plan;
  const Partition& partition;
  const Kernels& kernels;
  const Pass& pass;
  Team& team;
  Workspace& space;
  const RankWeights& weights;
  const size_t rank;
  const size_t thread;

 private:
  enum class Phase : std::uint8_t { idle, rows, shared };

  Phase phase_ = Phase::idle;
  Range rows_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

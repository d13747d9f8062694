// How long a plan's steps would take on ranks of given speeds. Pure arithmetic.
//
// An operation's reading and multiplying overlap. A collective waits for the slowest rank, and overlaps with nothing.
// All weights are taken to be resident.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/comm/algorithms.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// In bytes or operations a second, while all ranks run. A multiply-add is two operations. Each list is by rank.
struct Speeds {
  std::vector<double> bandwidth;
  std::vector<double> peak;
  std::vector<double> attention_peak;
  double link_latency = 0;    ///< The seconds of an empty round.
  double link_bandwidth = 0;  ///< What one rank receives.
};

struct Cost {
  double seconds = 0;
  double link_seconds = 0;  ///< A part of `seconds`.
  // Of all ranks together:
  double weight_bytes = 0;
  double cache_bytes = 0;
  double product_operations = 0;
  double attention_operations = 0;
  // Of the rank that receives the most in each collective:
  double rounds = 0;
  double link_bytes = 0;
};

/// The mean of the largest of `groups` counts, in each of which `trials` events have the probability `chance`.
inline double expected_most(size_t groups, size_t trials, double chance) {
  std::vector<double> odds{1};  // Of each count.
  for (size_t trial = 0; trial < trials; ++trial) {
    odds.push_back(0);
    for (size_t count = trial + 1; count > 0; --count) odds[count] += (odds[count - 1] - odds[count]) * chance;
    odds[0] *= 1 - chance;
  }
  double most = 0, at_most = 0;
  for (size_t count = 0; count < trials; ++count) most += 1 - std::pow(at_most += odds[count], groups);
  return most;
}

class Estimator {
 public:
  Estimator(const ModelPlan& plan, Speeds speeds)
      : plan_(plan), partition_(plan.partition), ranks_(partition_.ranks()), speeds_(std::move(speeds)), busy_(ranks_) {
    for (size_t rank = 0; rank < ranks_; ++rank)
      matrices_.push_back(LoadList(plan.graph, partition_, rank).weights.matrices);
  }

  /// One token for each of `batch` sequences that hold `depth`. With an encoder, `depth` is the source's length.
  Cost decode(size_t batch, size_t depth) {
    const size_t position = has_encoder() ? 0 : depth;
    run(plan_.decoder, {batch, {position, position + 1}, std::max<size_t>(depth, 1), true});
    return std::exchange(cost_, {});
  }

  /// One prompt, up to the logits of its last token. With an encoder, the prompt is the source.
  Cost prefill(size_t tokens, size_t chunk) {
    if (has_encoder()) run(plan_.encoder, {1, {0, tokens}, tokens, false});
    const size_t decoded = has_encoder() ? 1 : tokens;
    for_steps({0, decoded}, chunk, [&](Range part) { run(plan_.decoder, {1, part, tokens, part.last == decoded}); });
    return std::exchange(cost_, {});
  }

 private:
  struct Batch {
    size_t sequences;
    Range positions;  // Of each.
    size_t source_length;
    bool wants_logits;  // Those of the last position.
  };

  static double real(size_t count) { return static_cast<double>(count); }
  /// Nearly the longer time. But where the two are alike, as in small batches, neither hides the other fully.
  static double overlapped(double reading, double multiplying) { return std::hypot(reading, multiplying); }
  [[nodiscard]] bool has_encoder() const { return !plan_.encoder.steps.empty(); }
  [[nodiscard]] double rows() const { return real(batch_.sequences * batch_.positions.size()); }
  [[nodiscard]] double row_bytes(size_t width) const { return rows() * real(width * sizeof(float)); }

  void run(const Program& program, Batch batch) {
    batch_ = batch;
    for (size_t index = 0; index < program.steps.size(); ++index) {
      if (index == program.caching_steps && !batch.wants_logits) break;
      if (index == program.caching_steps) batch_.positions.first = batch.positions.last - 1;
      add_step(program.steps[index]);
    }
    wait_for_slowest();
  }

  void add_step(const Step& step) {
    if (step.kind == Step::Kind::reduce) return reduce(step.split.width);
    if (step.kind == Step::Kind::gather) return gather(step.split);
    const op::Operation* operation = step.kind == Step::Kind::compute ? &step.node->operation : nullptr;
    if (const auto* routed = std::get_if<op::Experts>(operation)) return add_experts(*routed);
    if (const auto* attend = std::get_if<op::Attend>(operation)) return add_attention(*attend, step);
    if (const auto* scan = std::get_if<op::Scan>(operation)) add_state(*scan, step);
    if (const auto* logits = std::get_if<op::Logits>(operation)) {
      for (size_t rank = 0; rank < ranks_; ++rank) multiply(rank, logits->matrix, rows());
      return gather(Split::features(plan_.vocabulary()));
    }
    for (size_t rank = 0; rank < ranks_; ++rank) {
      if (!step.matrices.empty()) {
        move(rank, row_bytes(matrices_[rank][step.matrices[0]].columns.size()));  // To make the operands.
        for (const MatrixId matrix : step.matrices) multiply(rank, matrix, rows());
      } else if (const auto* by_head = std::get_if<op::ProjectHeads>(operation)) {
        multiply(rank, by_head->matrix, rows());
      } else if (std::get_if<op::RouterLogits>(operation) != nullptr) {
        const size_t weights = step.node->inputs[0].width() * features_of(step.split, partition_, rank).size();
        product(rank, real(weights * sizeof(float)), 2 * real(weights) * rows());
      } else {
        const size_t matrices = step.inputs.size() + step.outputs.size();
        move(rank, row_bytes(matrices * features_of(step.split, partition_, rank).size()));
      }
    }
  }

  void add_attention(const op::Attend& operation, const Step& step) {
    const auto seen = [&](size_t position) { return operation.visible_keys(position, 0, batch_.source_length); };
    size_t pairs = 0;  // Of a query and a key, in one head of one sequence.
    for (const size_t position : indices(batch_.positions)) pairs += seen(position).size();
    const size_t keys = seen(batch_.positions.last - 1).last - seen(batch_.positions.first).first;
    const Split& kv_split = step.node->inputs[1].split;
    const HeadShape head = plan_.graph.cache_entries[operation.cache].head();
    const double key_bytes = real(plan_.attention.head_bytes(head)) / page_positions;
    for (size_t rank = 0; rank < ranks_; ++rank) {
      const double bytes =
          real(batch_.sequences * keys) * real(heads_of(kv_split, partition_, rank).size()) * key_bytes;
      const double operations = 2 * real(batch_.sequences) * real(pairs) * real(head.size + head.value_size()) *
                                real(heads_of(step.split, partition_, rank).size());
      cost_.cache_bytes += bytes;
      cost_.attention_operations += operations;
      busy_[rank] += overlapped(bytes / speeds_.bandwidth[rank], operations / speeds_.attention_peak[rank]);
    }
  }

  /// A pass reads and writes each state once. For each token, a float of it takes about four multiply-adds.
  void add_state(const op::Scan& operation, const Step& step) {
    if (operation.kind == op::Scan::Kind::convolution) return;
    for (size_t rank = 0; rank < ranks_; ++rank) {
      const double floats =
          real(heads_of(step.split, partition_, rank).size() * plan_.graph.cache_entries[operation.cache].floats);
      const double bytes = 2 * real(batch_.sequences * sizeof(float)) * floats, operations = 8 * rows() * floats;
      cost_.cache_bytes += bytes;
      cost_.attention_operations += operations;
      busy_[rank] += overlapped(bytes / speeds_.bandwidth[rank], operations / speeds_.attention_peak[rank]);
    }
  }

  /// Routing is taken to be even and independent. Groups of ranks wait for the one that has the most experts to read.
  void add_experts(const op::Experts& operation) {
    const double share = real(operation.chosen) / real(operation.count), used = 1 - std::pow(1 - share, rows());
    const size_t groups = partition_.expert_groups(), in_group = divide_up(operation.count, groups);
    const double crowding = groups == 1 ? 1 : expected_most(groups, in_group, used) / (real(in_group) * used);
    const auto project = [&](op::Project (op::Experts::*projection)(size_t) const) {
      for (size_t rank = 0; rank < ranks_; ++rank) {
        const double before = busy_[rank];
        for (const size_t expert : indices(partition_.experts(operation.count, rank))) {
          const MatrixId matrix = (operation.*projection)(expert).matrices.first;
          move(rank, share * row_bytes(matrices_[rank][matrix].columns.size() + matrices_[rank][matrix].rows.size()));
          multiply(rank, matrix, rows() * share, used);
        }
        busy_[rank] += (busy_[rank] - before) * (crowding - 1);
      }
    };
    const auto gather_routed = [&](const Split& split) {
      gather([&](size_t rank) {
        const double routes = share * real(partition_.experts(operation.count, rank).size());
        return routes * row_bytes(features_of(split, partition_, rank).size());
      });
    };
    const SplitRule& rule = plan_.graph.table.matrices[operation.down(0).matrices.first].split;
    const bool partial = cuts_inputs(rule, partition_);
    project(&op::Experts::up);
    if (!partial) gather_routed(rule.inputs);
    project(&op::Experts::down);
    if (!partial && groups > 1) gather_routed(rule.outputs);
  }

  /// `used` is the probability that the matrix is read at all.
  void multiply(size_t rank, MatrixId matrix, double tokens, double used = 1) {
    const Linear& linear = matrices_[rank][matrix];
    const size_t depth = linear.columns.size();
    product(rank, used * real(linear.panels * linear.kernel->panel_bytes(depth)),
            2 * tokens * real(linear.panels * panel_rows * depth));
  }

  void product(size_t rank, double bytes, double operations) {
    cost_.weight_bytes += bytes;
    cost_.product_operations += operations;
    busy_[rank] += overlapped(bytes / speeds_.bandwidth[rank], operations / speeds_.peak[rank]);
  }

  /// Norms, additions and the like cost what it takes to read and write their rows.
  void move(size_t rank, double bytes) { busy_[rank] += bytes / speeds_.bandwidth[rank]; }

  void gather(const Split& split) {
    gather([&](size_t rank) { return row_bytes(contributed_features(split, partition_, rank).size()); });
  }

  void gather(FunctionRef<double(size_t rank)> bytes_of) {
    double all = 0, least = bytes_of(0), most = 0;
    for (size_t rank = 0; rank < ranks_; ++rank) {
      all += bytes_of(rank);
      least = std::min(least, bytes_of(rank));
      most = std::max(most, bytes_of(rank));
    }
    exchange(std::ceil(most / real(SendBufferLayout(ranks_).capacity())), all - least);
  }

  void reduce(size_t width) {
    const double bytes = row_bytes(width), from_peers = bytes * real(ranks_ - 1);
    if (from_peers <= Algorithms::one_round_bytes) return exchange(1, from_peers);
    exchange(2 * std::ceil(bytes / real(SendBufferLayout(ranks_).capacity())), 2 * from_peers / real(ranks_));
  }

  void exchange(double rounds, double bytes) {
    if (ranks_ == 1) return;
    wait_for_slowest();
    const double seconds = rounds * speeds_.link_latency + bytes / speeds_.link_bandwidth;
    cost_.rounds += rounds;
    cost_.link_bytes += bytes;
    cost_.link_seconds += seconds;
    cost_.seconds += seconds;
  }

  void wait_for_slowest() {
    cost_.seconds += std::ranges::max(busy_);
    std::ranges::fill(busy_, 0);
  }

  const ModelPlan& plan_;
  const Partition& partition_;
  size_t ranks_;
  Speeds speeds_;
  std::vector<std::vector<Linear>> matrices_;  // By rank. They have sizes, but no weights.
  std::vector<double> busy_;                   // Each rank's seconds since the last collective.
  Batch batch_{};
  Cost cost_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

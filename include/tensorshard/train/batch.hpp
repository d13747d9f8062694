// The sequences of a step: which they are, which rank takes which, and in how many passes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/train/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

using Ids = std::span<const TokenId>;
using Dataset = std::span<const std::vector<TokenId>>;

/// The data as an endless stream, epoch after epoch. A place in it is one number, which holds for any batch and ranks.
class Stream {
 public:
  Stream(Dataset data, bool shuffle, std::uint64_t seed) : data_(data), shuffle_(shuffle), seed_(seed) {}

  std::vector<Ids> take(size_t position, size_t count) {
    std::vector<Ids> batch;
    for (const size_t place : indices({position, position + count})) {
      if (order_.empty() || place / data_.size() != epoch_) begin_epoch(place / data_.size());
      batch.emplace_back(data_[order_[place % data_.size()]]);
    }
    return batch;
  }

 private:
  void begin_epoch(size_t epoch) {
    epoch_ = epoch;
    order_.resize(data_.size());
    std::iota(order_.begin(), order_.end(), size_t{0});
    const std::uint64_t key = random_bits(seed_, epoch);
    for (size_t last = order_.size() - 1; shuffle_ && last > 0; --last) {
      std::swap(order_[last], order_[random_bits(key, last) % (last + 1)]);
    }
  }

  Dataset data_;
  bool shuffle_;
  std::uint64_t seed_;
  size_t epoch_ = 0;
  std::vector<size_t> order_;
};

/// The tokens of one forward and backward pass, a row each. A sequence's last token is only ever a target.
struct MicroBatch {
  std::vector<size_t> ids;
  std::vector<size_t> targets;
  std::vector<size_t> positions;
  std::vector<Range> sequences;

  [[nodiscard]] size_t rows() const { return ids.size(); }

  void add(Ids sequence) {
    sequences.push_back({rows(), rows() + sequence.size() - 1});
    for (size_t position = 0; position + 1 < sequence.size(); ++position) {
      ids.push_back(static_cast<size_t>(sequence[position]));
      targets.push_back(static_cast<size_t>(sequence[position + 1]));
      positions.push_back(position);
    }
  }
};

struct Assignment {
  std::vector<MicroBatch> passes;  ///< As many on every rank, so some may be empty.
  size_t tokens = 0;               ///< Predicted in the whole batch.
};

/// The longest sequences first, each to the rank that has the fewest tokens so far.
inline Assignment assign(std::span<const Ids> batch, size_t ranks, size_t rank, size_t chunk) {
  std::multimap<size_t, Ids, std::greater<>> by_rows;
  for (const Ids ids : batch) {
    if (ids.size() >= 2) by_rows.emplace(ids.size() - 1, ids);
  }
  struct Load {
    size_t tokens = 0;
    size_t passes = 0;
    size_t in_last_pass = 0;
  };
  std::vector<Load> loads(ranks);
  Assignment result{std::vector<MicroBatch>(1)};
  for (const auto& [rows, ids] : by_rows) {
    Load& load = *std::ranges::min_element(loads, {}, &Load::tokens);
    if (load.passes == 0 || load.in_last_pass + rows > chunk) load = {load.tokens, load.passes + 1, 0};
    load.tokens += rows;
    load.in_last_pass += rows;
    result.tokens += rows;
    result.passes.resize(std::max(result.passes.size(), load.passes));
    if (&load == &loads[rank]) result.passes[load.passes - 1].add(ids);
  }
  return result;
}

/// For the step that follows `done` others, as transformers' schedules with warm-up have it.
inline double learning_rate_after(size_t done, size_t steps, const TrainOptions& options) {
  const auto ratio = [](size_t a, size_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  if (done < options.warmup_steps) return options.learning_rate * ratio(done, options.warmup_steps);
  if (options.schedule == Schedule::constant) return options.learning_rate;
  const double progress = ratio(done - options.warmup_steps, steps - options.warmup_steps);
  return options.learning_rate * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

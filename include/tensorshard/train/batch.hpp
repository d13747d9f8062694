// The sequences of a step: which they are, which rank takes which, and in how many passes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/train/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

using Ids = std::span<const TokenId>;
using Dataset = std::span<const std::vector<TokenId>>;

/// What a model learns from. A decoder alone predicts each of `ids` but the first. With a `source`, which is for its
/// encoder, it predicts them all. A classifier has only a source.
struct Example {
  Ids ids;
  Ids source{};
  Ids labels{};  ///< See `TrainOptions`.
  Ids types{};
  std::span<const float> scores{};

  /// One for each row of logits.
  [[nodiscard]] Ids targets() const {
    const Ids all = labels.empty() ? ids : labels;
    return all.subspan(source.empty() && !all.empty() ? 1 : 0);
  }
  [[nodiscard]] size_t predictions() const {
    if (!scores.empty()) return 1;
    return targets().size() - (labels.empty() ? 0 : static_cast<size_t>(std::ranges::count(targets(), ignored_label)));
  }
  /// The tokens that the last stack reads.
  [[nodiscard]] size_t rows() const { return ids.empty() ? source.size() : targets().size(); }
};

/// The data as an endless stream, epoch after epoch. A place in it is one number, which holds for any batch and ranks.
class Stream {
 public:
  Stream(std::span<const Example> data, bool shuffle, std::uint64_t seed)
      : data_(data), shuffle_(shuffle), seed_(seed) {}

  std::vector<Example> take(size_t position, size_t count) {
    std::vector<Example> batch;
    for (const size_t place : indices({position, position + count})) {
      if (order_.empty() || place / data_.size() != epoch_) begin_epoch(place / data_.size());
      batch.push_back(data_[order_[place % data_.size()]]);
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

  std::span<const Example> data_;
  bool shuffle_;
  std::uint64_t seed_;
  size_t epoch_ = 0;
  std::vector<size_t> order_;
};

/// The ids that mean something to the model itself.
struct SpecialIds {
  TokenId decoder_start = 0;
  std::optional<TokenId> document_end{};
};

/// Sequences end to end, with a row for each token.
struct Tokens {
  std::vector<size_t> ids;
  std::vector<size_t> positions;
  std::vector<size_t> types;
  std::vector<size_t> document_starts;  ///< As positions.
  std::vector<Range> sequences;

  [[nodiscard]] size_t size() const { return ids.size(); }

  void add(TokenId first, Ids rest, std::optional<TokenId> document_end = {}, Ids own_types = {}) {
    sequences.push_back(shifted({0, 1 + rest.size()}, size()));
    for (size_t position = 0, start = 0; position <= rest.size(); ++position) {
      const TokenId id = position == 0 ? first : rest[position - 1];
      ids.push_back(static_cast<size_t>(id));
      positions.push_back(position);
      types.push_back(own_types.empty() ? 0 : static_cast<size_t>(own_types[position]));
      document_starts.push_back(start);
      if (id == document_end) start = position + 1;
    }
  }
};

/// The tokens of one forward and backward pass. A sequence's last token is only ever a target.
struct MicroBatch {
  Tokens source;
  Tokens inputs;
  std::vector<size_t> targets;
  std::vector<size_t> target_rows;  ///< The rows before the head that have those.
  size_t idle_rows = 0;             ///< The others, which need no logits.
  std::vector<std::span<const float>> scores;

  void add(const Example& example, const SpecialIds& special) {
    const Ids ids = example.ids;
    const bool alone = example.source.empty();
    if (!alone) source.add(example.source[0], example.source.subspan(1), {}, example.types);
    if (!ids.empty()) {
      inputs.add(alone ? ids[0] : special.decoder_start, ids.first(ids.size() - 1).subspan(alone ? 1 : 0),
                 special.document_end);
    }
    if (!example.scores.empty()) scores.push_back(example.scores);
    for (const TokenId target : example.targets()) {
      if (target == ignored_label) {
        ++idle_rows;
        continue;
      }
      target_rows.push_back(targets.size() + idle_rows);
      targets.push_back(static_cast<size_t>(target));
    }
  }
};

struct Assignment {
  std::vector<MicroBatch> passes;  ///< As many on every rank, so some may be empty.
  size_t predictions = 0;          ///< In the whole batch.
  size_t rows = 0;
};

/// The longest sequences first, each to the rank that has the fewest tokens so far.
inline Assignment assign(std::span<const Example> batch, const SpecialIds& special, size_t ranks, size_t rank,
                         size_t chunk) {
  std::multimap<size_t, Example, std::greater<>> by_rows;
  for (const Example& example : batch) {
    const size_t rows = example.rows() + (example.ids.empty() ? 0 : example.source.size());
    if (example.predictions() > 0) by_rows.emplace(rows, example);
  }
  struct Load {
    size_t tokens = 0;
    size_t passes = 0;
    size_t in_last_pass = 0;
  };
  std::vector<Load> loads(ranks);
  Assignment result{std::vector<MicroBatch>(1)};
  for (const auto& [rows, example] : by_rows) {
    Load& load = *std::ranges::min_element(loads, {}, &Load::tokens);
    if (load.passes == 0 || load.in_last_pass + rows > chunk) load = {load.tokens, load.passes + 1, 0};
    load.tokens += rows;
    load.in_last_pass += rows;
    result.predictions += example.predictions();
    result.rows += example.rows();
    result.passes.resize(std::max(result.passes.size(), load.passes));
    if (&load == &loads[rank]) result.passes[load.passes - 1].add(example, special);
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

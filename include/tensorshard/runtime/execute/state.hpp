// The steps that write the cache: recent rows, and the states of a scan.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "tensorshard/runtime/execute/worker.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The rows go through the cache, since the earlier ones may be from another pass.
inline void gather_recent(Worker& worker, const op::Recent& operation, MatrixView<const float> input,
                          MatrixView<float> out) {
  const CachePlace cache = worker.cache(operation.cache);
  const auto cached = [&](const PassToken& token, size_t position) {
    return reinterpret_cast<float*>(cache.of(token.tables).page_of(position)) +
           position % page_positions * input.columns;
  };
  for (const size_t row : indices(worker.own_rows(worker.pass.all_rows()))) {
    const PassToken& token = worker.pass.tokens[row];
    std::ranges::copy(input[row], cached(token, token.position));
  }
  worker.sync();
  for (const size_t row : indices(worker.own_rows(worker.pass.all_rows()))) {
    const PassToken& token = worker.pass.tokens[row];
    for (size_t tap = 0; tap < operation.taps; ++tap) {
      const size_t back = operation.taps - 1 - tap;
      const float* earlier = back > token.position ? nullptr : cached(token, token.position - back);
      for (size_t feature = 0; feature < input.columns; ++feature) {
        out[row][feature * operation.taps + tap] = earlier != nullptr ? earlier[feature] : 0.0F;
      }
    }
  }
}

/// The step of an `op::Scan`. A thread takes the same part of all the legs of a run, since each reads the last one's
/// state.
class ScanSchedule {
 public:
  ScanSchedule(Worker& worker, const op::Scan& operation, const Step& step)
      : worker_(worker),
        operation_(operation),
        step_(step),
        heads_(heads_of(step.split, worker.partition, worker.rank)) {}

  void run() {
    using Kind = op::Scan::Kind;
    worker_.begin_shared();
    if (operation_.kind == Kind::custom) return for_legs(heads_.size(), &ScanSchedule::call_recurrence);
    for (input_ = 0; input_ < operation_.convolution.inputs; ++input_)
      for_legs(divide_up(worker_.features(split_of(input_)).size(), panel_rows), &ScanSchedule::convolve);
    if (operation_.kind == Kind::convolution) return;
    worker_.begin_shared();
    for_legs(heads_.size() * strips(), &ScanSchedule::advance);
  }

 private:
  [[nodiscard]] const Split& split_of(size_t input) const { return step_.node->inputs[input].split; }
  [[nodiscard]] size_t strips() const { return divide_up(step_.split.head_size, strip_columns); }
  [[nodiscard]] size_t floats_of_head() const { return worker_.plan.graph.cache_entries[operation_.cache].floats; }

  /// `offset` floats into this rank's part of an entry. Null for `no_page`.
  [[nodiscard]] float* state(CacheId entry, PageId page, size_t offset) const {
    const CachePlace cache = worker_.cache(entry);
    return page == no_page ? nullptr : reinterpret_cast<float*>(cache.start + page * cache.page_bytes) + offset;
  }

  /// What `head` of the output reads of an input.
  [[nodiscard]] MatrixView<const float> of_head(size_t input, Range rows, size_t head) const {
    const Split& split = split_of(input);
    const Range own = shifted({0, split.head_size}, head / split.group * split.head_size);
    return worker_.buffer(step_.inputs[input]).block(rows, is_whole(split) ? Range{0, split.width} : own);
  }

  /// Deals `units` for each run. Those that are left over go to other threads each time, so that a batch spreads.
  void for_legs(size_t units, void (ScanSchedule::*work)(const StateLeg&, Range) const) const {
    const size_t threads = worker_.team.threads;
    for (const StateLeg& leg : worker_.pass.legs) {
      const Range mine = even_part(units, threads, (worker_.thread + threads - leg.run * units % threads) % threads);
      if (!mine.empty()) (this->*work)(leg, mine);
    }
  }

  void call_recurrence(const StateLeg& leg, Range own_heads) const {
    const Recurrence& step_once = worker_.plan.graph.recurrences[operation_.recurrence];
    const size_t floats = floats_of_head(), size = step_.split.head_size;
    std::array<std::span<const float>, op::Scan::max_inputs> inputs;
    for (const size_t own : indices(own_heads)) {
      const size_t head = heads_.first + own;
      const std::span now(state(operation_.cache, leg.to, own * floats), floats);
      if (leg.from == no_page) {
        std::ranges::fill(now, 0.0F);
      } else if (leg.from != leg.to) {
        std::copy_n(state(operation_.cache, leg.from, own * floats), floats, now.begin());
      }
      for (const size_t row : indices(leg.rows)) {
        for (size_t input = 0; input < step_.inputs.size(); ++input)
          inputs[input] = of_head(input, {row, row + 1}, head)[0];
        const std::span<float> output = worker_.buffer(step_.outputs[0])[row].subspan(head * size, size);
        std::ranges::fill(output, 0.0F);
        step_once({head, worker_.pass.tokens[row].position, {inputs.data(), step_.inputs.size()}, now, output});
      }
    }
  }

  /// The entry is [taps - 1, the rank's channels].
  void convolve(const StateLeg& leg, Range panels) const {
    const op::Convolution& convolution = operation_.convolution;
    const RankWeights& weights = worker_.weights_of(leg.rows.first);
    const Range all = worker_.features(split_of(input_)), own = intersect(scaled(panels, panel_rows), {0, all.size()});
    const Range columns = shifted(own, all.first);
    const size_t taps = convolution.taps, channel = convolution.first_channels[input_] + columns.first;
    const auto history = [&](PageId page) {
      return MatrixView<float>{state(convolution.first_cache + input_, page, own.first), taps - 1, own.size(),
                               all.size()};
    };
    const BufferId out = operation_.kind == op::Scan::Kind::convolution ? step_.outputs[0] : step_.inputs[input_];
    worker_.kernels.recurrences->convolve(
        {.weights = {weights.floats[convolution.weight] + channel * taps, own.size(), taps, taps},
         .bias = convolution.bias == no_parameter ? nullptr : weights.floats[convolution.bias] + channel,
         .activation = convolution.activation,
         .in = worker_.buffer(step_.inputs[input_]).block(leg.rows, columns),
         .out = worker_.buffer(out).block(leg.rows, columns),
         .before = history(leg.from),
         .after = history(leg.to)});
  }

  /// `own_strips` are counted through all the rank's heads.
  void advance(const StateLeg& leg, Range own_strips) const {
    const RankWeights& weights = worker_.weights_of(leg.rows.first);
    const bool delta = operation_.kind == op::Scan::Kind::delta_net;
    const size_t size = step_.split.head_size;
    for (const size_t own : indices({own_strips.first / strips(), divide_up(own_strips.last, strips())})) {
      const size_t head = heads_.first + own, top = own * strips();
      const Range part = intersect(own_strips, {top, top + strips()});
      const Range within{(part.first - top) * strip_columns, std::min((part.last - top) * strip_columns, size)};
      const Range columns = shifted(within, head * size);
      const size_t offset = part.first * (floats_of_head() / strips());
      worker_.kernels.recurrences->advance({.rule = delta ? StateRule::delta : StateRule::mamba,
                                            .queries = of_head(0, leg.rows, head),
                                            .keys = of_head(1, leg.rows, head),
                                            .values = worker_.buffer(step_.inputs[2]).block(leg.rows, columns),
                                            .steps = of_head(3, leg.rows, head),
                                            .strengths = delta ? of_head(4, leg.rows, head) : MatrixView<const float>(),
                                            .out = worker_.buffer(step_.outputs[0]).block(leg.rows, columns),
                                            .log_rate = weights.floats[operation_.log_rate][head],
                                            .step_bias = weights.floats[operation_.step_bias][head],
                                            .limits = operation_.limits,
                                            .skip = delta ? 0 : weights.floats[operation_.skip][head],
                                            .before = state(operation_.cache, leg.from, offset),
                                            .after = state(operation_.cache, leg.to, offset)});
    }
  }

  Worker& worker_;
  const op::Scan& operation_;
  const Step& step_;
  Range heads_;
  size_t input_ = 0;  // The one that is being convolved.
};

inline void scan(Worker& worker, const op::Scan& operation, const Step& step) {
  ScanSchedule(worker, operation, step).run();
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

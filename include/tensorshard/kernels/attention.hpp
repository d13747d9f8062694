// Flash-style attention over the paged cache.
//
// Keys and values are stored as weight panels, so scores and outputs both come from the matmul's register tiles. In a
// page, a head has page_positions / 16 panels of keys (a key per row), then panels of values (a feature per row).
// A latent head has only the keys, which are transposed into values as they are needed.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/kernels/rows.hpp"
#include "tensorshard/kernels/tile.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `Cache` is `FloatCache` or `Int8Cache`. It has the `Format` of the panels, the offset `values_at` of the values in a
/// page, `store` and `prepare_query`. One that is `quantized` also applies its scales to the scores and the weights.
template <class S, class Cache>
class Attention final : public AttentionKernel {
 public:
  [[nodiscard]] size_t head_bytes(HeadShape head) const override {
    if (!keys_only(head)) return Cache::values_at(head.size) + divide_up(head.size, panel_rows) * value_panel_bytes;
    const size_t read = round_up(head.latent, panel_rows);
    return Cache::values_at(head.size) + Format::panel_bytes(read - std::min(read, head.size));
  }

  [[nodiscard]] size_t scratch_bytes(HeadShape head) const override {
    return made_panels * value_panel_bytes +
           head.queries() * (score_stride + operand_stride(head.size) + softmax_state_floats(head.size)) *
               sizeof(float);
  }

  void store(const HeadCache& cache, size_t position, std::span<const float> key, std::span<const float> value,
             bool newest) const override {
    Cache::store(cache.page_of(position), position % page_positions, key, value, newest);
  }

  void attend(const AttentionTask& task, Range spans, float* states, std::byte* scratch) const override {
    const size_t stride = softmax_state_floats(task.head.value_size());
    auto* scores = reinterpret_cast<float*>(scratch + made_panels * value_panel_bytes);    // [queries, score_stride]
    float* operands = scores + task.head.queries() * score_stride;                         // [queries, operand_stride]
    float* span_states = operands + task.head.queries() * operand_stride(task.head.size);  // [queries, stride]

    Range all_keys = task.queries[0].keys;
    for (size_t row = 0; row < task.queries.size(); ++row) {
      const Query& query = task.queries[row];
      all_keys = {std::min(all_keys.first, query.keys.first), std::max(all_keys.last, query.keys.last)};
      auto* operand = reinterpret_cast<std::byte*>(operands + row * operand_stride(task.head.size));
      Cache::prepare_query({query.vector, task.head.size}, task.scale, operand);
      std::fill_n(states + row * stride, stride, 0.0F);
    }

    for (const size_t span : indices(spans)) {
      Range keys = intersect(all_keys, scaled({span, span + 1}, span_positions));
      if (keys.empty()) continue;
      keys.first = round_down(keys.first, page_positions);
      score(task, keys, operands, scores);
      for (size_t row = 0; row < task.queries.size(); ++row) {
        weigh(task, task.queries[row], keys, scores + row * score_stride, span_states + row * stride);
      }
      gather_values(task, keys, all_keys.last, scores, span_states + softmax_state_values, scratch);
      for (size_t row = 0; row < task.queries.size(); ++row) {
        merge(states + row * stride, span_states + row * stride, task.head.value_size());
      }
    }
  }

  void merge(float* state, const float* later, size_t value_size) const override {
    if (later[total] == 0) return;
    if (state[total] == 0) {
      std::copy_n(later, softmax_state_floats(value_size), state);
      return;
    }
    const float both = std::max(state[peak], later[peak]);
    const Floats old_share = exp<S>(S::set(state[peak] - both)), new_share = exp<S>(S::set(later[peak] - both));
    // This also merges the totals, which lie in the first vector.
    for (size_t i = 0; i < softmax_state_floats(value_size); i += S::lanes) {
      S::store(state + i, S::fma(S::load(later + i), new_share, S::mul(S::load(state + i), old_share)));
    }
    state[peak] = both;
  }

  void finish(const float* state, const float* sink, std::span<float> out) const override {
    const float sunk = sink == nullptr ? 0 : std::exp(*sink - state[peak]);
    const Floats factor = S::set(state[total] == 0 ? 0.0F : 1 / (state[total] + sunk));
    for_vectors<S>(out.size(),
                   [&](auto at) { at.store(out.data(), S::mul(at.load(state + softmax_state_values), factor)); });
  }

 private:
  using Format = typename Cache::Format;
  using Floats = typename S::Floats;
  static constexpr size_t peak = 0, total = 1;  // Places in a softmax state.
  static constexpr size_t score_stride = span_positions + panel_rows;
  static constexpr size_t value_panel_bytes = Format::panel_bytes(page_positions);
  static constexpr bool rough = requires { requires Format::narrow_operands; };  // Weights are rounded to bfloat16.
  static constexpr float masked = -std::numeric_limits<float>::infinity();

  static constexpr size_t made_panels = 8;  // Of a latent head's values at a time, so that they stay in L1.

  static bool keys_only(HeadShape head) { return head.latent > 0 && !Cache::quantized; }

  /// The floats from one query's operand to the next.
  static size_t operand_stride(size_t head_size) {
    return round_up(Format::operand_bytes(head_size), cache_line_bytes) / sizeof(float) + panel_rows;
  }

  /// How many of `count` positions are multiplied, the rest by zero. A quantised cache takes whole pages.
  static size_t multiplied(size_t count) { return Cache::quantized ? round_up(count, page_positions) : count; }

  /// Runs `tile`, as set up for the first query, for all queries.
  static void for_queries(const AttentionTask& task, Tile tile, const std::byte* inputs, size_t input_stride,
                          size_t panels) {
    const std::byte* weights = tile.weights;
    float* out = tile.out;
    tile.ahead_step = cache_line_bytes / divide_up(task.queries.size(), Format::tile_tokens);
    for_token_tiles<Format>(task.queries.size(), [&](Range rows) {
      for (const size_t row : indices(rows))
        tile.inputs[row - rows.first] = inputs + row * input_stride * sizeof(float);
      tile.weights = weights;
      tile.out = out + rows.first * tile.out_stride;
      TileRow<Format>::run(tile, rows.size(), panels);
    });
  }

  /// scores[query][key - keys.first], in whole panels. Meanwhile the page's values are prefetched, or the next keys.
  static void score(const AttentionTask& task, Range keys, const float* operands, float* scores) {
    for (size_t first = keys.first; first < keys.last; first += page_positions) {
      const std::byte* page = task.cache.page_of(first);
      if constexpr (Cache::quantized) Cache::prefetch_scales(page, task.head.size);
      const Tile tile{.weights = page,
                      .panel_bytes = Format::panel_bytes(task.head.size),
                      .depth = task.head.size,
                      .out = scores + (first - keys.first),
                      .out_stride = score_stride,
                      .ahead = keys_only(task.head)
                                   ? task.cache.page_of(std::min(first + page_positions, keys.last - 1))
                                   : page + Cache::values_at(task.head.size)};
      for_queries(task, tile, reinterpret_cast<const std::byte*>(operands), operand_stride(task.head.size),
                  divide_up(std::min(page_positions, keys.last - first), panel_rows));
    }
  }

  /// out[query] = the sum of weight * value, in key order. Meanwhile the next span's keys are prefetched.
  static void gather_values(const AttentionTask& task, Range keys, size_t key_end, const float* weights, float* out,
                            std::byte* made) {
    const Range panels{0, divide_up(task.head.value_size(), panel_rows)};
    for (size_t first = keys.first; first < keys.last; first += page_positions) {
      const std::byte* page = task.cache.page_of(first);
      const std::byte* ahead = task.cache.page_of(std::min(first + span_positions, key_end - 1));
      const size_t count = multiplied(std::min(page_positions, keys.last - first));
      const auto multiply = [&](const std::byte* values, Range part) {
        const Tile tile{.weights = values,
                        .panel_bytes = value_panel_bytes,
                        .depth = count,
                        .out = out + part.first * panel_rows,
                        .out_stride = softmax_state_floats(task.head.value_size()),
                        .resume = first > keys.first,
                        .ahead = ahead + part.first * value_panel_bytes};
        const auto* inputs = reinterpret_cast<const std::byte*>(weights) + Format::operand_bytes(first - keys.first);
        for_queries(task, tile, inputs, score_stride, part.size());
      };
      if (!keys_only(task.head)) {
        multiply(page + Cache::values_at(task.head.size), panels);
      } else if constexpr (!Cache::quantized) {
        for_steps(panels, made_panels, [&](Range part) {
          Cache::values_of_keys(page, task.head.size, count, part, made);
          multiply(made, part);
        });
      }
    }
  }

  /// Turns one query's scores into an operand of unnormalised weights, exactly zero for the keys that it cannot see.
  static void weigh(const AttentionTask& task, const Query& query, Range keys, float* scores, float* state) {
    const size_t count = round_up(multiplied(keys.size()), panel_rows);
    const Range seen = intersect(query.keys, keys);
    unroll<softmax_state_values / S::lanes>([&](auto i) { S::store(state + i * S::lanes, S::set(0.0F)); });
    if (seen.empty()) {
      std::fill_n(scores, count, 0.0F);
      return;
    }
    if constexpr (Cache::quantized) {
      for (size_t key = 0; key < count; key += page_positions) {
        Cache::scale_scores(task.cache.page_of(keys.first + key), task.head.size, scores + key);
      }
    }
    for (size_t key = 0; task.soft_cap != 0 && key < count; key += S::lanes) {
      S::store(scores + key, soft_cap<S>(S::load(scores + key), task.soft_cap));
    }
    if (query.bias != nullptr)
      add_position_bias<S>(*query.bias, query.position, task.scale, {keys.first, keys.first + count}, scores);
    std::fill(scores, scores + (seen.first - keys.first), masked);
    std::fill(scores + (seen.last - keys.first), scores + count, masked);

    std::array<Floats, panel_rows / S::lanes> peaks;
    peaks.fill(S::set(masked));
    for (size_t key = 0; key < count; key += panel_rows) {
      unroll<peaks.size()>([&](auto i) { peaks[i] = S::max(peaks[i], S::load(scores + key + i * S::lanes)); });
    }
    for (const Floats other : peaks) peaks[0] = S::max(peaks[0], other);
    const float highest = S::maximum(peaks[0]);

    auto* operand = reinterpret_cast<std::byte*>(scores);
    Floats sum = S::set(0.0F);
    for (size_t key = 0; key < count; key += S::lanes) {
      const Floats weights = exp<S, rough>(S::sub(S::load(scores + key), S::set(highest)));
      sum = S::add(sum, weights);
      if constexpr (Cache::quantized) {
        S::store(scores + key, weights);
      } else {
        Format::store_operand(WholeVector<S>{key}, operand, weights);
      }
    }
    if constexpr (Cache::quantized) {
      for (size_t key = 0; key < count; key += page_positions) {
        Cache::prepare_weights(task.cache.page_of(keys.first + key), task.head.size, scores + key,
                               operand + Format::operand_bytes(key));
      }
    }
    state[peak] = highest;
    state[total] = S::sum(sum);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

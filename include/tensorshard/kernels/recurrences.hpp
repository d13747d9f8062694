// The causal convolution and the matrix states of DeltaNet and Mamba-2. A prompt goes token by token, as decoding does:
// the chunked forms would round otherwise, and a state that stays in the first-level cache is fast enough.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "tensorshard/kernels/activation.hpp"
#include "tensorshard/kernels/recurrence_kernel.hpp"
#include "tensorshard/simd/transpose.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

template <class S>
class Recurrences final : public RecurrenceKernel {
 public:
  void convolve(const ConvolutionTask& task) const override {
    for_steps({0, task.in.columns}, block_channels, [&](Range channels) { convolve_block(task, channels); });
  }

  void advance(const MatrixStateTask& task) const override {
    const size_t depth = task.keys.columns;
    if (task.before == nullptr) std::fill_n(task.after, state_floats(depth, task.out.columns), 0.0F);
    const float* from = task.before != nullptr ? task.before : task.after;
    std::array<Gates, block_tokens> gates;
    for_steps({0, task.out.rows}, block_tokens, [&](Range tokens) {
      for (const size_t token : indices(tokens)) gates[token - tokens.first] = gates_of(task, token);
      for_steps({0, task.out.columns}, tile_columns, [&](Range columns) {
        const Tile tile{tokens, columns, gates.data(), from + columns.first * depth,
                        task.after + columns.first * depth};
        task.rule == StateRule::delta ? advance_tile<true>(task, tile) : advance_tile<false>(task, tile);
      });
      from = task.after;
    });
  }

 private:
  using Floats = typename S::Floats;

  static constexpr size_t block_channels = 256;
  static constexpr size_t block_tokens = 64;
  /// A tile has three vectors in registers for each of these. With keys of 128 its state takes at most 16 KiB.
  static constexpr size_t tile_vectors = S::registers >= 32 && S::lanes < 16 ? 4 : 2;
  static constexpr size_t tile_columns = tile_vectors * S::lanes;
  static_assert(strip_columns % tile_columns == 0);

  using TileRow = std::array<Floats, tile_vectors>;

  /// Both rules in one form: S = decay * S + k x write * (v + recall * kS), and out = read * qS + skip * v.
  struct Gates {
    float decay, write, recall, read;
  };

  struct Tile {
    Range tokens, columns;
    const Gates* gates;
    const float* before;  // [key size, tile_columns], like `after`.
    float* after;
  };

  using TapRows =
      std::array<std::array<float, spread_pitch(block_channels * sizeof(float)) / sizeof(float)>, most_taps>;

  /// Checkpoints keep a channel's taps together. Nearly all have four, which turn in registers.
  static void transpose_taps(MatrixView<const float> weights, TapRows& rows) {
    const size_t turned = weights.columns == 4 ? round_down(weights.rows, 4) : 0;
    for (size_t first = 0; first < turned; first += 4) {
      Square<float, 4>::transpose([&](size_t channel) TENSORSHARD_INLINE { return weights[first + channel].data(); },
                                  [&](size_t tap) TENSORSHARD_INLINE { return &rows[tap][first]; });
    }
    for (size_t tap = 0; tap < weights.columns; ++tap) {
      for (size_t channel = turned; channel < weights.rows; ++channel) rows[tap][channel] = weights[channel][tap];
    }
  }

  static void convolve_block(const ConvolutionTask& task, Range channels) {
    constexpr size_t rows_ahead = 4;
    const size_t taps = task.weights.columns, count = channels.size();
    // Decoding finds the earlier inputs in no cache, and they are too short for the prefetchers.
    for (size_t tap = 0; task.before.data != nullptr && tap + 1 < taps; ++tap) {
      for (size_t first = channels.first; first < channels.last; first += cache_line_bytes / sizeof(float))
        __builtin_prefetch(&task.before[tap][first]);
    }
    alignas(cache_line_bytes) TapRows weights, ring;
    transpose_taps(task.weights.block(channels, {0, taps}), weights);
    for (size_t tap = 0; tap + 1 < taps; ++tap) {
      task.before.data == nullptr ? std::fill_n(ring[tap].data(), count, 0.0F)
                                  : std::copy_n(&task.before[tap][channels.first], count, ring[tap].data());
    }

    const float* bias = task.bias != nullptr ? task.bias + channels.first : nullptr;
    std::array<float*, most_taps> inputs{};  // The rows of the ring, the oldest first.
    for (size_t tap = 0; tap < taps; ++tap) inputs[tap] = ring[tap].data();
    for (size_t token = 0; token < task.in.rows; ++token) {
      const float* in = &task.in[token][channels.first];
      const float* ahead = &task.in[std::min(token + rows_ahead, task.in.rows - 1)][channels.first];
      float* out = &task.out[token][channels.first];
      for_vectors<S>(count, [&](auto at) TENSORSHARD_INLINE {
        __builtin_prefetch(ahead + at.first);
        const Floats newest = at.load(in);
        Floats sum = bias != nullptr ? at.load(bias) : S::set(0.0F);
        for (size_t tap = 0; tap + 1 < taps; ++tap)
          sum = S::fma(at.load(weights[tap].data()), at.load(inputs[tap]), sum);
        sum = S::fma(at.load(weights[taps - 1].data()), newest, sum);
        at.store(inputs[taps - 1], newest);
        at.store(out, activate<S>(task.activation, sum));
      });
      std::rotate(inputs.begin(), inputs.begin() + 1, inputs.begin() + static_cast<std::ptrdiff_t>(taps));
    }
    for (size_t tap = 0; tap + 1 < taps; ++tap) std::copy_n(inputs[tap], count, &task.after[tap][channels.first]);
  }

  static float inverse_length(std::span<const float> row) {
    constexpr float epsilon = 1e-6F;  // Fixed in the models' code.
    Floats squares = S::set(0.0F);
    for_vectors<S>(row.size(), [&](auto at) {
      const Floats x = at.load(row.data());
      squares = S::fma(x, x, squares);
    });
    return 1 / std::sqrt(S::sum(squares) + epsilon);
  }

  /// The lengths of the query and the key go into the gates, so that no unit vectors are stored.
  [[gnu::noinline]] static Gates gates_of(const MatrixStateTask& task, size_t token) {
    const float raw = task.steps[token][0] + task.step_bias;
    const float softplus = raw > 20 ? raw : std::log1p(std::exp(raw));
    const float step = std::clamp(softplus, task.limits.least, task.limits.most);
    const float decay = std::exp(-step * std::exp(task.log_rate));
    if (task.rule == StateRule::mamba) return {decay, step, 0, 1};
    const float key_scale = inverse_length(task.keys[token]);
    return {decay, key_scale / (1 + std::exp(-task.strengths[token][0])), -decay * key_scale,
            inverse_length(task.queries[token]) / std::sqrt(static_cast<float>(task.keys.columns))};
  }

  /// One pass over the state updates it, reads it with the token's query, and with the next token's key.
  template <bool Recalls>
  [[gnu::noinline]] static void advance_tile(const MatrixStateTask& task, const Tile& tile) {
    const size_t depth = task.keys.columns, width = tile.columns.size();
    const float* from = tile.before;
    float* const to = tile.after;
    TileRow recalled, written, read;
    unroll<tile_vectors>([&](auto i) TENSORSHARD_INLINE { recalled[i] = S::set(0.0F); });
    const float* first_key = task.keys[tile.tokens.first].data();
    for (size_t row = 0; Recalls && row < depth; ++row) {
      unroll<tile_vectors>([&](auto i) TENSORSHARD_INLINE {
        recalled[i] = S::fma(S::set(first_key[row]), S::load(from + row * tile_columns + i * S::lanes), recalled[i]);
      });
    }

    std::array<float, tile_columns> staged_values{}, staged_out;  // For a tile that is not full.
    for (const size_t token : indices(tile.tokens)) {
      const Gates& gates = tile.gates[token - tile.tokens.first];
      const size_t next = std::min(token + 1, tile.tokens.last - 1);
      const float *query = task.queries[token].data(), *key = task.keys[token].data();
      const float *next_key = task.keys[next].data(), *values = &task.values[token][tile.columns.first];
      float* const out = &task.out[token][tile.columns.first];
      if (width < tile_columns) values = std::copy_n(values, width, staged_values.data()) - width;

      unroll<tile_vectors>([&](auto i) TENSORSHARD_INLINE {
        __builtin_prefetch(&task.values[next][tile.columns.first] + i * S::lanes);
        const Floats value = S::load(values + i * S::lanes);
        written[i] = S::mul(S::set(gates.write), Recalls ? S::fma(S::set(gates.recall), recalled[i], value) : value);
        recalled[i] = read[i] = S::set(0.0F);
      });
      const Floats decay = S::set(gates.decay);
      for (size_t row = 0; row < depth; ++row) {
        const Floats k = S::set(key[row]), q = S::set(query[row]), next_k = S::set(next_key[row]);
        unroll<tile_vectors>([&](auto i) TENSORSHARD_INLINE {
          const size_t place = row * tile_columns + i * S::lanes;
          const Floats state = S::fma(k, written[i], S::mul(decay, S::load(from + place)));
          S::store(to + place, state);
          read[i] = S::fma(q, state, read[i]);
          if constexpr (Recalls) recalled[i] = S::fma(next_k, state, recalled[i]);
        });
      }
      unroll<tile_vectors>([&](auto i) TENSORSHARD_INLINE {
        S::store((width < tile_columns ? staged_out.data() : out) + i * S::lanes,
                 S::fma(S::set(task.skip), S::load(values + i * S::lanes), S::mul(S::set(gates.read), read[i])));
      });
      if (width < tile_columns) std::copy_n(staged_out.data(), width, out);
      from = to;
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The tokens to calibrate on: windows of the user's text, or else the model's own samples.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/core/random.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/train/batch.hpp"
#include "tensorshard/train/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

using Sequences = std::vector<std::vector<TokenId>>;
/// Hears what part of a task is done, and throws if it is cancelled.
using Advance = FunctionRef<void(size_t done, size_t total)>;

/// Turns logits into probabilities, and draws a token by them. `fraction` is uniform in [0, 1).
inline size_t draw_token(std::span<float> row, double fraction, const training::Kernels& kernels) {
  kernels.derivatives.softmax(row, 1, 1);
  size_t id = 0;
  while (id + 1 < row.size() && (fraction -= row[id]) >= 0) ++id;
  return id;
}

/// Draws `tokens` from the model's own distribution, in sequences of up to `context`. Each begins with `start`, if
/// there is one, and then a random token, which sends it to a subject of its own.
inline Sequences own_samples(Engine& engine, std::optional<TokenId> start, size_t tokens, size_t context,
                             const training::Kernels& kernels, Advance advance) {
  const size_t vocabulary = engine.info().vocabulary, count = divide_up(tokens, context), length = tokens / count;
  const detail::Backend& backend = backend_of(engine);
  const size_t at_once = std::clamp<size_t>(backend.room().cache_bytes / backend.cache_bytes_for_new(0, length), 1, 32);
  Sequences samples(count);
  std::vector<float> logits;
  for_steps({0, count}, at_once, [&](Range batch) {
    std::vector<Sequence> sequences;
    for (const size_t index : indices(batch)) {
      sequences.push_back(engine.new_sequence());
      if (start) samples[index].push_back(*start);
      samples[index].push_back(static_cast<TokenId>(random_bits(index, 0) % vocabulary));
    }
    for (size_t made = samples[batch.first].size(); made < length; ++made) {
      advance(batch.first * length + batch.size() * made, count * length);
      std::vector<Request> requests;
      for (const size_t index : indices(batch)) {
        Sequence& sequence = sequences[index - batch.first];
        requests.push_back({&sequence, std::span(samples[index]).subspan(sequence.size())});
      }
      const std::span<const Result> results = engine.step(requests);
      for (const size_t index : indices(batch)) {
        const std::span<const float> row = results[index - batch.first].logits[0];
        logits.assign(row.begin(), row.end());
        samples[index].push_back(static_cast<TokenId>(draw_token(logits, random_fraction(index, made), kernels)));
      }
    }
  });
  return samples;
}

/// Cuts `text` into windows of up to `context`, and takes about `tokens` of them, evenly from all of it. Short windows
/// share a batch.
inline std::vector<training::MicroBatch> batches_of(std::span<const std::vector<TokenId>> text, size_t tokens,
                                                    size_t context, std::optional<TokenId> document_end) {
  size_t total = 0, passed = 0, taken = 0;
  for (const std::vector<TokenId>& ids : text) total += ids.size();
  const double share = static_cast<double>(tokens) / static_cast<double>(total);
  std::vector<training::MicroBatch> batches;
  for (const std::span<const TokenId> ids : text) {
    for_steps({0, ids.size()}, context, [&](Range window) {
      const double due = share * static_cast<double>(std::exchange(passed, passed + window.size()));
      if (static_cast<double>(taken) > due) return;
      if (batches.empty() || batches.back().inputs.size() + window.size() > context) batches.emplace_back();
      batches.back().inputs.add(ids[window.first], ids.subspan(window.first + 1, window.size() - 1), document_end);
      taken += window.size();
    });
  }
  return batches;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration

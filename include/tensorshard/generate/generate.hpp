// Continuing a ragged batch of prompts, or a sequence, on token ids.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/generate/job.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// `errors` is empty, or has for each prompt the reason why it has no ids, if there is one.
std::vector<Completion> generate_ids(Engine& engine, std::span<const std::vector<TokenId>> prompts,
                                     std::span<const std::string> errors, const GenerateOptions& options,
                                     const TokenCallback& on_token, const Detokenizers& detokenizers,
                                     Sequence* continued = nullptr);

/// If it throws, `sequence` has not changed.
inline Completion continue_sequence(Engine& engine, Sequence& sequence, std::span<const TokenId> ids,
                                    const GenerateOptions& options, const TokenCallback& on_token,
                                    const Detokenizers& detokenizers) {
  Backend& backend = backend_of(engine);
  const auto claim = backend.claim();
  backend.check_sequence(&sequence);
  std::vector<TokenId> all(sequence.ids().begin(), sequence.ids().end());
  all.insert(all.end(), ids.begin(), ids.end());
  backend.broadcast_whole(all);
  backend.check_prompt(all);
  Sequence grown = sequence.fork();
  Completion completion = std::move(generate_ids(engine, {&all, 1}, {}, options, on_token, detokenizers, &grown)[0]);
  if (completion.finish_reason == FinishReason::cancelled && completion.ids.empty()) return completion;

  // No step has run the last token. The one that follows the model's last position never can.
  all.insert(all.end(), completion.ids.begin(), completion.ids.end());
  if (const size_t limit = engine.info().position_limit; limit > 0 && all.size() > limit) all.resize(limit);
  const std::span<const TokenId> ran = grown.ids();  // After a search, these may be another beam's.
  grown.truncate(static_cast<size_t>(std::ranges::mismatch(ran, all).in1 - ran.begin()));
  if (grown.size() < all.size()) engine.forward(grown, std::span(all).subspan(grown.size()), Rows::none);
  sequence = std::move(grown);
  return completion;
}

}  // namespace detail

/// Returns `options.n` completions for each prompt. A prompt continues in the same way alone and in any batch. One that
/// cannot run throws if it is alone, and in a batch ends with `FinishReason::error`. The callbacks are called on rank 0
/// only.
inline std::vector<Completion> generate(Engine& engine, std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  return detail::generate_ids(engine, prompts, {}, options, on_token, {});
}

/// Appends `ids` to the sequence, and then the completion's. If it throws, or is cancelled before its first token, the
/// sequence has not changed.
inline Completion generate(Engine& engine, Sequence& sequence, std::span<const TokenId> ids,
                           const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  return detail::continue_sequence(engine, sequence, ids, options, on_token, {});
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/generate/generate_impl.hpp"
#endif

// Whisper's timestamps: where they may come, and how they cut a window's tokens into segments.
#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "tensorshard/audio/speech_config.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline void forbid_tokens(std::span<float> scores, size_t first, size_t last) {
  for (size_t id = first; id < std::min(last, scores.size()); ++id)
    scores[id] = -std::numeric_limits<float>::infinity();
}

/// A window opens with a timestamp. After that they come in pairs, which end one segment and start the next, unless the
/// window ends after the first. They never go back.
inline void restrict_timestamps(const SpeechConfig& config, std::span<const TokenId> said, std::span<float> scores) {
  const size_t zero = static_cast<size_t>(config.no_timestamps) + 1, count = said.size();
  const auto is_time = [&](TokenId id) { return id > config.no_timestamps; };
  forbid_tokens(scores, said.empty() ? 0 : zero - 1, zero);
  if (said.empty()) {
    forbid_tokens(scores, zero + std::min(config.latest_first_timestamp, scores.size()) + 1, scores.size());
    return;
  }
  const bool closes = is_time(said.back()) && count > 1 && !is_time(said[count - 2]);
  if (closes) forbid_tokens(scores, 0, static_cast<size_t>(config.end));
  if (is_time(said.back()) && !closes) forbid_tokens(scores, zero, scores.size());
  if (const auto latest = std::find_if(said.rbegin(), said.rend(), is_time); latest != said.rend())
    forbid_tokens(scores, zero, static_cast<size_t>(*latest) + (closes ? 0 : 1));
}

/// If all timestamps together are likelier than any other token, the best of them is chosen.
inline TokenId best_with_timestamps(const SpeechConfig& config, std::span<const float> scores) {
  const auto zero = scores.begin() + config.no_timestamps + 1;
  const auto word = std::max_element(scores.begin(), zero), time = std::max_element(zero, scores.end());
  float odds = 0;  // Against the best word.
  for (const float score : std::span(zero, scores.end())) odds += std::isinf(score) ? 0 : std::exp(score - *word);
  return static_cast<TokenId>((odds > 1 ? time : word) - scores.begin());
}

/// Times are in frames from the window's start.
struct WindowCut {
  struct Piece {
    Range tokens;
    Range frames;
  };
  std::vector<Piece> pieces;
  size_t advance = 0;  ///< To the start of the next window.
};

/// `frames` are those of the audio in the window. A segment that the window's end has cut off is left to the next.
inline WindowCut cut_window(const SpeechConfig& config, std::span<const TokenId> ids, size_t frames) {
  const size_t count = ids.size();
  const auto is_time = [&](size_t index) { return ids[index] > config.no_timestamps; };
  const auto frame_of = [&](size_t index) {
    return is_time(index) ? op::Frames::stride * static_cast<size_t>(ids[index] - config.no_timestamps - 1) : 0;
  };
  WindowCut cut{{}, frames};
  size_t first = 0, latest = 0;
  const auto close = [&](size_t last) {
    cut.pieces.push_back({{first, last + 1}, {frame_of(first), frame_of(last)}});
    first = last + 1;
  };
  for (size_t index = 0; index < count; ++index) {
    if (!is_time(index)) continue;
    latest = frame_of(index);
    if (index + 1 < count && is_time(index + 1)) close(index);
  }
  if (cut.pieces.empty()) {
    cut.pieces.push_back({{0, count}, {0, latest > 0 ? latest : frames}});
  } else if (is_time(count - 1) && !is_time(count - 2)) {
    close(count - 1);
  } else {
    WindowCut::Piece& last = cut.pieces.back();
    ++last.tokens.last;  // It keeps both timestamps of the pair.
    if (last.frames.last > 0) cut.advance = last.frames.last;
  }
  return cut;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

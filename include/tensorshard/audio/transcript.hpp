// What transcribing takes and gives.
#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct TranscriptSegment {
  double start = 0;  ///< In seconds.
  double end = 0;
  std::string text{};          ///< Like the whole text, it usually starts with a space.
  std::vector<TokenId> ids{};  ///< With their timestamps.
};

struct Transcript {
  std::string text{};
  std::string language{};  ///< The code of the one that is spoken, such as "en".
  double seconds = 0;      ///< Of the audio.
  std::vector<TranscriptSegment> segments{};
};

struct TranscribeOptions {
  std::string language{};   ///< A code or an English name. If empty, it is detected.
  bool translate = false;   ///< Into English.
  bool timestamps = false;  ///< Otherwise audio of up to 30 s is one segment. Longer audio always has them.
  std::string adapter{};
  std::function<void(const TranscriptSegment&)> on_segment{};
  std::stop_token stop{};  ///< Rank 0's ends the job on all ranks, with `Cancelled`.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

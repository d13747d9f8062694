// Greedy decoding of one window of audio after another. Every rank runs it, and rank 0 chooses.
#pragma once

#include <algorithm>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/audio/timestamps.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class WindowDecoder {
 public:
  struct Settings {
    const SpeechConfig::Language* language = nullptr;  ///< If null, the first window decides.
    bool translates = false;
    bool timestamps = false;
    std::string adapter;
    std::stop_token stop;
  };

  WindowDecoder(Engine& engine, const SpeechConfig& config, Settings settings)
      : engine_(engine), info_(engine.info()), config_(config), settings_(std::move(settings)) {}

  [[nodiscard]] std::string language() const { return settings_.language != nullptr ? settings_.language->code : "en"; }

  /// The tokens after the prompt, without the end token.
  std::vector<TokenId> decode(MatrixView<const float> frames) {
    Sequence sequence = engine_.new_audio_sequence(frames, settings_.adapter);
    std::vector<TokenId> next{info_.decoder_start}, said;
    if (!config_.languages.empty()) {
      if (settings_.language == nullptr) detect_language(engine_.forward(sequence, std::exchange(next, {}))[0]);
      next.push_back(settings_.language->id);
      next.push_back(settings_.translates ? config_.translate : config_.transcribe);
    }
    if (!settings_.timestamps) next.push_back(config_.no_timestamps);

    const size_t room = info_.position_limit - std::min(info_.position_limit, sequence.size() + next.size());
    const size_t most = std::min(room, info_.rules.max_new_tokens.value_or(info_.rules.max_length.value_or(room)));
    while (said.size() < most) {
      const TokenId id = agreed(choose(engine_.forward(sequence, next)[0], said));
      if (id == config_.end) break;
      said.push_back(id);
      next.assign(1, id);
    }
    return said;
  }

 private:
  /// Rank 0's choice, or its wish to stop.
  TokenId agreed(TokenId choice) {
    if (settings_.stop.stop_requested()) choice = -1;
    backend_of(engine_).broadcast(std::span(&choice, 1));
    if (choice < 0) fail<Cancelled>("transcribing was cancelled");
    return choice;
  }

  void detect_language(std::span<const float> logits) {
    const std::vector<SpeechConfig::Language>& all = config_.languages;
    const auto best = std::ranges::max_element(
        all, {}, [&](const SpeechConfig::Language& each) { return logits[static_cast<size_t>(each.id)]; });
    settings_.language = &*std::ranges::find(all, agreed(best->id), &SpeechConfig::Language::id);
  }

  TokenId choose(std::span<const float> logits, std::span<const TokenId> said) {
    scores_.assign(logits.begin(), logits.end());
    const auto suppress = [&](const std::vector<TokenId>& ids) {
      for (const TokenId id : ids) forbid_tokens(scores_, static_cast<size_t>(id), static_cast<size_t>(id) + 1);
    };
    suppress(info_.rules.suppress_tokens);
    if (said.empty()) suppress(info_.rules.begin_suppress_tokens);
    if (!settings_.timestamps) return static_cast<TokenId>(std::ranges::max_element(scores_) - scores_.begin());
    restrict_timestamps(config_, said, scores_);
    return best_with_timestamps(config_, scores_);
  }

  Engine& engine_;
  const ModelInfo& info_;
  const SpeechConfig& config_;
  Settings settings_;
  std::vector<float> scores_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

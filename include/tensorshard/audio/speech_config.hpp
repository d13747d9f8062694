// What a Whisper folder says about its audio, and about the tokens that steer its decoder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/audio/languages.hpp"
#include "tensorshard/audio/spectrogram.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/models/whisper.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class SpeechConfig {
 public:
  struct Language {
    std::string code;
    TokenId id = 0;
  };

  [[gnu::cold]] explicit SpeechConfig(const std::filesystem::path& folder) {
    const Config model = config_at(folder);
    if (!models::Whisper::accepts(model)) model.refuse("model_type", "only Whisper can transcribe");
    const Dimensions sizes = models::Whisper::read(model);
    vocabulary = sizes.vocabulary;
    window = sizes.encoder_parts.audio_frames;
    bins = sizes.encoder_parts.mel_bins;
    if (const std::filesystem::path file = folder / "preprocessor_config.json"; is_present(file))
      check_front_end(Config(file));

    const Config generation(folder / "generation_config.json");
    end = token(generation, "eos_token_id");
    no_timestamps = token(generation, "no_timestamps_token_id");
    if (end > no_timestamps || static_cast<size_t>(no_timestamps) + 1 == vocabulary)
      generation.refuse("no_timestamps_token_id", "it must follow the end token, and precede the timestamps");
    latest_first_timestamp = generation.get<size_t>("max_initial_timestamp_index", vocabulary);
    always_timestamps = generation.get("return_timestamps", false);
    if (generation.get("is_multilingual", generation.has("lang_to_id"))) read_languages(generation, model);
  }

  /// Null where there is none to choose: with an empty `name`, or a model that has only English.
  [[nodiscard]] const Language* language(const std::string& name) const {
    const std::string code = spoken_language_code(name);
    if (name.empty() || (languages.empty() && code == "en")) return nullptr;
    if (languages.empty()) fail<InvalidArgument>("this model knows only English, not the language \"", name, "\"");
    const auto found = std::ranges::find(languages, code, &Language::code);
    if (found != languages.end()) return &*found;
    std::string known;
    for (const Language& each : languages) known += concat(" ", each.code);
    fail<InvalidArgument>("the model has no language \"", name, "\": give the English name or the code of one of",
                          known);
  }

  size_t vocabulary = 0;
  size_t window = 0;  ///< In frames.
  size_t bins = 0;
  TokenId end = 0;            ///< Text comes before it,
  TokenId no_timestamps = 0;  ///< and the timestamps after this.
  size_t latest_first_timestamp = 0;
  bool always_timestamps = false;

  // A model that has only English has none of the rest.
  std::vector<Language> languages;
  TokenId transcribe = 0, translate = 0;
  std::string own_language;  ///< What a fine-tuned model may be set to.
  bool translates = false;

 private:
  [[nodiscard]] TokenId token(const Config& file, std::string_view key) const {
    const auto id = file.get<size_t>(key);
    if (id >= vocabulary) file.refuse(key, "that is outside the vocabulary");
    return static_cast<TokenId>(id);
  }

  [[gnu::cold]] void check_front_end(const Config& file) const {
    for (const auto& [key, value] : {std::pair{"sampling_rate", Spectrogram::sample_rate},
                                     {"hop_length", Spectrogram::hop},
                                     {"n_fft", Spectrogram::frame_span},
                                     {"feature_size", bins}}) {
      if (file.get(key, value) != value) file.refuse(key, concat("it must be ", value));
    }
    for (const char* key : {"dither", "padding_value"}) {
      if (file.get(key, 0.0) != 0) file.refuse(key, "it must be 0");
    }
  }

  [[gnu::cold]] void read_languages(const Config& generation, const Config& model) {
    const Config ids = generation.child("lang_to_id"), tasks = generation.child("task_to_id");
    const auto code_in = [](const std::string& word) {
      return word.starts_with("<|") && word.ends_with("|>") ? word.substr(2, word.size() - 4) : word;
    };
    for (const std::string& word : ids.keys()) languages.push_back({code_in(word), token(ids, word)});
    if (languages.empty()) generation.refuse("is_multilingual", "there is no \"lang_to_id\"");
    transcribe = token(tasks, "transcribe");
    translate = token(tasks, "translate");
    own_language = code_in(generation.get<std::string>("language", ""));
    translates = generation.get<std::string>("task", "") == "translate";
    if (generation.has("language") || generation.has("task")) return;

    // The older way to say both is [[position, id or null], ...].
    constexpr std::string_view forced = "forced_decoder_ids";
    const Config& holder = generation.has(forced) ? generation : model;
    if (!holder.has(forced)) return;
    for (const nlohmann::json& pair : *find_member(json_of(holder), forced)) {
      if (!pair.is_array() || pair.size() != 2) holder.refuse(forced, "each item should be a position and an id");
      translates = translates || pair[1] == translate;
      for (const Language& each : languages) own_language = pair[1] == each.id ? each.code : own_language;
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

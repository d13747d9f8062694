// Speech to text with Whisper. Link `tensorshard::audio` and `tensorshard::text`.
#pragma once

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <limits>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/audio/audio_file.hpp"
#include "tensorshard/audio/transcript.hpp"
#include "tensorshard/audio/window_decoder.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// A model's tokenizer and settings. Many threads may use it at once.
class Transcriber {
 public:
  explicit Transcriber(const std::filesystem::path& folder) : config_(folder), tokenizer_(folder) {}

  /// Reads the file to its end, and never holds its samples. Audio of more than `most_seconds` is refused.
  [[nodiscard]] Spectrogram spectrogram(AudioFile file, double most_seconds = unlimited) const {
    return spectrogram_of([&](detail::SampleSink sink) { file.read(sink); }, file.sample_rate(), most_seconds);
  }

  /// Of one channel, whose samples lie between -1 and 1.
  [[nodiscard]] Spectrogram spectrogram(std::span<const float> samples, size_t sample_rate) const {
    return spectrogram_of([&](detail::SampleSink sink) { sink(samples); }, sample_rate, unlimited);
  }

  /// Throws `InvalidArgument` for what `transcribe` would refuse.
  void check(const TranscribeOptions& options) const {
    std::ignore = config_.language(options.language);
    if (options.translate && config_.languages.empty())
      detail::fail<InvalidArgument>("this model knows only English, so it cannot translate");
  }

  /// Where `engine` is one rank of several, all make this call with the same options. Only rank 0's `audio` is read.
  Transcript transcribe(Engine& engine, const Spectrogram& audio, const TranscribeOptions& options = {}) const {
    check(options);
    detail::Backend& backend = backend_of(engine);
    const auto claim = backend.claim();
    const Extent extent = agreed_extent(backend, audio);
    detail::WindowDecoder decoder(
        engine, config_,
        {.language = config_.language(options.language.empty() ? config_.own_language : options.language),
         .translates = options.translate || config_.translates,
         .timestamps = options.timestamps || config_.always_timestamps || extent.frames > config_.window,
         .adapter = options.adapter,
         .stop = options.stop});

    Transcript transcript{.seconds = extent.seconds};
    std::vector<TokenId> all_ids;
    std::vector<float> window(config_.window * config_.bins);
    for (size_t start = 0; start < extent.frames;) {
      const size_t frames = std::min(config_.window, extent.frames - start);
      std::ranges::fill(window, 0.0F);
      if (engine.info().rank == 0) std::copy_n(&audio.values[start * audio.bins], frames * audio.bins, window.begin());
      const std::vector<TokenId> ids = decoder.decode({window.data(), config_.window, config_.bins, config_.bins});
      const detail::WindowCut cut = detail::cut_window(config_, ids, frames);
      for (const auto& [tokens, times] : cut.pieces) {
        if (tokens.empty()) continue;
        const std::span own(&ids[tokens.first], tokens.size());
        all_ids.insert(all_ids.end(), own.begin(), own.end());
        transcript.segments.push_back({extent.time_of(start + times.first),
                                       extent.time_of(start + times.last),
                                       text_of(own),
                                       {own.begin(), own.end()}});
        if (options.on_segment) tell(backend, options, transcript.segments.back());
      }
      start += cut.advance;
    }
    transcript.text = text_of(all_ids);
    transcript.language = decoder.language();
    return transcript;
  }

  Transcript transcribe(Engine& engine, const std::filesystem::path& file,
                        const TranscribeOptions& options = {}) const {
    Spectrogram audio;
    try {
      if (engine.info().rank == 0) audio = spectrogram(AudioFile(file));
    } catch (...) {
      backend_of(engine).abandon(detail::current_cause());
      throw;
    }
    return transcribe(engine, audio, options);
  }

 private:
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  struct Extent {
    size_t frames, bins;
    double seconds;

    [[nodiscard]] double time_of(size_t frame) const {
      return std::min(static_cast<double>(frame * Spectrogram::hop) / Spectrogram::sample_rate, seconds);
    }
  };

  [[nodiscard]] Spectrogram spectrogram_of(detail::FunctionRef<void(detail::SampleSink)> read, size_t sample_rate,
                                           double most_seconds) const {
    detail::SpectrogramBuilder builder(config_.bins);
    const auto add = [&](std::span<const float> samples) {
      builder.add(samples);
      if (builder.seconds() > most_seconds)
        detail::fail<InvalidArgument>("the audio is longer than the limit of ", most_seconds, " seconds");
    };
    detail::Resampler resampler(sample_rate, Spectrogram::sample_rate, add);
    read([&](std::span<const float> samples) { resampler.add(samples); });
    resampler.finish();
    return std::move(builder).finish(config_.window);
  }

  [[nodiscard]] Extent agreed_extent(detail::Backend& backend, const Spectrogram& audio) const {
    if (backend.info().audio_frames == 0 || backend.info().vocabulary != config_.vocabulary)
      detail::fail<InvalidArgument>("the engine's ", backend.info().family, " is not this transcriber's model");
    Extent extent{audio.frames(), audio.bins, audio.seconds};
    backend.broadcast(std::span(&extent, 1));
    if (extent.frames == 0) detail::fail<InvalidArgument>("the audio is empty");
    if (extent.bins != config_.bins)
      detail::fail<InvalidArgument>("the spectrogram has ", extent.bins, " bins, but the model takes ", config_.bins);
    return extent;
  }

  /// If the callback throws, the other ranks must not wait for this one.
  static void tell(detail::Backend& backend, const TranscribeOptions& options, const TranscriptSegment& segment) {
    try {
      options.on_segment(segment);
    } catch (...) {
      backend.abandon(detail::current_cause());
      throw;
    }
  }

  [[nodiscard]] std::string text_of(std::span<const TokenId> ids) const {
    std::vector<TokenId> words;
    std::ranges::copy_if(ids, std::back_inserter(words), [&](TokenId id) { return id < config_.end; });
    return tokenizer_.decode(words);
  }

  detail::SpeechConfig config_;
  Tokenizer tokenizer_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

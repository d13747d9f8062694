// A model that hears. Rank 0 takes the requests, and the other ranks follow it.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "server/json.hpp"
#include "tensorshard/audio/transcriber.hpp"

namespace server {

class Speech {
 public:
  /// A small compressed file may hold days of silence.
  static constexpr double most_seconds = 7200;

  Speech(ts::Engine& engine, const std::filesystem::path& folder) : engine_(engine), transcriber_(folder) {}

  /// Any thread may use it.
  [[nodiscard]] const ts::Transcriber& transcriber() const { return transcriber_; }

  // These two are for the engine's thread on rank 0.
  ts::Transcript transcribe(const ts::Spectrogram& audio, ts::TranscribeOptions options) {
    announce(true, options);
    return transcriber_.transcribe(engine_, audio, options);
  }
  void dismiss_followers() {
    ts::TranscribeOptions none;
    announce(false, none);
  }

  /// For the other ranks, until they are dismissed.
  void follow() {
    for (ts::TranscribeOptions options; announce(false, options);) {
      try {
        transcriber_.transcribe(engine_, ts::Spectrogram(), options);
      } catch (const ts::CommunicationError&) {
        throw;
      } catch (const ts::Error&) {  // NOLINT(bugprone-empty-catch): rank 0 has it too, and tells its client.
      }
    }
  }

 private:
  /// Gives all ranks the options of rank 0, and returns whether it has a job.
  bool announce(bool has_job, ts::TranscribeOptions& options) {
    ts::detail::Backend& backend = backend_of(engine_);
    for (bool* flag : {&has_job, &options.translate, &options.timestamps}) backend.broadcast(std::span(flag, 1));
    backend.broadcast_whole(options.language);
    backend.broadcast_whole(options.adapter);
    return has_job;
  }

  ts::Engine& engine_;
  ts::Transcriber transcriber_;
};

}  // namespace server

// The tiny Whisper of tests/reference/make_speech.py, and its audio.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <numbers>

#include "compiled/engine.hpp"
#include "support/errors.hpp"
#include "support/samples.hpp"
#include "tensorshard/audio/transcriber.hpp"

namespace speech_test {

namespace ts = tensorshard;
using Json = nlohmann::json;
using Floats = std::vector<float>;
using support::check_fails;

inline Json read_record(const std::string& name) {
  return Json::parse(support::read_file(support::data_folder() / "speech" / name));
}

inline const Json& record() {
  static const Json all = read_record("whisper.json");
  return all;
}

inline const support::Sample& whisper() { return support::sample("../speech/whisper"); }

inline Floats read_floats(const std::string& name) {
  const std::string bytes = support::read_file(support::data_folder() / "speech" / name);
  Floats values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

inline Floats chirp(size_t samples, double rate = 16000) {
  Floats values(samples);
  for (size_t index = 0; index < samples; ++index) {
    const double t = static_cast<double>(index) / rate;
    values[index] = static_cast<float>(0.4 * std::sin(2 * std::numbers::pi * (200 + 600 * t) * t) *
                                       (0.55 + 0.45 * std::sin(8 * t)));
  }
  return values;
}

inline void write_audio(const std::filesystem::path& path, const Floats& samples, int rate = 16000, int channels = 1,
                        int format = SF_FORMAT_WAV | SF_FORMAT_FLOAT) {
  SF_INFO info{0, rate, channels, format, 0, 0};
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  REQUIRE(file != nullptr);
  sf_write_float(file, samples.data(), static_cast<sf_count_t>(samples.size()));
  sf_close(file);
}

inline ts::Options on_ranks(size_t ranks, size_t threads = 1) {
  return {.ranks = ranks, .threads = threads, .cache_bytes = 16U << 20U};
}

struct WhisperFolder : support::ScratchFolder {
  explicit WhisperFolder(const std::string& settings = "multilingual") {
    whisper().write(path());
    support::write_file(path() / "tokenizer.json", record().at("tokenizer").dump());
    support::write_file(path() / "generation_config.json", record().at("settings").at(settings).dump());
  }

  [[nodiscard]] ts::Engine open(const ts::Options& options = on_ranks(1), std::string_view dtype = "f32") const {
    return compiled::open_engine(path(), dtype, options);
  }
};

}  // namespace speech_test

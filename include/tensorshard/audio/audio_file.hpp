// Audio in any format of libsndfile's, such as WAV, FLAC, Ogg and MP3. Link `tensorshard::audio`.
#pragma once

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <mutex>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

using SampleSink = FunctionRef<void(std::span<const float>)>;

/// Of one channel, a piece at a time. Its quality is librosa's default.
class Resampler {
 public:
  static constexpr size_t lowest_rate = 1000, highest_rate = 768000;

  Resampler(size_t from, size_t to, SampleSink sink) : sink_(sink) {
    if (from < lowest_rate || from > highest_rate)
      fail<InvalidArgument>("the audio's rate is ", from, " Hz, not from ", lowest_rate, " to ", highest_rate);
    if (from == to) return;
    soxr_error_t error = nullptr;
    state_.reset(soxr_create(static_cast<double>(from), static_cast<double>(to), 1, &error, nullptr, nullptr, nullptr));
    check(error);
  }

  void add(std::span<const float> samples) {
    if (!samples.empty()) state_ ? process(samples.data(), samples.size()) : sink_(samples);
  }

  void finish() {
    if (state_) process(nullptr, 0);
  }

 private:
  static void check(soxr_error_t error) {
    if (error != nullptr) fail<Error>("cannot resample the audio: ", error);
  }

  /// libsoxr takes all the samples at once, and keeps the results that do not fit.
  void process(const float* samples, size_t count) {
    for (size_t made = piece_.size(); made == piece_.size(); count = 0) {
      check(soxr_process(state_.get(), samples, count, nullptr, piece_.data(), piece_.size(), &made));
      sink_({piece_.data(), made});
    }
  }

  SampleSink sink_;
  std::unique_ptr<soxr, void (*)(soxr_t)> state_{nullptr, soxr_delete};
  std::vector<float> piece_ = std::vector<float>(16384);
};

}  // namespace detail

/// Opening reads only the header. Whatever is wrong with the file is a `FileError`.
class AudioFile {
 public:
  explicit AudioFile(const std::filesystem::path& path) : name_(path.string()) {
    open([&] { return sf_open(path.c_str(), SFM_READ, &info_); });
  }

  /// A file in memory, which must outlive this object. `name` stands for it in messages.
  AudioFile(std::string_view bytes, std::string name)
      : name_(std::move(name)), memory_(std::make_unique<Memory>(Memory{bytes})) {
    if (bytes.empty()) detail::fail<FileError>(name_, " is empty");
    SF_VIRTUAL_IO functions{Memory::length, Memory::seek, Memory::read, nullptr, Memory::tell};
    open([&] { return sf_open_virtual(&functions, SFM_READ, &info_, memory_.get()); });
  }

  [[nodiscard]] size_t sample_rate() const { return static_cast<size_t>(info_.samplerate); }

 private:
  friend class Transcriber;

  /// Gives `sink` the mean of the channels, a piece at a time, up to the file's end.
  void read(detail::SampleSink sink) {
    const auto channels = static_cast<size_t>(info_.channels);
    const size_t piece = detail::divide_up(65536, channels);
    std::vector<float> samples(piece * channels);
    size_t total = 0;
    for (size_t count = piece; count > 0; total += count) {
      count = static_cast<size_t>(sf_readf_float(file_.get(), samples.data(), static_cast<sf_count_t>(piece)));
      if (sf_error(file_.get()) != SF_ERR_NO_ERROR)
        detail::fail<FileError>(name_, " is damaged: ", sf_strerror(file_.get()));
      for (size_t index = 0; channels > 1 && index < count; ++index) {
        const float* first = &samples[index * channels];
        samples[index] = std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
      }
      sink({samples.data(), count});
    }
    if (total == 0) detail::fail<FileError>(name_, " holds no samples");
  }

  struct Memory {
    std::string_view bytes;
    sf_count_t offset = 0;

    static Memory& of(void* self) { return *static_cast<Memory*>(self); }
    static sf_count_t length(void* self) { return static_cast<sf_count_t>(of(self).bytes.size()); }
    static sf_count_t tell(void* self) { return of(self).offset; }
    static sf_count_t seek(sf_count_t offset, int whence, void* self) {
      const sf_count_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : length(self);
      return of(self).offset = origin + std::clamp(offset, -origin, length(self) - origin);
    }
    static sf_count_t read(void* out, sf_count_t count, void* self) {
      const auto copied = static_cast<sf_count_t>(
          of(self).bytes.copy(static_cast<char*>(out), static_cast<size_t>(std::max<sf_count_t>(count, 0)),
                              static_cast<size_t>(tell(self))));
      of(self).offset += copied;
      return copied;
    }
  };

  void open(detail::FunctionRef<SNDFILE*()> opener) {
    static std::mutex last_error;  // libsndfile has one for the whole process.
    const std::scoped_lock lock(last_error);
    file_.reset(opener());
    if (!file_)
      detail::fail<FileError>("cannot read ", name_, " as audio (WAV, FLAC, Ogg, MP3): ", sf_strerror(nullptr));
  }

  std::string name_;
  std::unique_ptr<Memory> memory_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

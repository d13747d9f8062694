// Whisper's log-mel spectrogram, as transformers' WhisperFeatureExtractor makes it.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <span>
#include <unsupported/Eigen/FFT>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct Spectrogram {
  static constexpr size_t sample_rate = 16000;
  static constexpr size_t hop = 160;         ///< Samples from one frame to the next.
  static constexpr size_t frame_span = 400;  ///< The samples that a frame sees.

  size_t bins = 0;
  std::vector<float> values{};  ///< [frames, bins]
  double seconds = 0;           ///< Of the audio, without its padding.

  [[nodiscard]] size_t frames() const { return bins == 0 ? 0 : values.size() / bins; }
};

namespace detail {

/// A triangle over the frequencies of a frame, of which only a few count.
struct MelFilter {
  size_t first = 0;
  std::vector<float> weights;
};

/// Slaney's: the scale is linear up to 1 kHz and logarithmic from there, and all triangles have the same area.
inline std::vector<MelFilter> mel_filters(size_t bins) {
  constexpr double knee_hertz = 1000, knee_mel = 15, rate = Spectrogram::sample_rate;
  const double growth = std::log(6.4) / 27, top = knee_mel + std::log(rate / 2 / knee_hertz) / growth;
  const auto corner = [&](size_t index) {
    const double mel = top * static_cast<double>(index) / static_cast<double>(bins + 1);
    return knee_hertz * (mel < knee_mel ? mel / knee_mel : std::exp(growth * (mel - knee_mel)));
  };
  std::vector<MelFilter> filters(bins);
  for (size_t bin = 0; bin < bins; ++bin) {
    const double low = corner(bin), peak = corner(bin + 1), high = corner(bin + 2);
    for (size_t index = 0; index <= Spectrogram::frame_span / 2; ++index) {
      const double hertz = static_cast<double>(index) * rate / Spectrogram::frame_span;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filters[bin].weights.empty()) filters[bin].first = index;
      filters[bin].weights.push_back(static_cast<float>(2 * height / (high - low)));
    }
  }
  return filters;
}

/// Takes mono samples at 16 kHz in pieces of any size, and keeps only their frames.
class SpectrogramBuilder {
 public:
  explicit SpectrogramBuilder(size_t bins) : filters_(mel_filters(bins)), result_{bins} {
    transform_.SetFlag(Eigen::FFT<float>::HalfSpectrum);
    for (size_t index = 0; index < span; ++index)
      hann_[index] = static_cast<float>(std::pow(std::sin(std::numbers::pi * static_cast<double>(index) / span), 2));
  }

  [[nodiscard]] double seconds() const { return static_cast<double>(samples_) / Spectrogram::sample_rate; }

  void add(std::span<const float> samples) {
    pending_.insert(pending_.end(), samples.begin(), samples.end());
    // Frames are centred, and the audio is mirrored at its ends.
    if (samples_ <= half && pending_.size() > half) {
      pending_.insert(pending_.begin(), half, 0.0F);
      std::reverse_copy(&pending_[half + 1], pending_.data() + span + 1, pending_.begin());
    }
    samples_ += samples.size();
    add_frames();
  }

  /// Silence fills the audio up to `least_frames`, which are at least 2.
  Spectrogram finish(size_t least_frames) && {
    if (samples_ == 0) fail<InvalidArgument>("the audio is empty");
    result_.seconds = seconds();
    add(std::vector<float>(std::max(samples_, least_frames * Spectrogram::hop) - samples_));
    for (size_t back = 0, last = pending_.size() - 1; back < half; ++back)
      pending_.push_back(pending_[last - 1 - back]);
    add_frames();

    std::vector<float>& values = result_.values;
    values.resize(samples_ / Spectrogram::hop * result_.bins);
    const float quietest = std::ranges::max(values) - 8;  // 80 dB below the loudest of the whole audio.
    for (float& value : values) value = (std::max(value, quietest) + 4) / 4;
    return std::move(result_);
  }

 private:
  static constexpr size_t span = Spectrogram::frame_span, half = span / 2;
  static constexpr float least_power = 1e-10F;

  void add_frames() {
    size_t start = 0;
    for (; start + span <= pending_.size(); start += Spectrogram::hop) add_frame({&pending_[start], span});
    pending_.erase(pending_.begin(), pending_.begin() + static_cast<std::ptrdiff_t>(start));
  }

  void add_frame(std::span<const float> samples) {
    std::vector<float>& values = result_.values;
    if (std::ranges::all_of(samples, [](float sample) { return sample == 0; }))  // Most of a short clip is padding.
      return values.resize(values.size() + result_.bins, std::log10(least_power));
    for (size_t index = 0; index < span; ++index) windowed_[index] = samples[index] * hann_[index];
    transform_.fwd(spectrum_.data(), windowed_.data(), span);
    for (const MelFilter& filter : filters_) {
      float power = 0;
      for (size_t index = 0; index < filter.weights.size(); ++index) {
        const std::complex<float> amplitude = spectrum_[filter.first + index];
        power += filter.weights[index] * (amplitude.real() * amplitude.real() + amplitude.imag() * amplitude.imag());
      }
      if (!std::isfinite(power)) fail<InvalidArgument>("the audio has samples that are not finite, or far beyond 1");
      values.push_back(std::log10(std::max(power, least_power)));
    }
  }

  std::vector<MelFilter> filters_;
  Eigen::FFT<float> transform_;
  std::vector<float> hann_ = std::vector<float>(span), windowed_ = std::vector<float>(span);
  std::vector<std::complex<float>> spectrum_ = std::vector<std::complex<float>>(half + 1);
  std::vector<float> pending_;  // From the start of the next frame on.
  size_t samples_ = 0;
  Spectrogram result_;
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET

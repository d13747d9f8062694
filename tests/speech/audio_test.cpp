// From files and samples to spectrograms, against transformers'.
#include "speech/helpers.hpp"

namespace speech_test {

inline float largest_difference(std::span<const float> got, std::span<const float> wanted) {
  REQUIRE(got.size() == wanted.size());
  float largest = 0;
  for (size_t index = 0; index < got.size(); ++index) largest = std::max(largest, std::abs(got[index] - wanted[index]));
  return largest;
}

inline Floats spectrogram_in_pieces(std::span<const float> samples, size_t bins, size_t piece) {
  ts::detail::SpectrogramBuilder builder(bins);
  for (size_t first = 0; first < samples.size(); first += piece)
    builder.add(samples.subspan(first, std::min(piece, samples.size() - first)));
  return std::move(builder).finish(100).values;
}

TEST_CASE("spectrograms are transformers', padded or long, in pieces of any size") {
  for (const auto& [file, samples, bins] :
       {std::tuple<const char*, size_t, size_t>{"short-22.f32", 11111, 22}, {"long-128.f32", 16999, 128}}) {
    const Floats audio = chirp(samples), whole = spectrogram_in_pieces(audio, bins, samples);
    CHECK(largest_difference(whole, read_floats(file)) < 1e-3);
    for (const size_t piece : {1, 200, 201, 4001}) CHECK(spectrogram_in_pieces(audio, bins, piece) == whole);
  }
  CHECK(spectrogram_in_pieces(Floats{0.5F}, 80, 1).size() == 100 * 80);
}

TEST_CASE("files of any rate, channels and format give the spectrogram of the same sound at 16 kHz") {
  const WhisperFolder folder;
  const ts::Transcriber transcriber(folder.path());
  const ts::Spectrogram wanted = transcriber.spectrogram(chirp(32000), 16000);
  for (const auto& [rate, format] : {std::pair{8000, SF_FORMAT_WAV | SF_FORMAT_FLOAT},
                                     {22050, SF_FORMAT_AIFF | SF_FORMAT_PCM_24},
                                     {44100, SF_FORMAT_FLAC | SF_FORMAT_PCM_24}}) {
    CAPTURE(rate);
    Floats stereo;
    for (const float sample : chirp(2 * static_cast<size_t>(rate), rate))
      stereo.insert(stereo.end(), {1.5F * sample, 0.5F * sample});
    write_audio(folder / "audio", stereo, rate, 2, format);
    const ts::Spectrogram got = transcriber.spectrogram(ts::AudioFile(folder / "audio"));
    CHECK(got.seconds == 2);
    // The sound's abrupt ends have frequencies that resampling removes.
    const auto middle = [](const ts::Spectrogram& all) {
      return std::span(all.values).subspan(5 * all.bins, 190 * all.bins);
    };
    CHECK(largest_difference(middle(got), middle(wanted)) < 5e-3);
    const std::string bytes = support::read_file(folder / "audio");
    CHECK(transcriber.spectrogram(ts::AudioFile(bytes, "memory")).values == got.values);
  }
}

TEST_CASE("bad audio is refused, with the cause") {
  const WhisperFolder folder;
  const ts::Transcriber transcriber(folder.path());
  const auto read = [&](double most = 10) { std::ignore = transcriber.spectrogram(ts::AudioFile(folder / "a"), most); };
  check_fails<ts::FileError>(read, {"/a", "No such file"});
  support::write_file(folder / "a", "This is no sound, but only a sentence.");
  check_fails<ts::FileError>(read, {"/a as audio"});
  check_fails<ts::FileError>([] { ts::AudioFile("", "the upload"); }, {"the upload is empty"});
  write_audio(folder / "a", {});
  check_fails<ts::FileError>(read, {"no samples"});
  write_audio(folder / "a", {0.5F, std::nanf(""), 0.5F});
  check_fails<ts::InvalidArgument>(read, {"not finite"});
  write_audio(folder / "a", chirp(100), 7);
  check_fails<ts::InvalidArgument>(read, {"7 Hz"});
  write_audio(folder / "a", chirp(40000), 16000, 1, SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
  check_fails<ts::InvalidArgument>([&] { read(2); }, {"limit of 2 seconds"});
  std::filesystem::resize_file(folder / "a", std::filesystem::file_size(folder / "a") / 2);
  check_fails<ts::FileError>(read, {"is damaged"});
  check_fails<ts::InvalidArgument>([&] { std::ignore = transcriber.spectrogram(Floats(), 8000); }, {"empty"});
}

}  // namespace speech_test

#include <cstring>
#include <utility>

#include "cli/transcribe.hpp"
#include "python/native/model.hpp"
#include "python/native/options.hpp"

namespace python {
namespace {

ts::Spectrogram spectrogram_of(const ts::Transcriber& transcriber, const std::string& audio, const Fields& fields) {
  if (const auto file = fields.text("file")) return transcriber.spectrogram(ts::AudioFile(*file));
  const std::optional<size_t> rate = fields.count("sample_rate");
  if (!rate) return transcriber.spectrogram(ts::AudioFile(audio, "the audio"));
  std::vector<float> samples(audio.size() / sizeof(float));
  if (!samples.empty()) std::memcpy(samples.data(), audio.data(), samples.size() * sizeof(float));
  return transcriber.spectrogram(samples, *rate);
}

}  // namespace

SharedCall transcribe(Model& model, std::string audio, const std::string& options) {
  model.check_hears();
  auto call = std::make_shared<Call>();
  model.run(call, [audio = std::move(audio), object = parse_options(options)](Parts& parts, Call& own) -> Outcome {
    const Fields fields(object);
    const ts::Transcriber& transcriber = parts.transcriber.value();  // NOLINT(bugprone-unchecked-optional-access)
    ts::Spectrogram heard;
    ts::TranscribeOptions settings{.language = fields.text("language").value_or(""),
                                   .translate = fields.flag("translate").value_or(false),
                                   .timestamps = fields.flag("timestamps").value_or(false),
                                   .adapter = fields.text("adapter").value_or(""),
                                   .stop = own.cancelled()};
    transcriber.check(settings);
    from_first_rank(parts.engine, [&] {
      heard = spectrogram_of(transcriber, audio, fields);
      settings.on_segment = [&](const ts::TranscriptSegment& segment) {
        own.progress("transcribing", static_cast<size_t>(segment.end), static_cast<size_t>(heard.seconds), "s");
      };
      return Outcome();
    });
    return {dump(cli::transcript_json(transcriber.transcribe(parts.engine, heard, settings)))};
  });
  return call;
}

}  // namespace python

#include "cli/transcribe.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/transcript_text.hpp"
#include "tensorshard/audio/transcriber.hpp"

namespace cli {
namespace {

/// Most formats need seeking, so standard input is first read into `memory`.
ts::AudioFile open_audio(const std::string& file, std::string& memory) {
  if (file != "-") return ts::AudioFile(file);
  std::array<char, 65536> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), stdin)) memory.append(piece.data(), count);
  if (std::ferror(stdin) != 0) ts::detail::fail<ts::FileError>("cannot read standard input");
  return {memory, "standard input"};
}

std::string transcript_line(const std::string& file, const ts::Transcript& transcript, double elapsed) {
  nlohmann::ordered_json all{{"file", file}};
  all.update(transcript_json(transcript));
  all["elapsed"] = elapsed;
  return all.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace

nlohmann::ordered_json transcript_json(const ts::Transcript& transcript) {
  auto segments = nlohmann::ordered_json::array();
  for (const ts::TranscriptSegment& each : transcript.segments)
    segments.push_back({{"start", each.start}, {"end", each.end}, {"text", each.text}, {"ids", each.ids}});
  return {{"text", transcript.text},
          {"language", transcript.language},
          {"duration", transcript.seconds},
          {"segments", std::move(segments)}};
}

void transcribe(const ModelArguments& model, const TranscribeArguments& arguments) {
  if (std::ranges::count(arguments.files, "-") > 1) throw UsageError("--audio: standard input can be read only once");
  const bool reads = job().rank() == 0, by_segment = arguments.options.timestamps && !arguments.json;
  std::string piped;
  std::optional<ts::AudioFile> first;  // So that a mistyped name fails before the model is fetched.
  if (reads) first = open_audio(arguments.files[0], piped);
  job().barrier();
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const ts::Transcriber transcriber(folder);
  transcriber.check(arguments.options);
  ts::Engine engine = open_model(model, folder);

  for (const std::string& file : arguments.files) {
    const Stopwatch watch;
    ts::Spectrogram audio;
    if (reads) audio = transcriber.spectrogram(first ? std::move(*first) : open_audio(file, piped));
    first.reset();
    ts::TranscribeOptions options = arguments.options;
    options.on_segment = [&](const ts::TranscriptSegment& segment) {
      if (by_segment) {
        print(ts::detail::concat("[", clock_time(segment.start), " --> ", clock_time(segment.end), "] ",
                                 spoken_words(segment.text), "\n"));
      } else if (reads) {
        show_bar("transcribing", segment.end / audio.seconds, clock_time(segment.end));
      }
    };
    const ts::Transcript transcript = transcriber.transcribe(engine, audio, options);
    hide_bar();
    if (!by_segment)
      print((arguments.json ? transcript_line(file, transcript, watch.seconds()) : spoken_words(transcript.text)) +
            "\n");
  }
}

}  // namespace cli

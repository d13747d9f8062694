// POST /v1/audio/transcriptions and /v1/audio/translations.
#include <algorithm>
#include <array>

#include "cli/transcript_text.hpp"
#include "server/routes.hpp"

namespace server {
namespace {

constexpr std::array transcript_formats{"json", "text", "verbose_json", "srt", "vtt"};

/// Refuses whatever would be ignored.
void check_audio_fields(const Json& form) {
  for (const auto& field : form.items()) {
    const std::string& name = field.key();
    const Json& value = field.value();
    const auto require = [&](bool holds, std::string_view wanted) {
      if (!holds) throw FieldError(name, concat(name, " ", wanted));
    };
    if (name == "response_format") {
      require(std::ranges::any_of(transcript_formats, [&](const char* format) { return value == format; }),
              "must be json, text, verbose_json, srt or vtt");
    } else if (name == "temperature") {
      require(value.get<std::string>().find_first_not_of("0.") == std::string::npos, "must be 0: decoding is greedy");
    } else if (name == "stream") {
      require(value == "false" || value == "False", "must be false");
    } else if (name == "timestamp_granularities[]") {
      require(std::ranges::all_of(value, [](const Json& each) { return each == "segment"; }), "must be segment");
    } else {
      require(name == "file" || name == "model" || name == "language" ||
                  (name == "prompt" && value.get<std::string>().empty()),
              "is not supported");
    }
  }
  if (!form.contains("file")) throw FieldError("file", "file is required");
}

/// A cue ends at an empty line, and in WebVTT its text is markup.
std::string cue_text(const std::string& text, bool vtt) {
  std::string cue;
  for (const char letter : cli::spoken_words(text)) {
    const char* escape = !vtt ? "" : letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : "";
    cue += *escape != 0 ? std::string(escape) : std::string(1, letter == '\n' || letter == '\r' ? ' ' : letter);
  }
  return cue;
}

std::string subtitles(const ts::Transcript& transcript, bool vtt) {
  const char point = vtt ? '.' : ',';
  std::string text = vtt ? "WEBVTT\n\n" : "";
  size_t number = 0;
  for (const ts::TranscriptSegment& segment : transcript.segments) {
    const std::string cue = cue_text(segment.text, vtt);
    if (cue.empty()) continue;
    if (!vtt) text += concat(++number, "\n");
    text +=
        concat(cli::clock_time(segment.start, point), " --> ", cli::clock_time(segment.end, point), "\n", cue, "\n\n");
  }
  return text;
}

http::Response transcript_response(const ts::Transcript& transcript, const std::string& format, bool translated) {
  const std::string text = cli::spoken_words(transcript.text);
  if (format == "json") return {.body = dump({{"text", text}})};
  if (format == "vtt") return {.content_type = "text/vtt; charset=utf-8", .body = subtitles(transcript, true)};
  if (format != "verbose_json")
    return {.content_type = "text/plain; charset=utf-8",
            .body = format == "srt" ? subtitles(transcript, false) : text + "\n"};
  Json segments = Json::array();
  for (const ts::TranscriptSegment& each : transcript.segments) {
    segments.push_back({{"id", segments.size()},
                        {"start", each.start},
                        {"end", each.end},
                        {"text", each.text},
                        {"tokens", each.ids},
                        {"temperature", 0.0}});
  }
  return {.body = dump({{"task", translated ? "translate" : "transcribe"},
                        {"language", ts::detail::spoken_language_name(translated ? "en" : transcript.language)},
                        {"duration", transcript.seconds},
                        {"text", text},
                        {"segments", std::move(segments)}})};
}

ts::Spectrogram read_upload(const Call& call) {
  try {
    return call.service.speech->transcriber().spectrogram(
        ts::AudioFile(call.body.at("file").get_ref<const std::string&>(), "the file"), Speech::most_seconds);
  } catch (const ts::Error& error) {
    throw FieldError("file", error.what());
  }
}

/// On the engine's thread. The audio is decoded only now, since a queue of spectrograms could fill the memory.
void answer_audio(const Call& call, ts::TranscribeOptions options, const std::string& format) {
  Service& service = call.service;
  std::stop_source cancel = call.responder->cancel;
  if (cancel.stop_requested()) return;
  options.stop = cancel.get_token();
  options.on_segment = [&](const ts::TranscriptSegment& /*segment*/) {
    if (service.turns.stopped()) cancel.request_stop();
  };
  try {
    if (service.turns.stopped()) throw shutting_down();
    const ts::Transcript transcript = service.speech->transcribe(read_upload(call), options);
    service.metrics.whole_request.add(Clock::now() - call.arrival);
    call.responder->respond(transcript_response(transcript, format, options.translate));
  } catch (const ts::CommunicationError&) {
    throw;
  } catch (const std::exception&) {
    call.responder->respond(refusal(call.path, current_failure()));
  }
}

void queue_audio(Call& call, bool translate) {
  check_audio_fields(call.body);
  const std::string format = call.body.value("response_format", "json");
  const ts::TranscribeOptions options{.language = call.body.value("language", ""),
                                      .translate = translate,
                                      .timestamps = format != "json" && format != "text",
                                      .adapter = call.adapter};
  call.service.speech->transcriber().check(options);
  call.service.turns.add([call, options, format] { answer_audio(call, options, format); },
                         call.responder->cancel.get_token());
}

}  // namespace

void transcriptions(Call& call) { queue_audio(call, /*translate=*/false); }
void translations(Call& call) { queue_audio(call, /*translate=*/true); }

}  // namespace server

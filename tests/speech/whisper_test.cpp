// Whisper against transformers, and against itself on other ranks.
#include "speech/helpers.hpp"
#include "support/bits.hpp"
#include "support/download.hpp"

namespace speech_test {

using Ids = std::vector<ts::TokenId>;

inline ts::MatrixView<const float> sample_logits(ts::Engine& engine) {
  const Floats frames = read_floats("short-22.f32");
  ts::Sequence sequence = engine.new_audio_sequence({frames.data(), 100, 22, 22});
  return engine.forward(sequence, whisper().ids, ts::Rows::all);
}

TEST_CASE("Whisper has the reference's logits, with either sharding") {
  const WhisperFolder folder;
  for (const size_t ranks : {1, 3}) {
    ts::Options options = on_ranks(ranks, 2);
    options.sharding = ts::Sharding::megatron;
    options.on_warning = [](std::string_view message) { CHECK(message.find("does not use") == std::string::npos); };
    ts::Engine engine = folder.open(options);
    CHECK(whisper().errors(sample_logits(engine)).back() < support::f32_error);
  }
}

TEST_CASE("every dtype is near the reference, with the same bits on any ranks and from disk") {
  const WhisperFolder folder;
  ts::Options streaming = on_ranks(2);
  streaming.resident_layers = 0;
  for (const auto& [dtype, error] :
       {std::pair{"f32", 1e-4}, {"f16", 0.01}, {"bf16", 0.05}, {"int8", 0.1}, {"int4", 0.6}}) {
    INFO(std::string(dtype));
    ts::Engine alone = folder.open(on_ranks(1), dtype);
    const ts::MatrixView<const float> wanted = sample_logits(alone);
    CHECK(whisper().errors(wanted)[wanted.rows / 2] < error);
    for (const ts::Options& options : {on_ranks(4), on_ranks(1, 3), streaming}) {
      ts::Engine engine = folder.open(options, dtype);
      CHECK(support::bits_of(sample_logits(engine)) == support::bits_of(wanted));
    }
  }
}

TEST_CASE("transcripts have transformers' segments, for every kind of prompt, short and long") {
  for (const Json& each : record().at("cases")) {
    INFO(each.dump());
    const WhisperFolder folder(each.at("settings"));
    const ts::Transcriber transcriber(folder.path());
    ts::Engine engine = folder.open(on_ranks(2));
    size_t told = 0;
    const ts::Transcript got = transcriber.transcribe(engine, transcriber.spectrogram(chirp(each.at("samples")), 16000),
                                                      {.language = each.value("language", ""),
                                                       .translate = each.value("translate", false),
                                                       .timestamps = each.at("timestamps"),
                                                       .on_segment = [&](const ts::TranscriptSegment&) { ++told; }});
    const Json& segments = each.at("segments");
    REQUIRE(got.segments.size() == segments.size());
    CHECK(told == segments.size());
    CHECK(got.language == each.at("spoken").get<std::string>());
    CHECK(got.text == each.at("text").get<std::string>());
    for (size_t index = 0; index < segments.size(); ++index) {
      const Ids ids = segments[index].at("ids");
      const auto time = [&](const char* key) { return std::min(segments[index].at(key).get<double>(), got.seconds); };
      CHECK(got.segments[index].ids == ids);
      CHECK(got.segments[index].end == doctest::Approx(time("end")));
      // If a segment opens with a word, transformers takes that for a timestamp before zero.
      if (ids[0] > 47) CHECK(got.segments[index].start == doctest::Approx(time("start")));
    }
  }
}

TEST_CASE("what Whisper cannot do or take is refused") {
  const WhisperFolder folder, english("english");
  ts::Engine engine = folder.open();
  const Floats audio = chirp(500);
  check_fails<ts::InvalidArgument>([&] { std::ignore = engine.new_sequence(Ids{1, 2}); },
                                   {"takes audio", "transcribe"});
  check_fails<ts::InvalidArgument>([&] { std::ignore = engine.new_audio_sequence({audio.data(), 20, 22, 22}); },
                                   {"100 frames of 22 bins"});
  ts::Options embedding = on_ranks(1);
  embedding.task = ts::Task::embed;
  check_fails<ts::Unsupported>([&] { std::ignore = folder.open(embedding); }, {"cannot embed"});
  check_fails<ts::Unsupported>([] { ts::Transcriber{support::sample_folder("llama")}; }, {"only Whisper"});

  const ts::Transcriber transcriber(folder.path()), monolingual(english.path());
  check_fails<ts::InvalidArgument>([&] { transcriber.check({.language = "Welsh"}); }, {"\"Welsh\"", "de en fr"});
  check_fails<ts::InvalidArgument>([&] { monolingual.check({.language = "de"}); }, {"only English"});
  check_fails<ts::InvalidArgument>([&] { monolingual.check({.translate = true}); }, {"cannot translate"});
  CHECK_NOTHROW(monolingual.check({.language = "english"}));
  std::stop_source stop;
  stop.request_stop();
  check_fails<ts::Cancelled>(
      [&] { transcriber.transcribe(engine, transcriber.spectrogram(audio, 16000), {.stop = stop.get_token()}); },
      {"cancelled"});
  support::write_file(folder / "preprocessor_config.json", R"({"hop_length": 128})");
  check_fails<ts::Unsupported>([&] { ts::Transcriber{folder.path()}; }, {"hop_length", "160"});
}

TEST_CASE("whisper-tiny gives transformers' text for synthesised speech" * doctest::test_suite("published") *
          doctest::skip()) {
  const Json wanted = read_record("published.json");
  const support::ScratchFolder scratch;
  const std::string command = ts::detail::concat("espeak-ng -v en-us -s 140 -w '", scratch / "speech.wav", "' '",
                                                 wanted.at("sentence").get<std::string>(), "'");
  if (std::system(command.c_str()) != 0) return support::skip("espeak-ng does not run");
  const auto folder = support::download_or_skip(wanted.at("model"));
  if (!folder) return;
  ts::Engine engine = compiled::open_engine(*folder, "f32", {.ranks = 2, .threads = 1});
  const ts::Transcript got = ts::Transcriber(*folder).transcribe(engine, scratch / "speech.wav");
  CHECK(got.text == wanted.at("text").get<std::string>());
  CHECK(got.language == "en");
}

}  // namespace speech_test

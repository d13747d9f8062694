// The options of `transcribe`.
#pragma once

#include "cli/grammar.hpp"
#include "cli/transcribe.hpp"

namespace cli {

inline void add_transcribe_options(CLI::App& app, TranscribeArguments& arguments) {
  ts::TranscribeOptions& options = arguments.options;
  texts(app, "--audio", "FILE", "WAV, FLAC, Ogg or MP3, of any rate and length; - for standard input; may be repeated",
        arguments.files)
      ->required();
  option(app, "--language", "CODE|NAME", "The one that is spoken, such as de or German [detected]",
         [&](const std::string& text) { options.language = text; });
  app.add_flag("--translate", options.translate, "Translate into English");
  app.add_flag("--timestamps", options.timestamps, "Print each segment with its start and end");
}

}  // namespace cli

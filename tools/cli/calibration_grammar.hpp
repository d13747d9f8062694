// The options of `shard --calibrate`.
#pragma once

#include "cli/grammar.hpp"

namespace cli {

inline void add_calibration_options(CLI::App& app, ShardArguments& arguments) {
  const Heading heading(app, "Calibration");
  CLI::Option* calibrate =
      option(app, "--calibrate", "[FILE]",
             "Write the int4 that changes the predictions least, for this text or these rows [the model's own samples]",
             [&](const std::string& text) {
               arguments.calibrate = true;
               arguments.data.file = text;
             })
          ->expected(0, 1);
  option(app, "--size", "SIZE", "The most that the weights may take, such as 4.5G [as much as plain int4]",
         [&](const std::string& text) { arguments.calibration.size = parse_size("--size", text); });
  count(app, "--tokens", "Tokens to take from the file, or to sample", arguments.calibration.tokens, 1);
  add_format_options(app, arguments.data);
  for (const char* name : {"--size", "--tokens", "--format", "--column"}) app.get_option(name)->needs(calibrate);
}

}  // namespace cli

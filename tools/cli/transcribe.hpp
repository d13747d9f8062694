// The command `transcribe`.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "tensorshard/audio/transcript.hpp"

namespace cli {

struct TranscribeArguments {
  std::vector<std::string> files;
  ts::TranscribeOptions options;
  bool json = false;
};

void transcribe(const ModelArguments& model, const TranscribeArguments& arguments);

}  // namespace cli

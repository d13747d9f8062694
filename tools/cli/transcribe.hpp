// The command `transcribe`.
#pragma once

#include <nlohmann/json.hpp>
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

nlohmann::ordered_json transcript_json(const ts::Transcript& transcript);

void transcribe(const ModelArguments& model, const TranscribeArguments& arguments);

}  // namespace cli

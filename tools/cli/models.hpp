// From --model and its companions to a folder and an engine, and from --prompt to text.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace cli {

struct Needs {
  bool weights = true;
  bool tokenizer = false;
  bool verified = false;  ///< Whether to hash all cached files again.
};

/// Downloads what is needed if `model` names no folder: one process on each host does, while the others wait.
std::filesystem::path find_model(const ModelArguments& model, Needs needs);

/// --dtype, or else the type that holds most of the stored weights, or else what the config says.
std::string choose_dtype(const ModelArguments& model, const std::filesystem::path& folder);

/// The options with those of --dtype-for. A pre-sharded folder that is loaded in its own dtype brings its own first.
ts::Options options_for(const ModelArguments& model, const std::filesystem::path& folder);

ts::Engine open_model(const ModelArguments& model, const std::filesystem::path& folder);

/// A UTF-8 file without its byte-order mark; "-" is standard input. Rank 0 reads it for all.
std::string read_text(const std::string& file);
std::vector<std::string> read_prompts(const PromptArguments& prompts);

}  // namespace cli

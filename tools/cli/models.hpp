// From --model and its companions to a folder and an engine.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace cli {

struct Needs {
  bool weights = true;
  bool tokenizer = false;
  bool verified = false;  ///< Whether to hash all cached files again.
  bool adapter = false;   ///< Whether it is a PEFT adapter that is wanted, rather than a model.
};

/// Downloads what is needed if `model` names no folder: one process on each host does, while the others wait.
std::filesystem::path find_model(const ModelArguments& model, Needs needs);

/// --dtype, or else the type that holds most of the stored weights, or else what the config says.
std::string choose_dtype(const ModelArguments& model, const std::filesystem::path& folder);

/// The options with --cache-dtype and --dtype-for. A pre-sharded folder that is loaded in its own dtype brings its own
/// first.
ts::Options options_for(const ModelArguments& model, const std::filesystem::path& folder);

ts::Engine open_model(const ModelArguments& model, const std::filesystem::path& folder);

/// For a command that uses the model's chat template, although an adapter may have been trained with another.
void warn_of_adapter_templates(const ModelArguments& model, const ConversationArguments& conversation,
                               const std::filesystem::path& folder);

/// Call it before opening the tokenizer, whose error would hide that this is no model that can run.
ts::detail::Architecture check_model(const ModelArguments& model, const std::filesystem::path& folder);

/// A folder with pooling embeds, even if it holds a decoder. So does an encoder with only the head of its pre-training.
ts::Task task_of(const ts::detail::Architecture& model, const std::filesystem::path& folder);

}  // namespace cli

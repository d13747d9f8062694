// The prompts and the data of a command. Rank 0 reads them for all ranks.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/dataset.hpp"

namespace cli {

std::vector<std::string> read_prompts(const PromptArguments& prompts);

/// Opened before the model is fetched, so that a mistyped name fails at once.
class DataFile {
 public:
  explicit DataFile(const DataArguments& arguments);

  /// As the model in `folder` takes it.
  Dataset read(const ModelArguments& model, const std::filesystem::path& folder);

  /// The tokens in a window of text, once it is read.
  [[nodiscard]] size_t context() const { return arguments_.context; }

 private:
  DataArguments arguments_;
  std::optional<TextInput> input_;  ///< On rank 0.
};

}  // namespace cli

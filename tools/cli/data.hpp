// The prompts and the data of a command. Rank 0 reads them for all ranks.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/dataset.hpp"
#include "cli/job.hpp"

namespace cli {

/// Gives every rank the string or vector of rank 0.
template <class Values>
void share(Values& values) {
  std::array size{values.size()};
  job().broadcast(size, 0);
  values.resize(size[0]);
  job().broadcast(values, 0);
}

/// Gives every rank the JSON that `read` gives on rank 0.
nlohmann::ordered_json read_once(ts::detail::FunctionRef<nlohmann::ordered_json()> read);

std::vector<std::string> read_prompts(const PromptArguments& prompts);

void share_dataset(Dataset& data);

/// Opened before the model is fetched, so that a mistyped name fails at once.
class DataFile {
 public:
  explicit DataFile(const DataArguments& arguments);

  /// As the model in `folder` takes it. If it `classifies`, only rank 0 has the rows until `share_dataset`.
  Dataset read(const ModelArguments& model, const std::filesystem::path& folder, bool classifies = false);

  /// The tokens in a window of text, once it is read.
  [[nodiscard]] size_t context() const { return arguments_.context; }

 private:
  DataArguments arguments_;
  std::optional<TextInput> input_;  ///< On rank 0.
};

}  // namespace cli

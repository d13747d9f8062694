// What `train` learns from and validates on.
#pragma once

#include <filesystem>
#include <optional>

#include "cli/data.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace cli {

/// Opened before the model is fetched, like a `DataFile`.
class TrainingData {
 public:
  explicit TrainingData(const TrainArguments& arguments);

  /// Collective. `folder` has the model's config and tokenizer.
  void read(const ModelArguments& model, const std::filesystem::path& folder);

  /// Prints one sequence, counted from 1, or with 0 all of them, as it will be learnt.
  void show(size_t row, const std::filesystem::path& folder) const;

  Dataset training, validation;
  ts::NewHead new_head;

 private:
  void settle_classes(const ts::detail::Architecture& model);
  void hold_out();

  const TrainArguments& arguments_;
  DataFile file_;
  std::optional<DataFile> validation_file_;
  bool halves_ = false;              // Where there are no sources, an encoder reads the first half of a sequence.
  double share_ = 0;                 // Of the data that is held out.
  std::vector<std::string> labels_;  // Of a classifier's head.
};

}  // namespace cli

// The output folder of a run, from its start to its last save.
#pragma once

#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/convert/model_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// The folder of the next save is made in advance. Its lock keeps other jobs from the output, and it has the config and
/// the tokenizer even if the model's own folder is gone by then. A checkpoint keeps its own copies of those.
/// Only rank 0 has one.
class Destination {
 public:
  /// Tells now whether `output` can be written, and mends a save that was killed.
  Destination(std::filesystem::path output, std::filesystem::path model_files)
      : output_(std::move(output)), model_files_(std::move(model_files)) {
    prepare_next();
  }

  [[nodiscard]] const OutputFolder& next() {
    if (!is_folder(next_->path())) prepare_next();  // Somebody has cleared it away.
    return *next_;
  }

  /// A finished save that may not replace the output is kept beside it, for it may be hours of work.
  void commit(size_t step) {
    try {
      next_->commit();
    } catch (const FileError& refusal) {
      std::filesystem::path spare = concat(output_, "-step-", step);
      for (size_t copy = 2; is_present(spare); ++copy) spare = concat(output_, "-step-", step, "-", copy);
      std::error_code error;
      std::filesystem::rename(next_->path(), spare, error);
      if (error) throw;
      fail<FileError>(refusal.what(), "; step ", step, " is saved in ", spare, " instead");
    }
  }

  /// Call after `commit`, if the run goes on.
  void prepare_next() {
    next_.reset();  // Gives up the lock, and removes the save that was replaced.
    next_ = std::make_unique<OutputFolder>(output_);
    output_ = next_->target();  // A save may replace the working folder, on which a relative name depends.
    copy_model_files(is_present(output_ / "config.json") ? output_ : model_files_, next_->path());
  }

 private:
  std::filesystem::path output_;
  std::filesystem::path model_files_;
  std::unique_ptr<OutputFolder> next_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

// Defines what convert/merge.hpp declares.
#pragma once

#include <filesystem>
#include <optional>

#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/convert/described.hpp"
#include "tensorshard/convert/merge.hpp"
#include "tensorshard/convert/model_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

TENSORSHARD_ENTRY MergeReport merge(const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                                    const MergeOptions& options) {
  using namespace detail;
  if (!is_folder(checkpoint)) {
    fail<FileError>(checkpoint, is_present(checkpoint) ? " is not a folder" : " does not exist",
                    ": name the folder of the checkpoint");
  }
  const std::optional<SaveFolder> save = find_save(checkpoint, options.tag);
  const std::filesystem::path model_files = save ? find_model_files(*save) : checkpoint;
  const DescribedCheckpoint source =
      save ? DeepSpeedReader::open(*save, config_if_any(model_files), options.on_warning) : open_described(checkpoint);
  MergeReport report{source.kind, source.version, source.weights->tensors().size(), stored_bytes(*source.weights)};

  warn_of_adapter(model_files, options.on_warning);
  require_apart(output, checkpoint, *source.weights);
  OutputFolder folder(output);
  require_expendable(output);
  folder.require_space(report.bytes);
  copy_model_files(model_files, folder.path());
  if (!is_present(folder / "config.json") && options.on_warning) {
    options.on_warning(concat(checkpoint, " has no config.json: copy the model's into ", output, " before loading it"));
  }
  write_weights(*source.weights, folder.path(), "merging", options.on_progress);
  folder.commit();
  return report;
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

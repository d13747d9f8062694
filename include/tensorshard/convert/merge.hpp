// Any sharded or training checkpoint as a plain Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/deepspeed/training.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/checkpoint/output_folder.hpp"
#include "tensorshard/convert/model_folder.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct MergeOptions {
  std::string tag{};  ///< Which save of a training run, such as "global_step500". The default is the latest.
  ProgressCallback on_progress{};
  WarningCallback on_warning{};
};

struct MergeReport {
  std::string kind;     ///< For people to read: "DeepSpeed ZeRO stage 3", say.
  std::string version;  ///< Of the program or format that wrote the checkpoint; empty if it records none.
  size_t tensors = 0;
  std::uint64_t bytes = 0;
};

namespace detail {

/// Any checkpoint but DeepSpeed's training saves.
inline DescribedCheckpoint open_described(const std::filesystem::path& folder) {
  if (is_sharded(folder)) {
    auto sharded = std::make_unique<ShardedCheckpoint>(folder);
    sharded->require_all();
    const Manifest& manifest = sharded->manifest();
    return {std::move(sharded), concat("tensorshard ", manifest.kind), concat(manifest.version)};
  }
  if (!has_weights(folder)) {
    const std::string tags = list_tags(folder);
    fail<FileError>(folder, " has no weights, and no file \"latest\" that names a DeepSpeed save", tags,
                    tags.empty() ? "" : ": name one as the tag");
  }
  if (const auto manifest = find_inference_manifest(folder)) {
    const std::optional<double> version = Config(*manifest).find<double>("version");
    return {open_checkpoint(folder), "DeepSpeed tensor-parallel inference", version ? concat(*version) : ""};
  }
  return {open_checkpoint(folder), safetensors_format.is_in(list_folder(folder)) ? "safetensors" : "PyTorch", ""};
}

/// Trainers put the config and the tokenizer beside a save, not in it.
inline std::filesystem::path find_model_files(const SaveFolder& save) {
  return is_present(save.path() / "config.json") ? save.path() : save.path() / "..";
}

}  // namespace detail

/// Writes the checkpoint's weights, at the full precision in which they are stored, to `output`, with the config and
/// tokenizer files that lie beside it. Memory use does not grow with the size of the tensors.
///
/// `output` appears whole or not at all. If it exists, it must be empty or an earlier output of `shard` or `merge`.
inline MergeReport merge(const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                         const MergeOptions& options = {}) {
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

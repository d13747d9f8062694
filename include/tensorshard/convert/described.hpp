// Opening a checkpoint of any kind along with what it is, for merging and for training.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "tensorshard/checkpoint/deepspeed/training.hpp"
#include "tensorshard/checkpoint/open.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Any checkpoint but DeepSpeed's training saves. Without `decode`, quantised safetensors stay codes and scales.
inline DescribedCheckpoint open_described(const std::filesystem::path& folder, bool decode = true) {
  if (!gguf::find_file(folder).empty()) return {open_checkpoint(folder), "GGUF", ""};
  if (is_sharded(folder)) {
    auto sharded = std::make_unique<ShardedCheckpoint>(folder);
    sharded->require_all();
    const Manifest& manifest = sharded->manifest();
    return {std::move(sharded), concat("tensorshard ", manifest.kind), concat(manifest.version)};
  }
  if (!has_weights(folder)) {
    refuse_other_than_model(folder);
    const std::string tags = list_tags(folder);
    fail<FileError>(folder, " has no weights, and no file \"latest\" that names a DeepSpeed save", tags,
                    tags.empty() ? "" : ": name one as the tag");
  }
  if (const auto manifest = find_inference_manifest(folder)) {
    const std::optional<double> version = Config(*manifest).find<double>("version");
    return {open_checkpoint(folder), "DeepSpeed tensor-parallel inference", version ? concat(*version) : ""};
  }
  const bool safetensors =
      safetensors_format.is_in(list_folder(folder)) || config_if_any(folder).has(named_weights_key);
  return {decode ? open_checkpoint(folder) : open_files(folder, config_if_any(folder)),
          safetensors ? "safetensors" : "PyTorch", ""};
}

/// Trainers put the config and the tokenizer beside a save, not in it.
inline std::filesystem::path find_model_files(const SaveFolder& save) {
  return is_present(save.path() / "config.json") ? save.path() : save.path() / "..";
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

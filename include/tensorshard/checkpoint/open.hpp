// Finding the weights in a model folder.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/deepspeed/inference.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/safetensors.hpp"
#include "tensorshard/checkpoint/torch/torch_file.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// Weights are `<stem><extension>`, or shards with `<stem><extension>.index.json`, which are usually called
/// `<stem>-00001-of-00002<extension>`.
struct WeightFormat {
  std::string_view stem;
  std::string_view extension;
  NamedTensors (*read)(const std::filesystem::path&);

  [[nodiscard]] std::string single_name() const { return concat(stem, extension); }
  [[nodiscard]] std::string index_name() const { return concat(stem, extension, ".index.json"); }
  [[nodiscard]] std::string shard_pattern() const { return concat(stem, "-#-of-#", extension); }
  [[nodiscard]] std::string shard_name(size_t number, size_t count) const {
    return concat(stem, "-", zero_padded(number, 5), "-of-", zero_padded(count, 5), extension);
  }

  [[nodiscard]] bool is_in(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      if (name == single_name() || name == index_name() || match_numbers(shard_pattern(), name)) return true;
    }
    return false;
  }
};

inline constexpr WeightFormat safetensors_format{
    "model", ".safetensors", [](const std::filesystem::path& path) { return read_safetensors(path).tensors; }};

/// In order of preference.
inline constexpr std::array weight_formats{
    safetensors_format, WeightFormat{"pytorch_model", ".bin", read_torch_weights},
    WeightFormat{"pytorch_model", ".pt", read_torch_weights}, WeightFormat{"model", ".pt", read_torch_weights}};

inline std::unique_ptr<TensorTable> open_indexed(const std::filesystem::path& index, const WeightFormat& format) {
  const Config weight_map = Config(index).child("weight_map");
  std::map<std::string, std::vector<std::string>> shards;  // The tensors of each file.
  for (const std::string& name : weight_map.keys()) shards[weight_map.get<std::string>(name)].push_back(name);
  if (shards.empty()) fail<FileError>(index, " lists no tensors under \"weight_map\"");

  std::string missing;
  for (const auto& [file, names] : shards) {
    if (!is_present(listed_file(index, file))) missing += concat(missing.empty() ? "" : ", ", file);
  }
  if (!missing.empty()) fail<FileError>(index, " lists files that are missing: ", missing, "; download or copy them");

  NamedTensors tensors;
  for (const auto& [file, names] : shards) {
    NamedTensors shard = format.read(listed_file(index, file));
    for (const std::string& name : names) {
      if (!shard.contains(name)) fail<FileError>(index, " places tensor ", name, " in ", file, ", which lacks it");
      tensors[name] = shard[name];
    }
  }
  return std::make_unique<TensorTable>(std::move(tensors), shards.size());
}

/// Shards that have lost their index.
inline std::unique_ptr<TensorTable> open_numbered(const std::filesystem::path& folder, const WeightFormat& format) {
  std::map<size_t, std::string> shards;
  size_t count = 0;
  for (const std::string& name : list_folder(folder)) {
    const auto numbers = match_numbers(format.shard_pattern(), name);
    if (!numbers) continue;
    if (!shards.empty() && (*numbers)[1] != count) {
      fail<FileError>(folder, " mixes two sets of shards (", shards.begin()->second, " and ", name, ") and has no ",
                      format.index_name(), ": remove the older set");
    }
    shards[(*numbers)[0]] = name;
    count = (*numbers)[1];
  }

  NamedTensors tensors;
  for (size_t number = 1; number <= std::max<size_t>(count, 1); ++number) {
    if (!shards.contains(number)) {
      fail<FileError>(folder / format.shard_name(number, count), " is missing: download or copy it");
    }
    for (const auto& [name, tensor] : format.read(folder / shards[number])) {
      if (!tensors.emplace(name, tensor).second) {
        fail<FileError>("tensor ", name, " is in both ", tensors[name]->info().file, " and ", tensor->info().file);
      }
    }
  }
  return std::make_unique<TensorTable>(std::move(tensors), count);
}

/// Whether `open_checkpoint` would find something to open, be it damaged.
inline bool has_weights(const std::filesystem::path& folder) {
  if (!is_folder(folder)) return false;
  const std::vector<std::string> names = list_folder(folder);
  for (const WeightFormat& format : weight_formats) {
    if (format.is_in(names)) return true;
  }
  return find_inference_manifest(folder).has_value();
}

/// Checks every header against its file, and reads no weight.
inline std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  // DeepSpeed's folder may still hold the index of the checkpoint that it was made from.
  if (const auto manifest = find_inference_manifest(folder)) return open_deepspeed_inference(*manifest);
  for (const WeightFormat& format : weight_formats) {
    if (!format.is_in(names)) continue;
    // A single file comes before an index, as in transformers.
    if (const auto single = folder / format.single_name(); is_present(single)) {
      return std::make_unique<TensorTable>(format.read(single), 1);
    }
    if (const auto index = folder / format.index_name(); is_present(index)) return open_indexed(index, format);
    return open_numbered(folder, format);
  }
  fail<FileError>(folder, " has no weights: expected model.safetensors, pytorch_model.bin, or shards of either");
}

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail

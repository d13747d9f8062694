// Finding the weights in a model folder, or in a GGUF file.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/deepspeed/inference.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/gguf/weights.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"
#include "tensorshard/checkpoint/model_files.hpp"
#include "tensorshard/checkpoint/packed/unpack.hpp"
#include "tensorshard/checkpoint/safetensors.hpp"
#include "tensorshard/checkpoint/sharded/reader.hpp"
#include "tensorshard/checkpoint/torch/torch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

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
    return fill_numbers(shard_pattern(), {number, count});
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

[[gnu::cold]] inline std::unique_ptr<TensorTable> open_indexed(const std::filesystem::path& index,
                                                               const WeightFormat& format) {
  const Config weight_map = Config(index).child("weight_map");
  const std::vector<std::string> names = weight_map.keys();
  if (names.empty()) fail<FileError>(index, " lists no tensors under \"weight_map\"");
  require_at_most(names.size(), max_tensors, index, "tensors");
  std::set<std::string> files;
  for (const std::string& name : names) files.insert(weight_map.get<std::string>(name));
  require_at_most(files.size(), max_listed_files, index, "files");
  std::string missing;
  for (const std::string& file : files) {
    if (!is_present(listed_file(index, file))) missing += concat(missing.empty() ? "" : ", ", file);
  }
  if (!missing.empty()) fail<FileError>(index, " lists files that are missing: ", missing, "; download or copy them");

  NamedTensors tensors;
  for (const std::string& file : files) {
    for (const auto& [name, tensor] : format.read(listed_file(index, file))) {
      if (weight_map.get<std::string>(name, "") == file) tensors[name] = tensor;
    }
  }
  for (const std::string& name : names) {
    if (tensors.contains(name)) continue;
    fail<FileError>(index, " places tensor ", name, " in ", weight_map.get<std::string>(name), ", which lacks it");
  }
  return std::make_unique<TensorTable>(std::move(tensors), files.size());
}

/// Shards that have lost their index.
[[gnu::cold]] inline std::unique_ptr<TensorTable> open_numbered(const std::filesystem::path& folder,
                                                                const WeightFormat& format) {
  std::vector<std::string> shards;
  std::set<size_t> present;  // Their numbers.
  size_t count = 0;
  for (const std::string& name : list_folder(folder)) {
    const auto numbers = match_numbers(format.shard_pattern(), name);
    if (!numbers) continue;
    if (!shards.empty() && (*numbers)[1] != count) {
      fail<FileError>(folder, " mixes two sets of shards (", shards.front(), " and ", name, ") and has no ",
                      format.index_name(), ": remove the older set");
    }
    shards.push_back(name);
    present.insert((*numbers)[0]);
    count = (*numbers)[1];
  }
  for (size_t number = 1; number <= count; ++number) {
    if (present.contains(number)) continue;
    fail<FileError>(folder / format.shard_name(number, count), " is missing: download or copy it");
  }

  NamedTensors tensors;
  for (const std::string& shard : shards) {
    for (const auto& [name, tensor] : format.read(folder / shard)) {
      TensorPointer& slot = tensors[name];
      if (slot) fail<FileError>("tensor ", name, " is in both ", slot->info().file, " and ", tensor->info().file);
      slot = tensor;
    }
    require_at_most(tensors.size(), max_tensors, folder, "tensors");
  }
  return std::make_unique<TensorTable>(std::move(tensors), shards.size());
}

/// The key by which a config may name its weights' file, or their index.
inline constexpr std::string_view named_weights_key = "transformers_weights";

[[gnu::cold]] inline std::unique_ptr<TensorTable> open_named(const std::filesystem::path& folder,
                                                             const Config& config) {
  const auto name = config.get<std::string>(named_weights_key);
  const std::filesystem::path file = listed_file(folder / "config.json", name);
  if (name.ends_with(".safetensors.index.json")) return open_indexed(file, safetensors_format);
  if (!name.ends_with(".safetensors")) config.refuse(named_weights_key, "it must be a safetensors file or an index");
  return std::make_unique<TensorTable>(safetensors_format.read(file), 1);
}

/// Whether `open_checkpoint` would find something to open, be it damaged.
[[gnu::cold]] inline bool has_weights(const std::filesystem::path& folder) {
  if (!gguf::find_file(folder).empty()) return true;
  if (!is_folder(folder)) return false;
  const std::vector<std::string> names = list_folder(folder);
  for (const WeightFormat& format : weight_formats) {
    if (format.is_in(names)) return true;
  }
  if (is_sharded(folder) || find_inference_manifest(folder)) return true;
  const auto named = config_if_any(folder).get<std::string>(named_weights_key, "");
  return !named.empty() && is_present(folder / named);
}

/// The tensors as the files have them. Checks every header against its file, and reads no weight.
[[gnu::cold]] inline std::unique_ptr<Checkpoint> open_files(const std::filesystem::path& folder, const Config& config) {
  if (const auto file = gguf::find_file(folder); !file.empty()) return gguf::open_weights(gguf::Contents(file));
  if (!is_folder(folder)) refuse_other_than_model(folder);
  const std::vector<std::string> names = list_folder(folder);
  if (is_sharded(folder)) return std::make_unique<ShardedCheckpoint>(folder);
  // DeepSpeed's folder may still hold the index of the checkpoint that it was made from.
  if (const auto manifest = find_inference_manifest(folder)) return open_deepspeed_inference(*manifest);
  if (config.has(named_weights_key)) return open_named(folder, config);
  for (const WeightFormat& format : weight_formats) {
    if (!format.is_in(names)) continue;
    // A single file comes before an index, as in transformers.
    if (const auto single = folder / format.single_name(); is_present(single)) {
      return std::make_unique<TensorTable>(format.read(single), 1);
    }
    if (const auto index = folder / format.index_name(); is_present(index)) return open_indexed(index, format);
    return open_numbered(folder, format);
  }
  refuse_other_than_model(folder);
  fail<FileError>(folder, " has no weights: expected model.safetensors, pytorch_model.bin, or shards of either");
}

/// The model's tensors: the codes and scales of a quantised matrix count as one.
[[gnu::cold]] inline std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder,
                                                                 const Config& config) {
  std::unique_ptr<Checkpoint> files = open_files(folder, config);
  const auto* table = dynamic_cast<const TensorTable*>(files.get());
  const std::optional<Quantization> quantization = table != nullptr ? quantization_of(config) : std::nullopt;
  if (!quantization) return files;
  return std::make_unique<TensorTable>(Unpacker::unpack(table->named(), *quantization), table->file_count());
}

inline std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  return open_checkpoint(folder, config_if_any(folder));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// tensorshard.json, which says what a sharded folder holds and where. docs/sharded-format.md is the specification.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/checkpoint.hpp"
#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/sharded/encoding.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr const char* manifest_name = "tensorshard.json";
inline constexpr size_t sharded_format_version = 2;
inline constexpr const char* presharded_kind = "presharded";
inline constexpr const char* training_kind = "training";
/// Marks a training checkpoint even if its manifest is lost.
inline constexpr const char* trained_weights_name = "weights.safetensors";

/// The folder in which an adapter that is being trained has its training checkpoint.
inline constexpr const char* adapter_state_name = "optimizer";

/// The name of a rank's file. Each # stands for a number: the rank, then how many there are.
inline constexpr std::string_view rank_file_pattern = "rank-#-of-#.safetensors";
inline std::string rank_file_name(size_t rank, size_t ranks) { return fill_numbers(rank_file_pattern, {rank, ranks}); }

/// A companion is called "<tensor>:<role>". It serves a tensor of the model, and is not one itself.
inline std::string companion_name(std::string_view tensor, std::string_view role) { return concat(tensor, ":", role); }
inline bool is_companion(std::string_view name) { return name.find(':') != std::string_view::npos; }

// The companions of a head.
inline constexpr std::string_view outlier_columns_role = "outlier_columns";
inline constexpr std::string_view outliers_role = "outliers";
inline constexpr std::string_view lengths_role = "lengths";
/// That of a packed matrix whose columns are stored in another order.
inline constexpr std::string_view order_role = "order";

struct ShardedTensor {
  std::vector<size_t> shape;  ///< As in the Hugging Face checkpoint.
  Encoding encoding;
  bool transposed = false;  ///< The shape is [in, out], and the slices are of [out, in].

  /// The matrix that the slices are cut from.
  [[nodiscard]] Block whole() const {
    const TensorInfo info{.shape = shape};
    const Range rows{0, info.rows()}, columns{0, info.columns()};
    return transposed ? Block{columns, rows} : Block{rows, columns};
  }
};

struct Slice {
  std::string tensor;
  Block block;

  /// Its name within its file, and that of its rows' checksums.
  [[nodiscard]] std::string key() const { return concat(tensor, "@", block.rows.first, ",", block.columns.first); }
  [[nodiscard]] std::string checksums_key() const { return key() + "#"; }

  /// The seed of the rows' checksums, which ties them to this slice of this save.
  [[nodiscard]] std::uint64_t seed(std::string_view save_id) const { return xxh64(concat(save_id, key())); }
};

using RowChecksum = std::uint32_t;

/// `row` counts from the start of the tensor.
inline RowChecksum row_checksum(std::uint64_t slice_seed, size_t row, std::span<const std::byte> bytes) {
  return static_cast<RowChecksum>(xxh64(bytes, slice_seed + row));
}

struct Manifest {
  std::string kind;
  size_t version = 1;  ///< A training checkpoint needs version 2 only for LoRA or compression.
  std::string save_id;
  std::string details = "{}";  ///< A JSON object with whatever else this kind records. See `read_manifest`.
  std::map<std::string, ShardedTensor, std::less<>> tensors{};
  std::map<std::string, std::vector<Slice>> files{};
};

/// The text starts with this, then sixteen digits: the checksum of all that follows them, up to the last brace.
inline constexpr std::string_view manifest_opening = R"({"checksum":")";

/// True even for a sharded folder that has lost its manifest, so that opening it reports the loss.
[[gnu::cold]] inline bool is_sharded(const std::filesystem::path& folder) {
  if (is_present(folder / manifest_name)) return true;
  return is_folder(folder) && std::ranges::any_of(list_folder(folder), [](const std::string& name) {
           return match_numbers(rank_file_pattern, name).has_value();
         });
}

/// Refuses a manifest that is newer than this release, or that has changed since it was written.
[[gnu::cold]] inline Config open_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / manifest_name;
  if (!is_present(path)) fail<FileError>(path, " is missing: copy it along with the ranks' files");
  const std::string text = read_file(path);
  Config json = Config::parse(text, path.string());
  if (const size_t version = json.count("version"); version > sharded_format_version) {
    fail<Unsupported>(path, " has format version ", version, ", but this release reads up to version ",
                      sharded_format_version, ": use a newer tensorshard");
  }
  const size_t end = text.rfind('}') + 1, start = std::min(end, manifest_opening.size() + 16);
  if (!text.starts_with(concat(manifest_opening, hexadecimal(xxh64(text.substr(start, end - start)))))) {
    fail<FileError>(path, " does not match its checksum: it was damaged or edited, so copy it again");
  }
  return json;
}

[[gnu::cold]] inline ShardedTensor read_sharded_tensor(const Config& entry) {
  const std::optional<Encoding> encoding = Encoding::named(entry.get<std::string>("encoding"));
  if (!encoding) entry.refuse("encoding", "no such encoding is known");
  ShardedTensor tensor{entry.get<std::vector<size_t>>("shape"), *encoding, entry.get("transposed", false)};
  require_at_most(tensor.shape.size(), max_axes, entry.name(), "axes in a tensor");
  double elements = 1;
  for (const size_t extent : tensor.shape) elements *= static_cast<double>(std::max<size_t>(extent, 1));
  if (elements > 0x1p56 || (tensor.transposed && tensor.shape.size() != 2)) entry.refuse("shape", "it cannot be");
  return tensor;
}

/// Appends the slices of one tensor that `listed`, a file's entry, has.
[[gnu::cold]] inline void read_slices(const Config& listed, const std::string& name, const Manifest& manifest,
                                      std::vector<Slice>& slices) {
  const auto tensor = manifest.tensors.find(name);
  const auto bounds = listed.get<std::vector<size_t>>(name);
  if (tensor == manifest.tensors.end() || bounds.size() % 4 != 0) listed.refuse(name, "these are no slices");
  const Block whole = tensor->second.whole();
  const auto on_border = [&](size_t column) {
    return column % tensor->second.encoding.cell_columns == 0 || column == whole.columns.last;
  };
  for (size_t at = 0; at < bounds.size(); at += 4) {
    const Block block{{bounds[at], bounds[at + 1]}, {bounds[at + 2], bounds[at + 3]}};
    if (!contains(whole, block) || !on_border(block.columns.first) || !on_border(block.columns.last)) {
      listed.refuse(name, "a slice does not fit its tensor");
    }
    slices.push_back({name, block});
  }
}

/// `json` is from `open_manifest`. The details stay there, under "details".
[[gnu::cold]] inline Manifest read_manifest(const Config& json) {
  Manifest manifest{json.get<std::string>("kind"), json.count("version"), json.get<std::string>("save_id")};
  if (manifest.kind != presharded_kind && manifest.kind != training_kind) {
    json.refuse("kind", "this release reads pre-sharded models and training checkpoints, so use a newer tensorshard");
  }
  require_at_most(manifest.save_id.size(), max_name_bytes, json.name(), "bytes in its save_id");
  const Config tensors = json.child("tensors"), files = json.child("files");
  const std::vector<std::string> tensor_names = tensors.keys(), file_names = files.keys();
  require_at_most(tensor_names.size(), max_tensors, json.name(), "tensors");
  require_at_most(file_names.size(), max_listed_files, json.name(), "files");
  for (const std::string& name : tensor_names) {
    require_at_most(name.size(), max_name_bytes, json.name(), "bytes in a tensor's name");
    manifest.tensors[name] = read_sharded_tensor(tensors.child(name));
  }
  for (const std::string& file : file_names) {
    std::vector<Slice>& slices = manifest.files[file];
    const Config listed = files.child(file);
    for (const std::string& name : listed.keys()) read_slices(listed, name, manifest, slices);
  }
  return manifest;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// Writing the parts of a Hugging Face folder.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/listed_file.hpp"
#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/checkpoint/safetensors_writer.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The source may also be a folder of links into `output`. Inodes are compared, since a mount gives a folder a second
/// path.
inline void require_apart(const std::filesystem::path& output, const std::filesystem::path& source,
                          const Checkpoint& weights) {
  std::set<std::filesystem::path> inputs{source};
  for (const auto& [name, info] : weights.tensors()) inputs.insert(info.file);
  inputs.erase("");
  for (const std::filesystem::path& input : inputs) {
    for (std::filesystem::path above = real_path(input); above.has_relative_path(); above = above.parent_path()) {
      if (std::error_code absent; !std::filesystem::equivalent(above, output, absent)) continue;
      fail<InvalidArgument>(output, " holds the model that is being converted: choose another output");
    }
  }
}

/// A conversion may replace an earlier output, but not one that could never be made again. Call it once an
/// `OutputFolder` has the lock, and has put back what a killed writer moved aside.
inline void require_expendable(const std::filesystem::path& output) {
  constexpr const char* remedy = ": choose another output, or remove it first";
  if (is_present(output / adapter_state_name / manifest_name))
    fail<FileError>(output, " holds a training checkpoint", remedy);
  if (!is_present(output / manifest_name) && !is_present(output / trained_weights_name)) return;
  std::string kind;
  try {
    kind = Config(output / manifest_name).get<std::string>("kind");  // A wrong checksum does not make it expendable.
  } catch (const FileError& error) {
    fail<FileError>(output, " may hold a training checkpoint (", error.what(), ")", remedy);
  }
  if (kind == training_kind) fail<FileError>(output, " holds a training checkpoint", remedy);
  if (kind != presharded_kind) fail<FileError>(output, " is of the unknown kind \"", kind, "\"", remedy);
}

inline std::uint64_t stored_bytes(const Checkpoint& checkpoint) {
  std::uint64_t bytes = 0;
  for (const auto& [name, info] : checkpoint.tensors()) {
    bytes += std::min<std::uint64_t>(info.bytes(), ~bytes);  // Views of one storage could add up to any number.
  }
  return bytes;
}

struct WeightFileLimits {
  std::uint64_t file_bytes = 5'000'000'000;  ///< A larger tensor gets a file to itself.
  size_t buffer_bytes = size_t{8} << 20U;    ///< Exceeded only by a single longer row,
  size_t row_bytes = size_t{1} << 30U;       ///< up to this.
};

using WeightFile = std::vector<SafetensorsWriter::Entry>;

inline std::vector<WeightFile> plan_weight_files(const Checkpoint& checkpoint, std::uint64_t limit) {
  std::vector<WeightFile> files(1);
  std::uint64_t filled = 0;
  for (const size_t width : {8U, 4U, 2U, 1U}) {  // Wider types first, which keeps all of them aligned.
    for (const auto& [name, info] : checkpoint.tensors()) {
      if (traits_of(info.type).bytes != width) continue;
      if (filled > 0 && filled + info.bytes() > limit) {
        files.emplace_back();
        filled = 0;
      }
      files.back().push_back({name, info});
      filled += info.bytes();
    }
  }
  return files;
}

/// Streams every tensor, in its own type, to model.safetensors or to shards with an index.
inline void write_weights(const Checkpoint& checkpoint, const std::filesystem::path& folder, std::string_view task,
                          const ProgressCallback& on_progress, WeightFileLimits limits = {}) {
  const std::vector<WeightFile> files = plan_weight_files(checkpoint, limits.file_bytes);
  Progress progress{task, 0, stored_bytes(checkpoint), checkpoint.file_count()};
  report(on_progress, progress);
  std::vector<std::byte> buffer;
  std::string weight_map;
  for (size_t file = 0; file < files.size(); ++file) {
    const std::string file_name =
        files.size() == 1 ? safetensors_format.single_name() : safetensors_format.shard_name(file + 1, files.size());
    SafetensorsWriter writer(folder / file_name, files[file]);
    for (const auto& [name, info] : files[file]) {
      weight_map += concat(weight_map.empty() ? "" : ",", "\n    ", json_quoted(name), ": ", json_quoted(file_name));
      if (info.bytes() == 0) continue;
      const size_t row_bytes = info.bytes() / info.rows();
      require_at_most(row_bytes, limits.row_bytes, info.file, concat("bytes in a row of ", name));
      const size_t step = std::max<size_t>(limits.buffer_bytes / row_bytes, 1);
      for (size_t row = 0; row < info.rows(); row += step) {
        const Range rows{row, std::min(row + step, info.rows())};
        const size_t bytes = rows.size() * row_bytes;
        buffer.resize(std::max(buffer.size(), bytes));
        checkpoint.read_stored(name, rows, buffer.data());
        writer.write({buffer.data(), bytes});
        progress.bytes_done += bytes;
        report(on_progress, progress);
      }
    }
    writer.finish();
  }
  if (files.size() == 1) return;
  write_file(folder / safetensors_format.index_name(),
             concat("{\n  \"metadata\": {\"total_size\": ", progress.bytes_total, "},\n  \"weight_map\": {", weight_map,
                    "\n  }\n}\n"));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

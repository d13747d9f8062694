// Writing a sharded folder, a few rows at a time.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/checkpoint/safetensors_writer.hpp"
#include "tensorshard/checkpoint/sharded/manifest.hpp"
#include "tensorshard/core/function_ref.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Writes the encoded rows of a part of a slice, one after the other.
using EncodeRows = FunctionRef<void(const std::string& tensor, Block block, std::byte* out)>;

inline std::string new_save_id() {
  std::random_device entropy;
  const auto draw = [&] { return hexadecimal(std::uint64_t{entropy()} << 32U | entropy()); };
  return draw() + draw();
}

/// The size of all slices, without headers and checksums.
inline std::uint64_t encoded_bytes(const Manifest& manifest) {
  std::uint64_t bytes = 0;
  for (const auto& [file, slices] : manifest.files) {
    for (const auto& [tensor, block] : slices) {
      bytes += block.rows.size() * manifest.tensors.at(tensor).encoding.bytes(block.columns.size());
    }
  }
  return bytes;
}

inline std::string manifest_text(const Manifest& manifest) {
  const auto add = [](std::string& members, const std::string& key, const std::string& value) {
    members += concat(members.empty() ? "" : ",", json_quoted(key), ":", value);
  };
  std::string tensors, files;
  for (const auto& [name, tensor] : manifest.tensors) {
    add(tensors, name,
        concat(R"({"shape":)", shape_text(tensor.shape), R"(,"encoding":")", tensor.encoding.name,
               tensor.transposed ? R"(","transposed":true})" : R"("})"));
  }
  for (const auto& [file, slices] : manifest.files) {
    std::map<std::string, std::vector<size_t>> bounds;
    for (const auto& [tensor, block] : slices) {
      std::vector<size_t>& list = bounds[tensor];
      list.insert(list.end(), {block.rows.first, block.rows.last, block.columns.first, block.columns.last});
    }
    std::string listed;
    for (const auto& [tensor, list] : bounds) add(listed, tensor, shape_text(list));
    add(files, file, concat("{", listed, "}"));
  }
  const std::string rest =
      concat(R"(","version":)", manifest.version, R"(,"kind":")", manifest.kind, R"(","save_id":")", manifest.save_id,
             R"(","details":)", manifest.details, R"(,"tensors":{)", tensors, R"(},"files":{)", files, "}}");
  return concat(manifest_opening, hexadecimal(xxh64(rest)), rest, "\n");
}

inline void write_sharded_file(const Manifest& manifest, const std::filesystem::path& path, std::vector<Slice> slices,
                               EncodeRows encode) {
  const auto stored_as = [&](const Slice& slice) {
    const Encoding& encoding = manifest.tensors.at(slice.tensor).encoding;
    const ScalarType type = encoding.quantized() ? ScalarType::u8 : encoding.type;
    return TensorInfo{type,
                      {slice.block.rows.size(), encoding.bytes(slice.block.columns.size()) / traits_of(type).bytes}};
  };
  std::ranges::sort(slices, {}, [&](const Slice& slice) {  // Wider types first, which keeps them aligned.
    return std::tuple(~traits_of(stored_as(slice).type).bytes, slice.tensor, slice.block.rows.first);
  });
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Slice& slice : slices) {
    entries.push_back({slice.key(), stored_as(slice)});
    entries.push_back({slice.checksums_key(), {ScalarType::u8, {slice.block.rows.size(), sizeof(RowChecksum)}}});
  }

  constexpr size_t buffer_bytes = size_t{8} << 20U;  // Exceeded only by a single longer row.
  SafetensorsWriter writer(path, entries, {{"save_id", manifest.save_id}});
  std::vector<std::byte> buffer;
  for (const Slice& slice : slices) {
    const Range columns = slice.block.columns;
    const size_t row_bytes = manifest.tensors.at(slice.tensor).encoding.bytes(columns.size());
    const std::uint64_t seed = slice.seed(manifest.save_id);
    std::vector<RowChecksum> checksums;
    for_steps(slice.block.rows, std::max<size_t>(buffer_bytes / row_bytes, 1), [&](Range rows) {
      buffer.resize(std::max(buffer.size(), rows.size() * row_bytes));
      encode(slice.tensor, {rows, columns}, buffer.data());
      for (const size_t row : indices(rows)) {
        checksums.push_back(row_checksum(seed, row, {&buffer[(row - rows.first) * row_bytes], row_bytes}));
      }
      writer.write({buffer.data(), rows.size() * row_bytes});
    });
    writer.write(std::as_bytes(std::span(checksums)));
  }
  writer.finish();
}

/// Writes the files that `manifest` lists, none of whose slices may be empty, and then the manifest.
inline void write_sharded(const Manifest& manifest, const std::filesystem::path& folder, EncodeRows encode) {
  // A manifest that readers would refuse must not cost hours of writing first, nor replace a folder that they accept.
  const std::string text = manifest_text(manifest);
  const std::string source = concat("the manifest for ", manifest.files.size(), " files");
  require_at_most(text.size(), max_document_bytes, source, "bytes");
  read_manifest(Config::parse(text, source));
  for (const auto& [file, slices] : manifest.files) write_sharded_file(manifest, folder / file, slices, encode);
  write_file(folder / manifest_name, text);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The bytes of checkpoint files, whether or not they make sense. For the tests, the fuzzers and a benchmark.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/core/error.hpp"

namespace file_bytes {

using tensorshard::detail::concat;

inline std::string little_endian(std::uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

/// A number as Protocol Buffers writes it.
inline std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

inline std::string safetensors(std::string_view header, std::string_view data) {
  return concat(little_endian(header.size(), 8), header, data);
}

/// `object` is a sharded folder's manifest without its checksum.
inline std::string signed_manifest(std::string_view object) {
  const std::string rest = concat("\",", object.substr(1));
  return concat(R"({"checksum":")", tensorshard::detail::hexadecimal(tensorshard::detail::xxh64(rest)), rest);
}

using ZipMembers = std::vector<std::pair<std::string, std::string>>;

/// Stored, below 4 GiB, and without the checksums and counts that the reader ignores.
inline std::string zip(const ZipMembers& members) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  std::string archive, directory;
  for (const auto& [name, data] : members) {
    const std::string size = little_endian(data.size(), 4);
    const std::string sizes = concat(size, size, little_endian(name.size(), 2), zeros(2));
    directory += concat("PK\1\2", zeros(16), sizes, zeros(10), little_endian(archive.size(), 4), name);
    archive += concat("PK\3\4", zeros(14), sizes, name, data);
  }
  return concat(archive, directory, "PK\5\6", zeros(8), little_endian(directory.size(), 4),
                little_endian(archive.size(), 4), zeros(2));
}

inline std::string pickled(std::string_view text) { return concat("X", little_endian(text.size(), 4), text); }
inline std::string pickled(std::uint64_t number) { return concat("\x8A\x08", little_endian(number, 8)); }

inline std::string pickled(const std::vector<size_t>& numbers) {
  std::string tuple = "(";
  for (const size_t number : numbers) tuple += pickled(number);
  return tuple + "t";
}

/// A float32 view of the storage `key`, which has one element.
inline std::string pickled_tensor(std::string_view key, const std::vector<size_t>& shape = {1}) {
  return concat("ctorch._utils\n_rebuild_tensor_v2\n((", pickled("storage"), "ctorch\nFloatStorage\n", pickled(key),
                pickled("cpu"), pickled(1), "tQ", pickled(std::uint64_t{0}), pickled(shape),
                pickled(std::vector<size_t>(shape.size(), 0)), "tR");
}

/// What torch.save makes of a dictionary with these pickled keys and values. The storages are numbered from 0.
inline std::string torch_archive(std::string_view entries, size_t storages = 1) {
  ZipMembers members{{"archive/data.pkl", concat("\x80\x02}(", entries, "u.")}};
  for (size_t key = 0; key < storages; ++key) members.emplace_back(concat("archive/data/", key), std::string(4, '\0'));
  return zip(members);
}

}  // namespace file_bytes

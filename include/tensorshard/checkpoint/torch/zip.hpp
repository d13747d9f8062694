// Finding the members of a zip archive, ZIP64 included.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A run of bytes in a file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// Names leave out the archive's top folder, which PyTorch names after the file as it was first called.
class ZipDirectory {
 public:
  static constexpr std::string_view magic = "PK\3\4";

  explicit ZipDirectory(const File& file) : file_(file) {
    const Extent extent = find_directory();
    file.require(extent.offset, extent.bytes);
    require_at_most(extent.bytes, max_document_bytes, file.path(), "bytes in its zip directory");
    const std::string directory = file.read_text(extent.offset, extent.bytes);
    size_t entries = 0;
    for (std::string_view rest = directory; !rest.empty(); rest.remove_prefix(add_member(rest))) {
      require_at_most(++entries, max_zip_members, file.path(), "zip entries");
    }
  }

  [[nodiscard]] bool contains(const std::string& name) const { return members_.contains(name); }

  [[nodiscard]] Extent locate(const std::string& name) const {
    if (!contains(name)) fail<FileError>(file_.path(), " is not a whole PyTorch file: the archive lacks ", name);
    const Extent& member = members_.at(name);
    if (member.bytes == not_plain) {
      fail<Unsupported>(file_.path(), " was compressed or encrypted after PyTorch wrote it: repack it with `zip -0`");
    }
    // The local header has padding of its own, so only it tells where the data start.
    const std::string header = file_.read_text(member.offset, 30);
    if (!header.starts_with(magic)) damaged();
    const Extent extent{member.offset + header.size() + field(header, 26, 2) + field(header, 28, 2), member.bytes};
    file_.require(extent.offset, extent.bytes);
    return extent;
  }

 private:
  static constexpr std::uint64_t not_plain = UINT64_MAX;  ///< The size of a compressed or encrypted member.

  [[noreturn]] void damaged() const {
    fail<FileError>(file_.path(), " is cut short or damaged: its ", file_.size(),
                    " bytes hold no valid zip directory; download or copy it again");
  }

  [[nodiscard]] std::uint64_t field(std::string_view record, size_t offset, size_t bytes) const {
    if (offset + bytes > record.size()) damaged();
    std::uint64_t value = 0;
    std::memcpy(&value, record.data() + offset, bytes);
    return value;
  }

  /// The file ends with: the directory, [the ZIP64 end record and its locator,] the end record, a comment.
  [[nodiscard]] Extent find_directory() const {
    constexpr size_t locator_bytes = 20;
    constexpr size_t end_bytes = 22;
    const size_t tail_bytes = std::min<size_t>(file_.size(), locator_bytes + end_bytes + 0xFFFF);
    const std::string tail = file_.read_text(file_.size() - tail_bytes, tail_bytes);
    const size_t end = tail.rfind("PK\5\6", tail_bytes - std::min(tail_bytes, end_bytes));
    if (end == std::string::npos) damaged();
    if (end < locator_bytes || tail.compare(end - locator_bytes, 4, "PK\6\7") != 0) {
      return {field(tail, end + 16, 4), field(tail, end + 12, 4)};
    }
    const std::string end64 = file_.read_text(field(tail, end - locator_bytes + 8, 8), 56);
    if (!end64.starts_with("PK\6\6")) damaged();
    return {field(end64, 48, 8), field(end64, 40, 8)};
  }

  /// Returns the length of the directory record with which `record` starts.
  size_t add_member(std::string_view record) {
    constexpr size_t fixed_bytes = 46;
    const size_t name_bytes = field(record, 28, 2);
    const size_t extra_bytes = field(record, 30, 2);
    const size_t length = fixed_bytes + name_bytes + extra_bytes + field(record, 32, 2);
    if (!record.starts_with("PK\1\2") || length > record.size()) damaged();

    // A 32-bit field of all ones stands for the next number in the extra block with tag 1.
    const std::string_view extra = record.substr(fixed_bytes + name_bytes, extra_bytes);
    size_t next = 0;
    while (next + 4 <= extra.size() && field(extra, next, 2) != 1) next += 4 + field(extra, next + 2, 2);
    next += 4;
    const auto wide = [&](size_t offset) {
      const std::uint64_t value = field(record, offset, 4);
      return value == 0xFFFF'FFFF ? field(extra, std::exchange(next, next + 8), 8) : value;
    };
    const std::uint64_t bytes = wide(24);
    const std::uint64_t packed_bytes = wide(20);
    const bool plain = (field(record, 8, 2) & 1U) == 0 && field(record, 10, 2) == 0 && packed_bytes == bytes;

    const std::string_view name = record.substr(fixed_bytes, name_bytes);
    members_[std::string(name.substr(name.find('/') + 1))] = {wide(42), plain ? bytes : not_plain};
    return length;
  }

  const File& file_;
  std::map<std::string, Extent> members_;  ///< Offsets are those of the local headers.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

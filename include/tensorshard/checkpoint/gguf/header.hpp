// One GGUF file: a version, typed keys, a record for each tensor, and then the tensors' bytes, aligned.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/gguf/cursor.hpp"
#include "tensorshard/checkpoint/gguf/file_names.hpp"
#include "tensorshard/checkpoint/packed/ggml_types.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

struct TensorRecord {
  std::shared_ptr<const File> file;
  std::uint64_t offset = 0;
  std::uint32_t type = 0;
  std::vector<size_t> shape{};  ///< With the columns last, which is the reverse of the file's order.
};
using TensorRecords = std::map<std::string, TensorRecord, std::less<>>;

/// A list is read only when it is asked for, since those of a vocabulary are nearly all of a header.
struct List {
  ValueType type = ValueType::text;
  size_t count = 0;
  std::uint64_t offset = 0;
};

/// Checked against its file, as far as the tensors' types are known.
class Header {
 public:
  std::shared_ptr<const File> file;
  Config metadata = Config::parse("{}", "");  ///< For a list it has only {"list of": count}.
  std::map<std::string, List, std::less<>> lists;
  TensorRecords tensors;

  [[gnu::cold]] explicit Header(const std::filesystem::path& path) : file(std::make_shared<File>(path)) {
    if (file->size() >= magic.size() && !file->starts_with(magic))
      fail<FileError>(path, " is not a GGUF file: it does not start with \"", magic, "\"");
    Cursor cursor(*file, magic.size());
    check_version(cursor.number<std::uint32_t>());
    const auto tensor_count = cursor.number<std::uint64_t>();
    const auto key_count = cursor.number<std::uint64_t>();
    require_at_most(tensor_count, max_tensors, path, "tensors");
    require_at_most(key_count, max_gguf_keys, path, "keys");
    Json values = Json::object();
    for (size_t key = 0; key < key_count; ++key) read_key(cursor, values.get_ref<Json::object_t&>());
    metadata = config_from(std::move(values), path.string());
    for (size_t tensor = 0; tensor < tensor_count; ++tensor) read_tensor(cursor);
    place_tensors(cursor.position());
  }

 private:
  void check_version(std::uint32_t version) const {
    if (version == 2 || version == 3) return;
    if (version == 2U << 24U || version == 3U << 24U)
      fail<Unsupported>(file->path(), " is a big-endian GGUF file: use the little-endian one");
    fail<Unsupported>(file->path(), " is of GGUF version ", version, ", but the versions that are read are 2 and 3");
  }

  [[gnu::cold]] void read_key(Cursor& cursor, Json::object_t& values) {
    const std::string key = cursor.name();
    Json& value = values[key];
    if (!value.is_null()) fail<FileError>(file->path(), " has the key \"", key, "\" twice");
    if (const ValueType type = cursor.type(key); type != ValueType::list) {
      value = cursor.value(type);
      return;
    }
    const List list{cursor.type(key), cursor.number<std::uint64_t>(), cursor.position()};
    if (list.type == ValueType::list) fail<Unsupported>(file->path(), ": \"", key, "\" is a list of lists");
    require_at_most(list.count, max_gguf_list_items, file->path(), concat("items in \"", key, "\""));
    cursor.skip(list.type, list.count);
    value["list of"] = list.count;
    lists[key] = list;
  }

  [[gnu::cold]] void read_tensor(Cursor& cursor) {
    const std::string name = cursor.name();
    TensorRecord& tensor = tensors[name];
    if (tensor.file) fail<FileError>(file->path(), " has tensor ", name, " twice");
    tensor.file = file;
    const auto axes = cursor.number<std::uint32_t>();
    if (axes < 1 || axes > max_gguf_axes)
      fail<FileError>(file->path(), ": tensor ", name, " has ", axes, " axes, not from 1 to ", max_gguf_axes);
    tensor.shape.resize(axes);
    for (size_t axis = axes; axis-- > 0;) tensor.shape[axis] = cursor.number<std::uint64_t>();
    tensor.type = cursor.number<std::uint32_t>();
    tensor.offset = cursor.number<std::uint64_t>();
  }

  /// One byte stands for a tensor of an unknown type, which does not keep the tokenizer from being read.
  [[nodiscard, gnu::cold]] std::uint64_t bytes_of(const std::string& name, const TensorRecord& tensor) const {
    size_t elements = 1;
    for (const size_t extent : tensor.shape) {
      if (extent == 0 || extent > (size_t{1} << 56U) / elements)
        fail<FileError>(file->path(), ": tensor ", name, " has the impossible shape ", shape_text(tensor.shape));
      elements *= extent;
    }
    const GgmlType* type = find_ggml_type(tensor.type);
    if (type == nullptr) return 1;
    if (tensor.shape.back() % type->block_columns != 0) {
      fail<FileError>(file->path(), ": tensor ", name, " has rows of ", tensor.shape.back(), ", but ", type->name,
                      " has blocks of ", type->block_columns);
    }
    return elements / type->block_columns * type->block_bytes;
  }

  /// Makes the offsets count from the file's start.
  [[gnu::cold]] void place_tensors(std::uint64_t header_end) {
    const size_t alignment = metadata.count("general.alignment", 32);
    if (!std::has_single_bit(alignment))
      fail<FileError>(file->path(), " has the alignment ", alignment, ", which is no power of two");
    const std::uint64_t data_start = divide_up(header_end, alignment) * alignment;
    std::map<std::uint64_t, std::uint64_t> extents;  // From start to end.
    for (auto& [name, tensor] : tensors) {
      if (tensor.offset % alignment != 0)
        fail<FileError>(file->path(), ": tensor ", name, " is not aligned to ", alignment, " bytes");
      const std::uint64_t bytes = bytes_of(name, tensor);
      file->require(data_start, tensor.offset);
      tensor.offset += data_start;
      file->require(tensor.offset, bytes);
      const auto before = extents.upper_bound(tensor.offset + bytes - 1);
      if (before != extents.begin() && std::prev(before)->second > tensor.offset)
        fail<FileError>(file->path(), ": tensor ", name, " overlaps another");
      extents[tensor.offset] = tensor.offset + bytes;
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

// Reading safetensors: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/checkpoint/stored_tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A tensor whose type is an error only if it is read.
class UnreadableTensor final : public Tensor {
 public:
  UnreadableTensor(const TensorLayout& layout, std::string_view name, std::string_view type_name)
      : Tensor({ScalarType::unreadable, {}, layout.file->path()}),
        problem_(concat(": tensor ", name, " has the unsupported type ", type_name)) {}

  void read(Block /*slice*/, Destination /*out*/) const override { fail<Unsupported>(info().file, problem_); }

 private:
  std::string problem_;
};

/// One entry of a header, whose offsets count from `data_start`. A tensor of an unknown type lies as a run of bytes.
[[gnu::cold]] inline TensorLayout safetensors_layout(const std::shared_ptr<const File>& file, std::uint64_t data_start,
                                                     const std::string& name, const nlohmann::json& entry) {
  const auto invalid = [&](std::string_view key) {
    fail<FileError>(file->path(), ": tensor ", name, " has no valid \"", key, "\"");
  };
  const auto sizes = [&](std::string_view key) {
    const nlohmann::json* list = find_member(entry, key);
    if (list == nullptr || !list->is_array()) invalid(key);
    require_at_most(list->size(), max_axes, file->path(), "axes in a tensor");
    std::vector<size_t> values;
    for (const nlohmann::json& item : list->get_ref<const nlohmann::json::array_t&>()) {
      if (!item.is_number_unsigned()) invalid(key);
      values.push_back(item.get<size_t>());
    }
    return values;
  };

  require_at_most(name.size(), max_name_bytes, file->path(), "bytes in a tensor's name");
  const nlohmann::json* dtype = find_member(entry, "dtype");
  if (dtype == nullptr || !dtype->is_string()) invalid("dtype");
  const auto& type_name = dtype->get_ref<const std::string&>();
  const ScalarTraits* traits = find_scalar_type(&ScalarTraits::safetensors_name, type_name);

  const std::vector<size_t> offsets = sizes("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) invalid("data_offsets");
  file->require(data_start, offsets[1]);
  if (traits == nullptr)
    return TensorLayout::dense(file, data_start + offsets[0], ScalarType::unreadable, {offsets[1] - offsets[0]});
  TensorLayout layout = TensorLayout::dense(file, data_start + offsets[0], traits->type, sizes("shape"));
  if (const size_t bytes = layout.checked_span(name); bytes != offsets[1] - offsets[0]) {
    fail<FileError>(file->path(), ": tensor ", name, " has ", offsets[1] - offsets[0], " bytes, but ", type_name, " ",
                    shape_text(layout.shape), " takes ", bytes);
  }
  return layout;
}

struct SafetensorsFile {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

[[gnu::cold]] inline SafetensorsFile read_safetensors(const std::filesystem::path& path) {
  const std::shared_ptr<const File> file = std::make_shared<File>(path);
  const auto header_bytes = file->read_number<std::uint64_t>(0);
  if (header_bytes > max_safetensors_header) {
    fail<FileError>(path, " is not a safetensors file: its header would have ", header_bytes, " bytes");
  }
  const nlohmann::json header = parse_json(file->read_text(8, header_bytes), concat("the header of ", path));
  if (!header.is_object()) fail<FileError>("the header of ", path, " is not a JSON object");
  require_at_most(header.size(), max_tensors, path, "tensors");

  SafetensorsFile result;
  std::map<std::uint64_t, std::uint64_t> extents;  // From start to end.
  for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name == "__metadata__") {
      if (!entry.is_object()) continue;
      for (const auto& [key, value] : entry.get_ref<const nlohmann::json::object_t&>()) {
        if (value.is_string()) result.metadata[key] = value.get_ref<const std::string&>();
      }
      continue;
    }
    const TensorLayout layout = safetensors_layout(file, 8 + header_bytes, name, entry);
    result.tensors[name] =
        layout.type != ScalarType::unreadable
            ? stored_tensor(layout)
            : make_tensor<UnreadableTensor>(layout, name, find_member(entry, "dtype")->get_ref<const std::string&>());
    const std::uint64_t end = layout.offset + layout.checked_span(name);
    if (end == layout.offset) continue;
    const auto before = extents.upper_bound(end - 1);
    if (before != extents.begin() && std::prev(before)->second > layout.offset) {
      fail<FileError>(path, ": tensor ", name, " overlaps another");
    }
    extents[layout.offset] = end;
  }
  return result;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

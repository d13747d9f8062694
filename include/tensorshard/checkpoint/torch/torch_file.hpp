// What torch.save writes: a pickle in which each tensor is a view of a storage, and the storages' bytes.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/stored_tensor.hpp"
#include "tensorshard/checkpoint/torch/pickle.hpp"
#include "tensorshard/checkpoint/torch/zip.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Values last as long as the `TorchFile`; layouts and tensors outlive it.
class TorchFile {
 public:
  enum class Handle : std::uint8_t { keep_open, reopen_to_read };

  explicit TorchFile(const std::filesystem::path& path, Handle handle = Handle::reopen_to_read)
      : file_(std::make_shared<File>(path)),
        root_(file_->starts_with(ZipDirectory::magic) ? load_archive() : load_legacy()) {
    if (handle == Handle::reopen_to_read) file_->release_descriptor();
  }

  [[nodiscard]] PythonValue root() const { return root_; }
  [[nodiscard]] const std::filesystem::path& path() const { return file_->path(); }

  /// Nothing if the value is not a dense tensor.
  [[nodiscard, gnu::cold]] std::optional<TensorLayout> find_layout(PythonValue value) const {
    if (value.calls("torch._utils._rebuild_parameter") || value.calls("torch._utils._rebuild_parameter_with_state")) {
      value = value.at(0);
    }
    if (!value.is(PythonValue::Kind::call)) return std::nullopt;
    // A tensor with attributes, or of a subclass, is (function, class, arguments, state).
    const bool wrapped = value.text().starts_with("torch._tensor._rebuild_from_type");
    const std::string& function = (wrapped ? value.at(0) : value).text();
    if (!function.starts_with("torch._utils._rebuild_tensor")) return std::nullopt;

    // (storage, offset, shape, strides, requires_grad, hooks), and in version 3 the type.
    const PythonValue arguments = wrapped ? value.at(2) : value;
    const PythonValue storage = arguments.at(0);
    if (!storage.is(PythonValue::Kind::persistent)) value.expected("a storage");
    const ScalarTraits& traits = function.ends_with("_v3") ? scalar_type(&ScalarTraits::torch_name, arguments.at(6))
                                                           : scalar_type(&ScalarTraits::torch_storage, storage.at(1));
    TensorLayout layout{file_, 0, traits.type, arguments.at(2).axes(), arguments.at(3).axes()};
    if (layout.shape.size() != layout.strides.size()) value.expected("a stride for each axis");

    const Extent extent = storages_.at(storage.at(2).text());
    const size_t first = arguments.at(1).size();
    const size_t span = layout.checked_span("a tensor");
    if (span > 0 && (span > extent.bytes || first > (extent.bytes - span) / traits.bytes)) {
      value.expected("a tensor that lies within its storage");
    }
    if (const size_t bytes = TensorInfo{layout.type, layout.shape}.bytes(); bytes > extent.bytes) {
      require_at_most(bytes, max_expanded_view_bytes, path(), "bytes in a view that is larger than its storage");
    }
    layout.offset = extent.offset + first * traits.bytes;
    return layout;
  }

  [[nodiscard]] TensorLayout layout(PythonValue value) const {
    std::optional<TensorLayout> found = find_layout(value);
    if (!found) value.expected("a tensor");
    return *std::move(found);
  }

  [[nodiscard]] TensorPointer tensor(PythonValue value) const { return stored_tensor(layout(value)); }

  /// The tensors among the values of a dictionary.
  [[nodiscard]] NamedTensors state_dict(PythonValue dictionary) const {
    NamedTensors tensors;
    for (const auto& [name, value] : dictionary.entries()) {
      if (auto found = find_layout(value)) tensors[std::string(name)] = stored_tensor(*std::move(found));
      require_at_most(tensors.size(), max_tensors, path(), "tensors");
    }
    return tensors;
  }

 private:
  [[nodiscard]] const ScalarTraits& scalar_type(std::string_view ScalarTraits::* naming, PythonValue global) const {
    const std::string_view name = global.text();
    const std::string_view last = name.substr(name.rfind('.') + 1);
    const ScalarTraits* traits = last == "UntypedStorage" ? &traits_of(ScalarType::u8) : find_scalar_type(naming, last);
    if (traits == nullptr) fail<Unsupported>(path(), " holds a tensor of the unsupported type ", name);
    return *traits;
  }

  [[noreturn]] void refuse_byte_order() const {
    fail<Unsupported>(path(), " is big-endian: save it again on a little-endian machine");
  }

  // A persistent id is ("storage", class, key, device, elements).
  [[gnu::cold]] PythonValue load_archive() {
    const ZipDirectory archive(*file_);
    if (archive.contains("byteorder") && file_->read_text(archive.locate("byteorder").offset, 3) == "big") {
      refuse_byte_order();
    }
    const Extent pickle = archive.locate("data.pkl");
    const PythonValue root = pickle_.emplace(*file_, pickle.offset, pickle.bytes).load();
    for (const PythonValue& id : pickle_->persistent_ids()) {
      const std::string& key = id.at(2).text();
      if (!storages_.contains(key)) storages_[key] = archive.locate("data/" + key);
    }
    return root;
  }

  // Five pickles (a magic number, a version, facts about the machine, the object, the keys of the storages), then for
  // each key a count of elements and the elements.
  [[gnu::cold]] PythonValue load_legacy() {
    if (!file_->starts_with("\x80")) {
      fail<FileError>(path(), " (", file_->size(), " bytes) is not a PyTorch file; download or copy it again");
    }
    Unpickler& pickle = pickle_.emplace(*file_, 0, file_->size());
    if (const PythonValue magic = pickle.load(); !magic.is(PythonValue::Kind::opaque)) {
      magic.expected("PyTorch's magic number");
    }
    pickle.load();
    if (pickle.load()["little_endian"].size() == 0) refuse_byte_order();
    const PythonValue root = pickle.load();
    const PythonValue keys = pickle.load();

    for (const PythonValue& id : pickle.persistent_ids()) {
      if (id.at(5)) fail<Unsupported>(path(), " has views of storages, as before PyTorch 0.4: save it again");
      const size_t elements = std::min(id.at(4).size(), size_t{1} << 60U);
      storages_[id.at(2).text()].bytes = elements * scalar_type(&ScalarTraits::torch_storage, id.at(1)).bytes;
    }
    std::uint64_t position = pickle.position();
    for (const PythonValue& key : keys.items()) {
      if (!storages_.contains(key.text())) keys.expected("only storages that are in use");
      Extent& extent = storages_[key.text()];
      extent.offset = position + 8;
      file_->require(extent.offset, extent.bytes);
      position = extent.offset + extent.bytes;
    }
    for (const auto& [key, extent] : storages_) {
      if (extent.offset == 0) keys.expected("every storage");
    }
    return root;
  }

  std::shared_ptr<File> file_;
  std::optional<Unpickler> pickle_;
  std::map<std::string, Extent> storages_;
  PythonValue root_;
};

/// A state dictionary, bare or under one of the usual keys.
[[gnu::cold]] inline NamedTensors read_torch_weights(const std::filesystem::path& path) {
  const TorchFile file(path, TorchFile::Handle::keep_open);
  const PythonValue root = file.root();
  for (const PythonValue& dictionary : {root["state_dict"], root["model"], root["module"], root}) {
    if (!dictionary.is(PythonValue::Kind::mapping)) continue;
    if (NamedTensors tensors = file.state_dict(dictionary); !tensors.empty()) return tensors;
  }
  fail<FileError>(path, " holds no dictionary of tensors: save the model's state_dict(), not the model");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// Writing safetensors as a stream: the header first, from shapes alone, then the bytes as they come.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/checkpoint.hpp"
#include "tensorshard/checkpoint/json.hpp"
#include "tensorshard/checkpoint/limits.hpp"
#include "tensorshard/checkpoint/output_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A JSON string.
inline std::string json_quoted(const std::string& text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::exception&) {
    fail<InvalidArgument>("\"", text, "\" is not valid UTF-8");
  }
}

class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    TensorInfo info;
  };

  /// The format allows no padding, so to have every tensor aligned, list wider types first.
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                    const std::map<std::string, std::string>& metadata = {{"format", "pt"}})
      : file_(path) {
    std::string header = R"({"__metadata__":{)";
    for (const auto& [key, value] : metadata) {
      header += concat(header.ends_with('{') ? "" : ",", json_quoted(key), ":", json_quoted(value));
    }
    header += '}';
    for (const auto& [name, info] : entries) {
      header += concat(",", json_quoted(name), R"(:{"dtype":")", traits_of(info.type).safetensors_name, R"(","shape":)",
                       shape_text(info.shape), R"(,"data_offsets":)", shape_text({total_, total_ + info.bytes()}), "}");
      total_ += info.bytes();
    }
    header += '}';
    header.resize(round_up(header.size(), 8), ' ');
    require_at_most(header.size(), max_safetensors_header, path, "bytes in its header");
    const std::uint64_t length = header.size();
    file_.write(std::as_bytes(std::span(&length, 1)));
    file_.write(header);
  }

  /// The next bytes of the tensors, in the order of the entries and in pieces of any size.
  void write(std::span<const std::byte> bytes) {
    written_ += bytes.size();
    file_.write(bytes);
  }

  void finish() {
    if (written_ != total_) fail<InvalidArgument>(file_.path(), " was given ", written_, " bytes instead of ", total_);
    file_.finish();
  }

 private:
  OutputFile file_;
  size_t total_ = 0;
  size_t written_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

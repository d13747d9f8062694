// GGUF files byte by byte, so that they can be wrong in any way.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gguf_bytes {

template <class Number>
std::string raw(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
inline std::string sized(std::string_view text) { return raw<std::uint64_t>(text.size()).append(text); }

// Values, with their types.
inline std::string count(std::uint32_t value) { return raw(4) + raw(value); }
inline std::string number(float value) { return raw(6) + raw(value); }
inline std::string flag(bool value) { return raw(7) + raw(value); }
inline std::string string_value(std::string_view value) { return raw(8) + sized(value); }
inline std::string list(int type, std::uint64_t items, const std::string& bytes) {
  return raw(9) + raw(type) + raw(items) + bytes;
}
inline std::string texts(const std::vector<std::string>& items) {
  std::string bytes;
  for (const std::string& item : items) bytes += sized(item);
  return list(8, items.size(), bytes);
}

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> extents;  ///< Columns first.
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

/// As it stands, the settings of a Llama, with its embedding and one norm.
struct Builder {
  std::uint32_t version = 3;
  std::multimap<std::string, std::string> keys{{"general.architecture", string_value("llama")},
                                               {"llama.embedding_length", count(32)},
                                               {"llama.block_count", count(1)},
                                               {"llama.feed_forward_length", count(32)},
                                               {"llama.context_length", count(64)},
                                               {"llama.attention.head_count", count(2)}};
  std::vector<Tensor> tensors{{"token_embd.weight", {32, 3}}, {"output_norm.weight", {32}, 0, 384}};
  size_t data_bytes = 512;

  [[nodiscard]] Builder with(const std::string& key, const std::string& value) const {
    Builder changed = *this;
    changed.keys.erase(key);
    changed.keys.emplace(key, value);
    return changed;
  }

  /// In place of the norm.
  [[nodiscard]] Builder with(const Tensor& tensor) const {
    Builder changed = *this;
    changed.tensors.back() = tensor;
    return changed;
  }

  [[nodiscard]] std::string bytes() const {
    std::string file = "GGUF" + raw(version) + raw<std::uint64_t>(tensors.size()) + raw<std::uint64_t>(keys.size());
    for (const auto& [key, value] : keys) file += sized(key) + value;
    for (const Tensor& tensor : tensors) {
      file += sized(tensor.name) + raw(static_cast<std::uint32_t>(tensor.extents.size()));
      for (const std::uint64_t extent : tensor.extents) file += raw(extent);
      file += raw(tensor.type) + raw(tensor.offset);
    }
    return file.append((32 - file.size() % 32) % 32 + data_bytes, '\0');
  }
};

/// A file without tensors, with one more key. It hides that of the same name, if any.
inline std::string with_key(std::string file, const std::string& key, const std::string& value) {
  if (const size_t at = file.find(sized(key)); at != std::string::npos) file[at + 8] = '_';
  ++file[16];
  return file.insert(24, sized(key) + value);
}

}  // namespace gguf_bytes

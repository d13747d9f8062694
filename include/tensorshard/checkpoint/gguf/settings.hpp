// The keys of a GGUF file's architecture, and the config that is made from them.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/contents.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// Keys are named without the architecture's prefix. It notes which are read, so that the others can be reported.
class Settings {
 public:
  Json config = Json::object();

  [[gnu::cold]] explicit Settings(const Contents& contents)
      : contents_(contents),
        architecture_(contents.metadata().get<std::string>("general.architecture")),
        metadata_(watching(contents.metadata(), own_keys())) {}

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const std::string& architecture() const { return architecture_; }
  [[nodiscard]] std::vector<std::string> unread() const { return unread_keys(metadata_); }

  [[nodiscard]] bool has(std::string_view name) const { return metadata_.has(key(name)); }
  [[nodiscard]] bool is_list(std::string_view name) const { return metadata_.is_object(key(name)); }
  [[nodiscard]] size_t count(std::string_view name) const { return metadata_.count(key(name)); }
  [[nodiscard]] size_t count(std::string_view name, size_t fallback) const {
    return metadata_.count(key(name), fallback);
  }
  template <class T>
  [[nodiscard]] T get(std::string_view name, T fallback) const {
    return metadata_.get(key(name), std::move(fallback));
  }
  /// Without noting that the key was read.
  [[nodiscard]] double peek(std::string_view name) const { return contents_.metadata().get(key(name), 0.0); }

  /// For keys that say what is known otherwise, or that change nothing for text.
  void pass_over(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) std::ignore = has(name);
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view why) const { metadata_.refuse(key(name), why); }

  /// Without the last blocks, which predict further tokens.
  [[nodiscard, gnu::cold]] size_t layers() const {
    const size_t blocks = count("block_count"), further = get<size_t>("nextn_predict_layers", 0);
    if (blocks > most_blocks) refuse("block_count", "no model may have so many layers");
    if (further >= blocks) refuse("nextn_predict_layers", "it leaves no layer for the model itself");
    return blocks - further;
  }

  /// From a list, or from one size for all.
  [[nodiscard, gnu::cold]] std::vector<size_t> per_layer(std::string_view name, size_t fallback) const {
    if (!is_list(name)) return std::vector<size_t>(layers(), count(name, fallback));
    const auto is_size = [](double value) { return value >= 0 && value <= 0x1p31 && value == std::floor(value); };
    const bool complete = contents_.list(key(name)).count == count("block_count");
    const std::vector<double> values = complete ? contents_.numbers(key(name)) : std::vector<double>();
    if (!complete || !std::ranges::all_of(values, is_size))
      fail<FileError>(contents_.path(), ": \"", key(name), "\" should list a whole number for each block");
    std::vector<size_t> sizes(layers());
    for (size_t layer = 0; layer < sizes.size(); ++layer) sizes[layer] = static_cast<size_t>(values[layer]);
    return sizes;
  }

  /// The size on which those of `sizes` agree that are not 0. They are from the key `name`.
  [[nodiscard, gnu::cold]] size_t common(std::string_view name, const std::vector<size_t>& sizes,
                                         size_t fallback) const {
    const size_t largest = std::ranges::max(sizes);
    if (std::ranges::any_of(sizes, [&](size_t size) { return size != 0 && size != largest; }))
      refuse(name, "the layers of one kind must agree on it");
    return largest > 0 ? largest : fallback;
  }
  [[nodiscard]] size_t common(std::string_view name, size_t fallback) const {
    return common(name, per_layer(name, fallback), fallback);
  }

  [[nodiscard]] size_t head_size() const {
    return count("attention.key_length", divide_up(count("embedding_length"), count("attention.head_count")));
  }

  /// A number or a flag, if the file has it.
  [[gnu::cold]] void copy(std::string_view name, Json& object, std::string_view published) const {
    if (!has(name)) return;
    const Json value = is_list(name) ? Json(common(name, 0)) : *find_member(json_of(metadata_), key(name));
    if (value.is_string()) std::ignore = get(name, 0.0);  // So that the error names GGUF's key.
    object[std::string(published)] = value;
  }

  [[nodiscard]] bool has_tensor(std::string_view name) const { return contents_.find_tensor(name) != nullptr; }
  [[nodiscard]] bool layer_has(size_t layer, std::string_view tensor) const {
    return has_tensor(concat("blk.", layer, ".", tensor));
  }
  [[nodiscard, gnu::cold]] bool any_layer_has(std::string_view tensor) const {
    for (size_t layer = layers(); layer > 0; --layer) {
      if (layer_has(layer - 1, tensor)) return true;
    }
    return false;
  }

 private:
  static constexpr size_t most_blocks = 4096;

  [[nodiscard]] std::string key(std::string_view name) const { return concat(architecture_, ".", name); }

  /// Those that could change the result. A value of 0 asks for nothing.
  [[nodiscard, gnu::cold]] std::vector<std::string> own_keys() const {
    std::vector<std::string> keys;
    for (const auto& [name, value] : json_of(contents_.metadata()).get_ref<const Json::object_t&>()) {
      const bool idle = (value.is_number() && value.get<double>() == 0) ||
                        (name == key("rope.scaling.finetuned") && value.is_boolean() && value.get<bool>());
      if (name.starts_with(key("")) && !idle) keys.push_back(name);
    }
    return keys;
  }

  const Contents& contents_;
  std::string architecture_;
  Config metadata_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

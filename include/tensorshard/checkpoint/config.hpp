// A model's config.json, or any other JSON object of settings.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/json.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

class Config;

namespace detail {
/// `name` stands for the file in messages.
inline Config config_from(nlohmann::json object, std::string name);
}  // namespace detail

/// Immutable and cheap to copy. Every failure names the file and the key.
///
/// Values are read as bool, size_t, std::int64_t, float, double, std::string, or a std::vector of one of these, for
/// which a lone value counts as a list of one. A value of another kind is a `FileError`.
class Config {
 public:
  explicit Config(const std::filesystem::path& json_file)
      : Config(parse(detail::read_file(json_file), json_file.string())) {}

  /// `name` stands for the file in messages.
  static Config parse(std::string_view json, std::string name) {
    Json root = detail::parse_json(json, name, nan);
    return {std::move(root), std::move(name)};
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Present and not null.
  [[nodiscard]] bool has(std::string_view key) const { return member(key) != nullptr && !member(key)->is_null(); }
  /// Present and null.
  [[nodiscard]] bool is_null(std::string_view key) const { return member(key) != nullptr && member(key)->is_null(); }
  [[nodiscard]] bool is_text(std::string_view key) const { return member(key) != nullptr && member(key)->is_string(); }
  [[nodiscard]] bool is_object(std::string_view key) const { return has(key) && member(key)->is_object(); }

  /// The keys, sorted.
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> names;
    for (const auto& entry : object_->get_ref<const Json::object_t&>()) names.push_back(entry.first);
    return names;
  }

  /// The first of several spellings that has a value, or else the first.
  [[nodiscard]] std::string_view first_of(std::initializer_list<std::string_view> spellings) const {
    for (const std::string_view key : spellings) {
      if (has(key)) return key;
    }
    return spellings.size() == 0 ? std::string_view() : *spellings.begin();
  }

  template <class T>
  [[nodiscard]] T get(std::string_view key) const {
    if (!has(key)) detail::fail<FileError>(name_, " has no value for \"", prefix_, key, "\"");
    T value{};
    convert(key, *member(key), value);
    return value;
  }

  /// `fallback` if the key is missing or null.
  template <class T>
  [[nodiscard]] T get(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }

  template <class T>
  [[nodiscard]] std::optional<T> find(std::string_view key) const {
    if (!has(key)) return std::nullopt;
    return get<T>(key);
  }

  /// A size: an integer from 1 to 2^31.
  [[nodiscard]] size_t count(std::string_view key) const {
    const auto value = get<std::int64_t>(key);
    if (value < 1 || value > std::int64_t{1} << 31U) expected(key, "an integer from 1 to 2147483648");
    return static_cast<size_t>(value);
  }
  [[nodiscard]] size_t count(std::string_view key, size_t fallback) const { return has(key) ? count(key) : fallback; }

  /// A nested object, which is empty if the key is missing or null.
  [[nodiscard]] Config child(std::string_view key) const {
    if (has(key) && !is_object(key)) expected(key, "an object");
    Config nested = *this;
    nested.object_ = has(key) ? std::shared_ptr<const Json>(object_, member(key)) : share(Json::object());
    if (key != "text_config") nested.unread_ = nullptr;
    nested.prefix_ = detail::concat(prefix_, key, ".");
    return nested;
  }

  /// A copy in which `key` has another value. A value that is not JSON counts as a string.
  [[nodiscard]] Config with(std::string_view key, std::string_view json_value) const {
    Json object = *object_;
    Json& value = object.get_ref<Json::object_t&>()[std::string(key)];
    try {
      value = detail::parse_json(json_value, key, nan);
    } catch (const FileError&) {
      value = std::string(json_value);
    }
    Config changed = *this;
    changed.object_ = share(std::move(object));
    return changed;
  }

  /// Throws `Unsupported`, naming the file, the key and its value.
  [[noreturn]] void refuse(std::string_view key, std::string_view why) const {
    detail::fail<Unsupported>(describe(key), ": ", why);
  }

 private:
  using Json = nlohmann::json;

  /// Python's NaN is kept as a string, so that reading it as a number fails. Null would give the default in silence.
  static constexpr std::string_view nan = R"("NaN")";

  friend Config detail::config_from(Json object, std::string name);
  friend const Json& json_of(const Config& config) { return *config.object_; }

  /// A copy in which `child` is the object under `key`.
  friend Config with_child(Config config, std::string_view key, const Config& child) {
    Json object = *config.object_;
    object.get_ref<Json::object_t&>()[std::string(key)] = *child.object_;
    config.object_ = share(std::move(object));
    return config;
  }

  /// A copy that notes which of `keys` are looked up, in it, its copies or its "text_config". For one thread.
  friend Config watching(Config config, std::vector<std::string> keys) {
    if (!keys.empty()) config.unread_ = std::make_shared<std::vector<std::string>>(std::move(keys));
    return config;
  }
  friend std::vector<std::string> unread_keys(const Config& config) {
    return config.unread_ ? *config.unread_ : std::vector<std::string>();
  }

  Config(Json root, std::string name) : object_(share(std::move(root))), name_(std::move(name)) {
    if (!object_->is_object()) detail::fail<FileError>(name_, " should hold a JSON object");
  }

  static std::shared_ptr<const Json> share(Json value) { return std::make_shared<const Json>(std::move(value)); }

  [[nodiscard]] const Json* member(std::string_view key) const {
    if (unread_) std::erase(*unread_, key);
    return detail::find_member(*object_, key);
  }

  /// For messages. Json::dump is slow to compile.
  [[gnu::cold]] static std::string spell(const Json& value) {
    if (value.is_string()) return detail::concat("\"", value.get_ref<const std::string&>(), "\"");
    if (value.is_number_float()) return detail::concat(value.get<double>());
    if (value.is_number_unsigned()) return detail::concat(value.get<size_t>());
    if (value.is_number()) return detail::concat(value.get<std::int64_t>());
    if (value.is_primitive()) return value.is_null() ? "null" : value.get<bool>() ? "true" : "false";
    std::string items;
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (!items.empty()) items += ", ";
      if (value.is_object()) items += detail::concat("\"", item.key(), "\": ");
      items += spell(*item);
    }
    return value.is_object() ? "{" + items + "}" : "[" + items + "]";
  }

  [[nodiscard, gnu::cold]] std::string describe(std::string_view key) const {
    constexpr size_t longest = 200;
    const Json* value = member(key);
    std::string text = value == nullptr ? "missing" : spell(*value);
    if (text.size() > longest) text.replace(detail::character_start(text, longest), std::string::npos, "...");
    return detail::concat(name_, ": \"", prefix_, key, "\" is ", text);
  }

  [[noreturn]] void expected(std::string_view key, std::string_view kind) const {
    detail::fail<FileError>(describe(key), ", but should be ", kind);
  }

  void convert(std::string_view key, const Json& value, bool& out) const {
    if (!value.is_boolean()) expected(key, "true or false");
    out = value.get<bool>();
  }

  void convert(std::string_view key, const Json& value, double& out) const {
    if (!value.is_number()) expected(key, "a number");
    out = value.get<double>();
  }

  void convert(std::string_view key, const Json& value, float& out) const {
    double wide = 0;
    convert(key, value, wide);
    out = static_cast<float>(wide);
  }

  // Python does not mind 4096.0 for 4096, so published configs have both.
  void convert(std::string_view key, const Json& value, std::int64_t& out) const {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    if (number != std::floor(number) || std::abs(number) >= 0x1p63) expected(key, "an integer of at most 63 bits");
    out = value.get<std::int64_t>();
  }

  void convert(std::string_view key, const Json& value, size_t& out) const {
    std::int64_t number = 0;
    convert(key, value, number);
    if (number < 0) expected(key, "an integer that is not negative");
    out = static_cast<size_t>(number);
  }

  void convert(std::string_view key, const Json& value, std::string& out) const {
    if (!value.is_string()) expected(key, "a string");
    out = value.get_ref<const std::string&>();
  }

  template <class T>
  void convert(std::string_view key, const Json& value, std::vector<T>& out) const {
    const bool list = value.is_array();
    for (const Json& item : list ? std::span(value.get_ref<const Json::array_t&>()) : std::span(&value, 1)) {
      T converted{};
      convert(key, item, converted);
      out.push_back(std::move(converted));
    }
  }

  std::shared_ptr<const Json> object_;
  std::string name_;
  std::string prefix_;  ///< The path from the file's root, such as "rope_scaling.".
  std::shared_ptr<std::vector<std::string>> unread_;
};

inline Config detail::config_from(nlohmann::json object, std::string name) {
  return {std::move(object), std::move(name)};
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

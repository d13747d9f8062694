// Reading the values of a GGUF header, one after the other.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensorshard/checkpoint/json.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

using Json = nlohmann::json;

enum class ValueType : std::uint8_t { u8, i8, u16, i16, u32, i32, f32, flag, text, list, u64, i64, f64 };

class Cursor {
 public:
  Cursor(const File& file, std::uint64_t position) : file_(file), position_(position), start_(position) {}

  [[nodiscard]] std::uint64_t position() const { return position_; }

  template <class Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  /// Valid until the next call.
  std::string_view text() { return take(number<std::uint64_t>()); }

  /// Of a key or a tensor.
  std::string name() {
    const auto bytes = number<std::uint64_t>();
    require_at_most(bytes, max_name_bytes, file_.path(), "bytes in the name of a key or a tensor");
    return std::string(take(bytes));
  }

  ValueType type(std::string_view key) {
    const auto id = number<std::uint32_t>();
    if (id >= value_bytes.size()) fail<FileError>(file_.path(), ": \"", key, "\" has the unknown type ", id);
    return static_cast<ValueType>(id);
  }

  /// Of any type but a list.
  [[gnu::cold]] Json value(ValueType type) {
    using enum ValueType;
    if (type == text) return std::string(this->text());
    if (type == f32) return decimal(number<float>());
    if (type == f64) return decimal(number<double>());
    const size_t bytes = value_bytes[static_cast<size_t>(type)], unused_bits = 64 - 8 * bytes;
    std::uint64_t bits = 0;
    take(bytes).copy(reinterpret_cast<char*>(&bits), bytes);
    if (type == flag) return bits != 0;
    if (type != i8 && type != i16 && type != i32 && type != i64) return bits;
    return static_cast<std::int64_t>(bits << unused_bits) >> unused_bits;
  }

  /// Of any type but a list. `count` is within the limit.
  void skip(ValueType type, size_t count) {
    if (type != ValueType::text) return advance(count * value_bytes[static_cast<size_t>(type)]);
    for (size_t item = 0; item < count; ++item) advance(number<std::uint64_t>());
  }

 private:
  static constexpr std::array<size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  static constexpr std::uint64_t buffer_bytes = 64 << 10;

  /// The shortest decimal that gives the same bits, so that a config has 1e-06 as its author wrote it. What is not
  /// finite becomes a string, which no reader takes for a number.
  template <class Float>
  static Json decimal(Float value) {
    if (!std::isfinite(value)) return concat(value);
    return parse_json(concat(value), "a number").template get<double>();
  }

  void advance(std::uint64_t bytes) {
    file_.require(position_, bytes);
    position_ += bytes;
    require_at_most(position_, max_document_bytes, file_.path(), "bytes in its header");
  }

  std::string_view take(std::uint64_t bytes) {
    const std::uint64_t first = position_;
    advance(bytes);
    if (position_ > start_ + buffer_.size()) {
      start_ = first;
      buffer_ = file_.read_text(first, std::clamp(buffer_bytes, bytes, file_.size() - first));
    }
    return {buffer_.data() + (first - start_), bytes};
  }

  const File& file_;
  std::uint64_t position_;
  std::uint64_t start_;  ///< Of the buffer, in the file.
  std::string buffer_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

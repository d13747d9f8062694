// Python objects as inert data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Nodes belong to their pickle and may form cycles.
struct PythonNode {
  enum class Kind : std::uint8_t {
    none,
    integer,  ///< Booleans too.
    real,
    text,      ///< Bytes too.
    sequence,  ///< A tuple, list or set.
    mapping,
    global,      ///< The name of a class or function, which is never looked up.
    call,        ///< A global and its arguments, which is never made.
    persistent,  ///< A reference to data outside the pickle.
    opaque,      ///< An integer of more than 64 bits.
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  std::string text{};              ///< For a global or a call, "module.name".
  std::vector<PythonNode*> items;  ///< For a mapping, keys and values in turn; for a call, the arguments.
};

/// What the values of one pickle share. One thread at a time may use them.
struct PickleSource {
  std::filesystem::path file;
  size_t visits = 0;

  void visit(size_t objects) {
    require_at_most(visits += objects, max_pickle_visits, file, "objects once its references are followed");
  }
};

/// A view of a node. Asking for what it is not is a `FileError` that names the file and the nearest key.
class PythonValue {
 public:
  using Kind = PythonNode::Kind;

  PythonValue(const PythonNode* node, PickleSource& source, std::string_view key = "the top")
      : node_(node), source_(&source), key_(key) {}

  [[nodiscard]] const std::filesystem::path& file() const { return source_->file; }
  [[nodiscard]] bool is(Kind kind) const { return (node_ == nullptr ? Kind::none : node_->kind) == kind; }
  /// Neither missing nor None.
  explicit operator bool() const { return !is(Kind::none); }
  [[nodiscard]] bool calls(std::string_view global) const { return is(Kind::call) && node_->text == global; }

  [[noreturn]] void expected(std::string_view what) const {
    fail<FileError>(file(), " is damaged or of an unknown kind: expected ", what, " at ", key_);
  }

  /// An integer that is not negative.
  [[nodiscard]] size_t size() const {
    if (!is(Kind::integer) || node_->integer < 0) expected("a size");
    return static_cast<size_t>(node_->integer);
  }
  [[nodiscard]] size_t size_or(size_t fallback) const { return *this ? size() : fallback; }

  /// A string, or the name of a global or of what is called.
  [[nodiscard]] const std::string& text() const {
    if (!is(Kind::text) && !is(Kind::global) && !is(Kind::call)) expected("a string");
    require_at_most(node_->text.size(), max_name_bytes, file(), "bytes in a name");
    return node_->text;
  }

  /// An element of a sequence or an argument of a call; None past the end.
  [[nodiscard]] PythonValue at(size_t index) const {
    const bool present = (is(Kind::sequence) || is(Kind::call) || is(Kind::persistent)) && index < node_->items.size();
    return {present ? node_->items[index] : nullptr, *source_, key_};
  }

  /// The elements of a sequence or a torch.Size. None has none.
  [[nodiscard]] std::vector<PythonValue> items() const {
    const PythonValue list = calls("torch.Size") ? at(0) : *this;
    if (!list) return {};
    if (!list.is(Kind::sequence)) expected("a list");
    source_->visit(list.node_->items.size());
    std::vector<PythonValue> values;
    values.reserve(list.node_->items.size());
    for (const PythonNode* item : list.node_->items) values.emplace_back(item, *source_, key_);
    return values;
  }

  [[nodiscard]] std::vector<size_t> sizes() const {
    std::vector<size_t> values;
    for (const PythonValue& item : items()) values.push_back(item.size());
    return values;
  }

  /// The extents or the strides of a tensor.
  [[nodiscard]] std::vector<size_t> axes() const {
    std::vector<size_t> values = sizes();
    require_at_most(values.size(), max_axes, file(), "axes in a tensor");
    return values;
  }

  /// The entries of a mapping whose keys are strings, in order. None has none.
  [[nodiscard]] std::vector<std::pair<std::string_view, PythonValue>> entries() const {
    if (!*this) return {};
    if (!is(Kind::mapping)) expected("a dictionary");
    source_->visit(node_->items.size() / 2);
    std::vector<std::pair<std::string_view, PythonValue>> values;
    for (size_t i = 0; i + 1 < node_->items.size(); i += 2) {
      const PythonValue key(node_->items[i], *source_);
      if (key.is(Kind::text)) values.emplace_back(key.text(), PythonValue(node_->items[i + 1], *source_, key.text()));
    }
    return values;
  }

  /// None unless this is a mapping with that key. `key` must outlive the result.
  PythonValue operator[](std::string_view key) const {
    return {find([&](const PythonNode& node) { return node.kind == Kind::text && node.text == key; }), *source_, key};
  }

  /// None unless this is a mapping with that integer as a key, or a sequence that is long enough.
  [[nodiscard]] PythonValue numbered(size_t number) const {
    const PythonNode* found = find(
        [&](const PythonNode& node) { return node.kind == Kind::integer && std::cmp_equal(node.integer, number); });
    return found != nullptr ? PythonValue(found, *source_, key_) : at(number);
  }

 private:
  template <class IsKey>
  [[nodiscard]] const PythonNode* find(const IsKey& is_key) const {
    for (size_t i = 0; is(Kind::mapping) && i + 1 < node_->items.size(); i += 2) {
      source_->visit(1);
      if (is_key(*node_->items[i])) return node_->items[i + 1];
    }
    return nullptr;
  }

  const PythonNode* node_;
  PickleSource* source_;
  std::string_view key_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

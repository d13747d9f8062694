// The two look-up structures of the inner loops.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/text/tokenizer/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

inline constexpr TokenId no_token = -1;

/// A flat hash table keyed by two numbers, neither negative.
template <class Value>
class PairMap {
 public:
  [[nodiscard]] const Value* find(std::int32_t first, std::int32_t second) const {
    const Slot& slot = slots_[locate(key_of(first, second))];
    return slot.key == vacant ? nullptr : &slot.value;
  }

  void assign(std::int32_t first, std::int32_t second, Value value) {
    if (2 * ++assignments_ > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.key != vacant) slots_[locate(slot.key)] = slot;
      }
    }
    const std::uint64_t key = key_of(first, second);
    slots_[locate(key)] = {key, value};
  }

 private:
  static constexpr std::uint64_t vacant = UINT64_MAX;

  struct Slot {
    std::uint64_t key = vacant;
    Value value{};
  };

  static std::uint64_t key_of(std::int32_t first, std::int32_t second) {
    return (static_cast<std::uint64_t>(first) << 32U) | static_cast<std::uint32_t>(second);
  }

  [[nodiscard]] size_t locate(std::uint64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t index = ((key * 0x9E37'79B9'7F4A'7C15U) >> 32U) & mask;  // Fibonacci hashing.
    while (slots_[index].key != key && slots_[index].key != vacant) index = (index + 1) & mask;
    return index;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t assignments_ = 0;
};

/// Finds the keys with which a text starts.
class PrefixTree {
 public:
  void assign(std::string_view key, TokenId id) {
    require_within(key.size(), max_searched_bytes, "bytes in a token");
    require_within(ids_.size(), max_tree_nodes, "distinct starts of tokens");
    std::int32_t node = 0;
    for (const char byte : key) {
      const std::int32_t* known = children_.find(node, static_cast<unsigned char>(byte));
      const auto child = known != nullptr ? *known : static_cast<std::int32_t>(ids_.size());
      if (known == nullptr) {
        children_.assign(node, static_cast<unsigned char>(byte), child);
        ids_.push_back(no_token);
      }
      node = child;
    }
    ids_[static_cast<size_t>(node)] = id;
  }

  /// Shortest first; never the empty key.
  void for_each_prefix(std::string_view text, FunctionRef<void(size_t length, TokenId)> visit) const {
    std::int32_t node = 0;
    for (size_t length = 1; length <= text.size(); ++length) {
      const std::int32_t* child = children_.find(node, static_cast<unsigned char>(text[length - 1]));
      if (child == nullptr) return;
      node = *child;
      if (const TokenId id = ids_[static_cast<size_t>(node)]; id != no_token) visit(length, id);
    }
  }

 private:
  PairMap<std::int32_t> children_;
  std::vector<TokenId> ids_{no_token};  ///< By node; the root is node 0.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

// A vocabulary, arranged to find all the tokens that a machine allows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/grammar/machine.hpp"
#include "tensorshard/text/token_bytes.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

using Mask = std::vector<std::uint64_t>;

inline void allow(Mask& mask, TokenId id) { mask[static_cast<size_t>(id) / 64] |= std::uint64_t{1} << (id % 64); }

/// Its nodes are in depth-first order, so a walk reads memory forwards and skips what follows a refused byte.
class TokenTrie {
 public:
  TokenTrie() = default;

  /// No token may be empty.
  TokenTrie(std::vector<TokenId> ids, const std::vector<std::string>& bytes) {
    const auto bytes_of = [&](TokenId id) -> const std::string& { return bytes[static_cast<size_t>(id)]; };
    std::sort(ids.begin(), ids.end(), [&](TokenId a, TokenId b) { return bytes_of(a) < bytes_of(b); });
    std::vector<size_t> path;
    const auto close_below = [&](size_t depth) {
      for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = static_cast<Index>(nodes_.size());
    };
    for (const TokenId id : ids) {
      const std::string& token = bytes_of(id);
      // The last byte is never shared, which gives a node to each of two tokens with the same bytes.
      size_t shared = 0;
      while (shared < path.size() && shared + 1 < token.size() &&
             nodes_[path[shared]].byte == text::byte_at(token, shared))
        ++shared;
      close_below(shared);
      for (size_t at = shared; at < token.size(); ++at) {
        path.push_back(nodes_.size());
        nodes_.push_back({.depth = static_cast<Index>(at), .byte = text::byte_at(token, at)});
      }
      nodes_.back().id = id;
      longest_ = std::max(longest_, token.size());
    }
    close_below(0);
  }

  void allow_matches(Machine& machine, Machine::State start, Mask& mask) const {
    std::vector<Machine::State> states(longest_ + 1, start);  // Before each byte of the current path.
    for (size_t at = 0; at < nodes_.size();) {
      const Node& node = nodes_[at];
      const Machine::State state = states[node.depth + 1] = machine.step(states[node.depth], node.byte);
      if (state != Machine::dead && node.id >= 0) allow(mask, node.id);
      at = state == Machine::dead ? node.end : at + 1;
    }
  }

 private:
  struct Node {
    Index end = 0;  ///< Of its descendants.
    TokenId id = -1;
    Index depth = 0;
    unsigned char byte = 0;
  };

  std::vector<Node> nodes_;
  size_t longest_ = 0;
};

/// Nearly all tokens are plain: a few whole characters, none of which needs an escape. A string without a pattern takes
/// any that is short enough, so there only the few others are walked.
class Lexicon {
 public:
  explicit Lexicon(const Tokenizer& tokenizer) {
    const TokenId limit = token_id_limit(tokenizer);
    plain_up_to_.assign(max_plain_length + 1, Mask(divide_up(static_cast<size_t>(limit), 64)));
    std::vector<TokenId> plain, others;
    for (TokenId id = 0; id < limit; ++id) {
      const std::string& token = bytes_.emplace_back(token_bytes(tokenizer, id));
      if (token.empty()) continue;
      if (is_special_token(tokenizer, id)) {
        specials_.push_back(id);
        continue;
      }
      longest_ = std::max(longest_, static_cast<Count>(token.size()));
      const bool is_text = text::is_utf8(token) && std::all_of(token.begin(), token.end(), needs_no_escape);
      const size_t length = is_text ? word_of(token).size() : unbounded;
      (length <= max_plain_length ? plain : others).push_back(id);
      for (size_t room = length; room <= max_plain_length; ++room) allow(plain_up_to_[room], id);
    }
    plain_ = TokenTrie(std::move(plain), bytes_);
    others_ = TokenTrie(std::move(others), bytes_);
  }

  [[nodiscard]] size_t size() const { return bytes_.size(); }
  [[nodiscard]] Count longest() const { return longest_; }
  [[nodiscard]] const std::string& bytes(TokenId id) const { return bytes_[static_cast<size_t>(id)]; }
  [[nodiscard]] bool is_special(TokenId id) const { return std::binary_search(specials_.begin(), specials_.end(), id); }

  [[nodiscard]] std::vector<TokenId> specials_in(std::string_view text) const {
    std::vector<TokenId> found = specials_;
    std::erase_if(found, [&](TokenId id) { return text.find(bytes(id)) == std::string_view::npos; });
    return found;
  }

  /// Of the tokens that are not special.
  [[nodiscard]] Mask allowed(Machine& machine) const {
    const auto [rest, room] = machine.without_free_strings(machine.start());
    Mask mask = plain_up_to_[std::min<size_t>(room, max_plain_length)];
    if (room < max_plain_length) plain_.allow_matches(machine, rest, mask);
    others_.allow_matches(machine, machine.start(), mask);
    return mask;
  }

 private:
  static constexpr size_t max_plain_length = 32;

  std::vector<std::string> bytes_;
  std::vector<TokenId> specials_;
  std::vector<Mask> plain_up_to_;  ///< By length in characters.
  TokenTrie plain_, others_;
  Count longest_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar

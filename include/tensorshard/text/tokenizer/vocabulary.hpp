// Pieces and their ids, and the interface of the models that choose among them.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorshard/text/tokenizer/lookup.hpp"
#include "tensorshard/text/tokenizer/pre_tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

inline TokenId token_id_of(const Json& number) {
  constexpr std::int64_t limit = 1 << 24;  // Far above any real vocabulary.
  const std::int64_t id = number.is_number_integer() ? number.get<std::int64_t>() : -1;
  if (id < 0 || id >= limit) fail<FileError>(number.dump(), " is not a token id");
  return static_cast<TokenId>(id);
}

class Vocabulary {
 public:
  /// From an object of ids, or from a list of [piece, score] in the order of the ids.
  explicit Vocabulary(const Json& entries) {
    if (!entries.is_structured() || entries.empty()) fail<FileError>("the vocabulary is empty");
    require_within(entries.size(), max_tokens, "tokens");
    ids_.reserve(entries.size());
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      const TokenId id = entries.is_object() ? token_id_of(*entry) : size();
      const auto index = static_cast<size_t>(id);
      require_within(index - std::min(index, entries.size()), max_unused_ids, "ids without a token");
      assign(entries.is_object() ? entry.key() : string_of(entry->at(0)), id);
    }
  }
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  [[nodiscard]] TokenId size() const { return static_cast<TokenId>(storage_.size()); }
  [[nodiscard]] TokenId id_limit() const { return static_cast<TokenId>(pieces_.size()); }

  [[nodiscard]] TokenId find(std::string_view piece) const {
    const auto found = ids_.find(piece);
    return found == ids_.end() ? no_token : found->second;
  }

  /// Empty for an id that has none.
  [[nodiscard]] std::string_view piece(TokenId id) const {
    return static_cast<size_t>(id) < pieces_.size() ? pieces_[static_cast<size_t>(id)] : std::string_view();
  }

 private:
  void assign(const std::string& piece, TokenId id) {
    require_within(piece.size(), max_piece_bytes, "bytes in a token");
    const auto index = static_cast<size_t>(id);
    if (index >= pieces_.size()) pieces_.resize(index + 1);
    pieces_[index] = storage_.emplace_back(piece);
    ids_[pieces_[index]] = id;
  }

  std::deque<std::string> storage_;  ///< Never moves its strings, which the other two point into.
  std::vector<std::string_view> pieces_;
  std::unordered_map<std::string_view, TokenId> ids_;
};

/// Spells text that has no piece as one token per byte, if the model asks for that.
class ByteFallback {
 public:
  ByteFallback(const Json& model, const Vocabulary& vocabulary) {
    const bool enabled = flag_or(model, "byte_fallback");
    for (size_t byte = 0; byte < ids_.size(); ++byte)
      ids_[byte] = enabled ? vocabulary.find(byte_piece(byte)) : no_token;
  }

  /// Appends all the bytes or none, and says which.
  bool append(std::string_view text, std::vector<TokenId>& ids) const {
    const auto id_of = [&](char byte) { return ids_[static_cast<unsigned char>(byte)]; };
    if (std::any_of(text.begin(), text.end(), [&](char byte) { return id_of(byte) == no_token; })) return false;
    for (const char byte : text) ids.push_back(id_of(byte));
    return true;
  }

 private:
  std::array<TokenId, 256> ids_{};
};

/// The third stage of encoding: words to ids.
class WordModel {
 public:
  virtual ~WordModel() = default;
  virtual void encode(const Words& words, std::vector<TokenId>& ids) const = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

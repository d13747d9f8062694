// BERT's model: again and again, the longest piece with which the rest of a word starts.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// What marks the pieces after a word's first.
inline std::string continuation_of(const Json& model) { return string_or(model, "continuing_subword_prefix", "##"); }

class WordPiece final : public WordModel {
 public:
  WordPiece(const Json& model, const Vocabulary& vocabulary) {
    const std::string unknown = string_or(model, "unk_token", "[UNK]"), mark = continuation_of(model);
    unknown_ = vocabulary.find(unknown);
    if (unknown_ == no_token) fail<FileError>("WordPiece's unknown token \"", unknown, "\" is not in the vocabulary");
    if (const Json& most = member(model, "max_input_chars_per_word"); !most.is_null()) longest_word_ = count_of(most);
    for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
      const std::string_view piece = vocabulary.piece(id);
      first_pieces_.assign(piece, id);
      if (piece.starts_with(mark)) later_pieces_.assign(piece.substr(mark.size()), id);
    }
  }

  void encode(const Words& words, std::vector<TokenId>& ids) const override {
    for (const Range range : words.ranges) {
      const size_t before = ids.size();
      if (spell(slice(words.text, range), ids)) continue;
      ids.resize(before);
      ids.push_back(unknown_);
    }
  }

 private:
  bool spell(std::string_view word, std::vector<TokenId>& ids) const {
    const auto starts_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; };
    if (word.size() > longest_word_ &&
        static_cast<size_t>(std::ranges::count_if(word, starts_character)) > longest_word_)
      return false;
    for (const PrefixTree* pieces = &first_pieces_; !word.empty(); pieces = &later_pieces_) {
      size_t longest = 0;
      TokenId& id = ids.emplace_back();
      pieces->for_each_prefix(word, [&](size_t length, TokenId found) { longest = length, id = found; });
      if (longest == 0) return false;
      word.remove_prefix(longest);
    }
    return true;
  }

  PrefixTree first_pieces_, later_pieces_;
  TokenId unknown_ = no_token;
  size_t longest_word_ = 100;  ///< In characters.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

// Tokens that are matched whole, before the model sees the text around them.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/normalizer.hpp"
#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

struct AddedToken {
  std::string content;
  bool special = true;       ///< Decoding may skip it.
  bool normalized = false;   ///< Matched in the normalised text, not the raw.
  bool single_word = false;  ///< Not matched inside a word.
  bool lstrip = false;       ///< Swallows the white space before it.
  bool rstrip = false;       ///< And after it.

  /// From a bare string, which is a special token, or from an object with flags.
  static AddedToken read(const Json& entry, bool special_by_default = false) {
    if (entry.is_string()) return {string_of(entry)};
    const bool special = special_by_default || flag_or(entry, "special");
    return {string_of(entry.at("content")),
            special,
            flag_or(entry, "normalized", !special),
            flag_or(entry, "single_word"),
            flag_or(entry, "lstrip"),
            flag_or(entry, "rstrip")};
  }
};

class AddedTokens {
 public:
  /// As in transformers, a token has its id in the vocabulary or else the next free one, and its last flags count.
  AddedTokens(const std::vector<AddedToken>& tokens, const Vocabulary& vocabulary, const Normalizer& normalizer) {
    TokenId next = vocabulary.size();
    size_t bytes = 0;
    require_within(tokens.size(), max_tokens, "added tokens");
    for (const AddedToken& token : tokens) {
      bytes += token.content.size();
      if (token.content.empty()) continue;
      const auto [entry, is_new] = ids_.try_emplace(token.content, vocabulary.find(token.content));
      if (entry->second == no_token) entry->second = next++;
      AddedToken& stored = tokens_[entry->second];
      const bool was_special = !is_new && stored.special;
      stored = token;
      stored.special = token.special || was_special;
    }
    Allowance allowance(bytes);
    for (auto& [id, token] : tokens_) {
      if (token.normalized) token.content = normalizer(token.content, allowance);
      (token.normalized ? normalized_ : raw_).assign(token.content, id);
      has_normalized_special_ = has_normalized_special_ || (token.normalized && token.special);
    }
  }

  [[nodiscard]] TokenId find(const std::string& content) const {
    const auto found = ids_.find(content);
    return found == ids_.end() ? no_token : found->second;
  }

  [[nodiscard]] const AddedToken* with_id(TokenId id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] TokenId id_limit() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first + 1; }

  [[nodiscard]] bool has_normalized_special() const { return has_normalized_special_; }

  /// Whether a special token is anywhere in the normalised text.
  [[nodiscard]] bool spells_special(std::string_view normal) const {
    bool found = false;
    for (; !normal.empty() && !found; normal.remove_prefix(1))
      normalized_.for_each_prefix(normal, [&](size_t, TokenId id) { found = found || with_id(id)->special; });
    return found;
  }

  /// Hands over the leftmost longest matches and the text between them, all in order.
  void split(std::string_view text, bool normalized, FunctionRef<bool(Range)> may_be_special, Allowance& allowance,
             FunctionRef<void(TokenId, Range)> take_match, FunctionRef<void(Range)> encode_between) const {
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      Range match{at, at + 1};
      TokenId id = no_token;
      (normalized ? normalized_ : raw_).for_each_prefix(text.substr(at), [&](size_t length, TokenId found) {
        match.last = at + length;
        id = found;
      });
      at = match.last;
      if (id == no_token) continue;
      const AddedToken& token = *with_id(id);
      if ((token.special && !may_be_special(match)) || (token.single_word && touches_word(text, match, allowance)))
        continue;
      if (token.lstrip) match.first = done + trim_right(slice(text, {done, match.first})).size();
      if (token.rstrip) at = text.size() - trim_left(text.substr(at)).size();
      if (done < match.first) encode_between({done, match.first});
      take_match(id, match);
      done = at;
    }
    if (done < text.size()) encode_between({done, text.size()});
  }

 private:
  [[nodiscard]] bool touches_word(std::string_view text, Range match, Allowance& allowance) const {
    Pattern::Matcher matcher(word_character_, allowance);
    return (match.first > 0 && matcher.search(last_character(text.substr(0, match.first)))) ||
           (match.last < text.size() && matcher.search(first_character(text.substr(match.last))));
  }

  std::map<std::string, TokenId> ids_;
  std::map<TokenId, AddedToken> tokens_;
  PrefixTree raw_;
  PrefixTree normalized_;
  bool has_normalized_special_ = false;
  Pattern word_character_ = Pattern::regex(R"([\w\x{200C}\x{200D}])");
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

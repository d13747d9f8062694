// The last stage of encoding: how one text or two are cut to length, and laid out among special tokens.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/text/tokenized_text.hpp"
#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// A special token, or the place of a text.
struct LayoutItem {
  TokenId id = no_token;
  TokenPlace::Text text = TokenPlace::Text::none;
  TokenId type = 0;
};

using Layout = std::vector<LayoutItem>;

/// `form` is "single" or "pair". The templates of tokenizer classes have no table of ids, so `id_of` finds those.
inline Layout read_template(const Json& step, const char* form, FunctionRef<TokenId(const std::string&)> id_of) {
  using enum TokenPlace::Text;
  Layout layout;
  const Json& table = member(step, "special_tokens");
  for (const Json& item : step.at(form)) {
    const bool is_text = item.contains("Sequence");
    const Json& entry = item.at(is_text ? "Sequence" : "SpecialToken");
    const TokenId type = entry.contains("type_id") ? token_id_of(entry.at("type_id")) : 0;
    if (is_text) {
      layout.push_back({no_token, member(entry, "id") == "B" ? second : first, type});
    } else if (table.is_null()) {
      layout.push_back({id_of(string_of(entry.at("id"))), none, type});
    } else {
      for (const Json& id : table.at(string_of(entry.at("id"))).at("ids"))
        layout.push_back({token_id_of(id), none, type});
    }
    require_within(layout.size(), max_template_tokens, "tokens around a text");
  }
  return layout;
}

/// The pair of BertProcessing, or of RobertaProcessing, which has two separators and one type.
inline Layout separated_pair(TokenId start, TokenId separator, bool roberta) {
  using enum TokenPlace::Text;
  if (roberta) return {{start}, {no_token, first}, {separator}, {separator}, {no_token, second}, {separator}};
  return {{start}, {no_token, first}, {separator}, {no_token, second, 1}, {separator, none, 1}};
}

/// Adds a text between its special tokens.
inline void append_text(Layout& layout, std::span<const TokenId> before, TokenPlace::Text text,
                        std::span<const TokenId> after) {
  const TokenId type = text == TokenPlace::Text::second ? 1 : 0;
  for (const TokenId id : before) layout.push_back({.id = id, .type = type});
  layout.push_back({no_token, text, type});
  for (const TokenId id : after) layout.push_back({.id = id, .type = type});
}

struct Truncation {
  bool keeps_ends = false;
  bool favours_first = false;  ///< With the odd token, as the tokenizers that are written in Python do.
};

/// The lengths that two texts keep. Where both must give way, the longer, or else the second, gets the odd token.
inline std::array<size_t, 2> longest_first(size_t first, size_t second, size_t room, bool favours_first) {
  const size_t shorter = std::min({first, second, room / 2}),
               longer = std::min(std::max(first, second), room - shorter);
  return first > second || (favours_first && first > shorter) ? std::array{longer, shorter}
                                                              : std::array{shorter, longer};
}

/// `texts` have only ids, and places if those are wanted. The second is empty unless the layout is a pair's.
inline TokenizedText lay_out(const Layout& layout, const std::array<TokenizedText, 2>& texts,
                             const TokenizeOptions& options, Truncation truncation) {
  using enum TokenPlace::Text;
  const auto special = static_cast<size_t>(std::ranges::count(layout, none, &LayoutItem::text));
  if (options.max_tokens != 0 && options.max_tokens <= special) {
    fail<InvalidArgument>("a limit of ", options.max_tokens, " tokens leaves no room beside the ", special,
                          " special tokens");
  }
  const size_t all = texts[0].ids.size() + texts[1].ids.size();
  const auto kept =
      longest_first(texts[0].ids.size(), texts[1].ids.size(),
                    options.max_tokens == 0 ? all : options.max_tokens - special, truncation.favours_first);
  TokenizedText whole{.truncated_tokens = all - kept[0] - kept[1]};
  for (const LayoutItem& item : layout) {
    if (item.text == none) {
      whole.ids.push_back(item.id);
      if (options.places) whole.places.emplace_back();
    } else {
      const size_t which = item.text == second ? 1 : 0,
                   start = truncation.keeps_ends ? texts[which].ids.size() - kept[which] : 0;
      for (const size_t token : indices({start, start + kept[which]})) {
        whole.ids.push_back(texts[which].ids[token]);
        if (options.places) whole.places.emplace_back(texts[which].places[token]).text = item.text;
      }
    }
    whole.type_ids.resize(whole.ids.size(), item.type);
  }
  return whole;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

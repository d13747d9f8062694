// Which bytes of a word each of its tokens stands for. It is read off the pieces, so no model need keep track.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/vocabulary.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// `mark` starts the pieces after the first, in a model that has one.
inline std::vector<Range> word_parts(std::string_view word, std::span<const TokenId> ids, const Vocabulary& vocabulary,
                                     std::string_view mark) {
  const auto spelling = [&](size_t token) {
    const std::string_view piece = vocabulary.piece(ids[token]);
    return token > 0 && piece.starts_with(mark) ? piece.substr(mark.size()) : piece;
  };
  const auto length = [&](size_t token, std::string_view rest) -> size_t {
    if (token + 1 == ids.size() || rest.empty()) return rest.size();
    if (rest.starts_with(spelling(token))) return spelling(token).size();
    if (byte_of_piece(spelling(token))) return 1;
    // An unknown token reaches up to the next piece.
    const size_t character = first_character(rest).size(), next = rest.find(spelling(token + 1), character);
    return next == std::string_view::npos ? character : next;
  };
  std::vector<Range> parts;
  for (size_t at = 0; parts.size() < ids.size(); at = parts.back().last)
    parts.push_back({at, at + length(parts.size(), word.substr(at))});
  return parts;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

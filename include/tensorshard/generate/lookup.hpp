// Guessing the next token from what followed the same tokens before.
#pragma once

#include <algorithm>
#include <span>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What followed an earlier place, and how many tokens before it are those that `ids` end with; 0 if there is none.
struct Precedent {
  TokenId next = 0;
  size_t length = 0;
};

/// The longest precedent in `ids` or in an encoder's `source`, and the latest among equals. It needs no index, since a
/// scan costs far less than attention over the same tokens.
[[gnu::noinline]] inline Precedent look_up(std::span<const TokenId> ids, std::span<const TokenId> source = {}) {
  constexpr size_t longest = 64;
  Precedent best;
  for (const std::span<const TokenId> text : {ids, source}) {
    for (size_t next = text.size(); next-- > best.length + 1 && best.length < longest;) {
      if (text[next - 1] != ids.back()) continue;
      const size_t most = std::min({next, ids.size(), longest});
      size_t length = 1;
      while (length < most && text[next - 1 - length] == ids[ids.size() - 1 - length]) ++length;
      if (length > best.length) best = {text[next], length};
    }
  }
  return best;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

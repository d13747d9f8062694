// Whether a draft model, or a teacher, means the same by each token id.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string_view>

#include "tensorshard/text/token_bytes.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// There is nothing to compare if `draft_folder` is empty or has no tokenizer. Special tokens are left out, since the
/// models of one series often rename their reserved ones.
[[gnu::cold]] inline void check_draft_tokenizer(const Tokenizer& own, const std::filesystem::path& draft_folder,
                                                std::string_view role = "draft") {
  if (draft_folder.empty() || !Tokenizer::exists_in(draft_folder)) return;
  const Tokenizer draft(draft_folder);
  const TokenId limit = std::min(token_id_limit(own), token_id_limit(draft));
  for (TokenId id = 0; id < limit; ++id) {
    if (is_special_token(own, id) || is_special_token(draft, id) || token_bytes(own, id) == token_bytes(draft, id))
      continue;
    fail<InvalidArgument>("the ", role, " model in ", draft_folder, " has another tokenizer, in which token ", id,
                          " differs: choose one with the same tokenizer and vocabulary");
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

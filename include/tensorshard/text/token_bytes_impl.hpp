// Defines what text/token_bytes.hpp declares.
#pragma once

#include <string>

#include "tensorshard/text/token_bytes.hpp"
#include "tensorshard/text/tokenizer/codec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

TENSORSHARD_ENTRY std::string token_bytes(const Tokenizer& tokenizer, TokenId id) {
  return codec_of(tokenizer).bytes(id);
}

TENSORSHARD_ENTRY bool is_special_token(const Tokenizer& tokenizer, TokenId id) {
  return codec_of(tokenizer).is_special(id);
}

TENSORSHARD_ENTRY TokenId token_id_limit(const Tokenizer& tokenizer) { return codec_of(tokenizer).id_limit(); }

TENSORSHARD_ENTRY const text::LanguageTokens& languages_of(const Tokenizer& tokenizer) {
  return codec_of(tokenizer).languages();
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

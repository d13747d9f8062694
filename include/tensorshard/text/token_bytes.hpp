// The bytes that each token adds to a text, which need not be whole characters.
#pragma once

#include <string>

#include "tensorshard/text/tokenizer.hpp"
#include "tensorshard/text/tokenizer/languages.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// As in the middle of a text, so a word keeps the space that a decoder strips from the first. A special token gives
/// its name, and an id that the tokenizer lacks gives nothing.
std::string token_bytes(const Tokenizer& tokenizer, TokenId id);

bool is_special_token(const Tokenizer& tokenizer, TokenId id);

/// One more than the highest id.
TokenId token_id_limit(const Tokenizer& tokenizer);

/// They last as long as any copy of the tokenizer.
const text::LanguageTokens& languages_of(const Tokenizer& tokenizer);

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/token_bytes_impl.hpp"
#endif

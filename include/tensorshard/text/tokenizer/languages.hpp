// The tokens by which a translation model is told its languages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

enum class LanguagePlace : std::uint8_t { none, source_start, source_end, decoder_start, first_token };

struct Language {
  std::string code;   ///< What a user writes: "de".
  std::string token;  ///< "__de__"
  TokenId id = 0;
};

struct LanguageTokens {
  LanguagePlace source = LanguagePlace::none, target = LanguagePlace::none;
  std::vector<Language> all{};
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

// tiktoken.model, which has a line for each token: its bytes in base64, and its id. The id is also its rank in merging.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tensorshard/text/tokenizer/bytes.hpp"
#include "tensorshard/text/tokenizer/steps.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::text {

/// The ids by piece, as in a byte-level tokenizer.json.
[[gnu::cold]] inline Json tiktoken_vocabulary(std::string_view lines) {
  Json vocabulary = Json::object();
  for (size_t number = 1; !lines.empty(); ++number) {
    require_within(number, max_tokens, "tokens");
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty()) continue;

    const std::string id = concat(" ", vocabulary.size());
    if (!line.ends_with(id) || line.size() == id.size())
      fail<FileError>("line ", number, " is not a token in base64 with the id", id);
    line.remove_suffix(id.size());
    std::string piece;
    append_in_byte_alphabet(piece, from_base64(line, concat("the token in line ", number)));
    if (!vocabulary.emplace(piece, vocabulary.size()).second) fail<FileError>("line ", number, " repeats a token");
  }
  for (unsigned value = 0; value < 256; ++value) {
    std::string piece;
    append_in_byte_alphabet(piece, std::string(1, static_cast<char>(value)));
    if (!vocabulary.contains(piece)) fail<FileError>("the byte ", value, " has no token");
  }
  return vocabulary;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::text

// Text to token ids and back, as transformers' AutoTokenizer does it. Link `tensorshard::text`.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer/codec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Cheap to copy, and safe to use from many threads at once.
class Tokenizer {
 public:
  /// Reads tokenizer.json, else a SentencePiece model, else vocab.json with merges.txt; and their settings.
  explicit Tokenizer(const std::filesystem::path& folder) : codec_(detail::text::Codec::load(folder)) {}

  static bool exists_in(const std::filesystem::path& folder) { return !detail::text::vocabulary_file(folder).empty(); }

  /// Throws `InvalidArgument` unless `text` is UTF-8. Special tokens that it spells out are recognised either way.
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool add_special_tokens = true) const {
    return codec_->encode(text, add_special_tokens);
  }

  /// Always UTF-8: bytes that form no character become U+FFFD. An id that the tokenizer lacks gives nothing.
  [[nodiscard]] std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = true) const {
    detail::text::Decoding decoding = codec_->start_decoding();
    std::string text;
    for (const TokenId id : ids) text += codec_->decode(id, skip_special_tokens, decoding);
    return text += decoding.finish();
  }

 private:
  friend class TextStream;

  std::shared_ptr<const detail::text::Codec> codec_;
};

/// Decodes tokens as they arrive, in constant time each, skipping special ones. Every chunk is whole characters.
class TextStream {
 public:
  /// The chunks continue the text of `context`, usually the prompt, so a first word keeps the space before it.
  explicit TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context = {})
      : codec_(tokenizer.codec_), decoding_(codec_->start_decoding()) {
    for (const TokenId id : context) push(id);
    decoding_.forget_text();
  }

  /// The text that this token settles, which may be none.
  std::string push(TokenId id) { return codec_->decode(id, true, decoding_); }

  /// Whatever was held back, such as U+FFFD for an unfinished character.
  std::string finish() { return decoding_.finish(); }

 private:
  std::shared_ptr<const detail::text::Codec> codec_;
  detail::text::Decoding decoding_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

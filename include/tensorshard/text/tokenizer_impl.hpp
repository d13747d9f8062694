// Defines what text/tokenizer.hpp declares.
#pragma once

#include <any>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/text/tokenizer.hpp"
#include "tensorshard/text/tokenizer/codec.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

TENSORSHARD_ENTRY Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : codec_(detail::text::Codec::load(folder)) {}

TENSORSHARD_ENTRY bool Tokenizer::exists_in(const std::filesystem::path& folder) {
  return !detail::text::vocabulary_name(detail::ModelFiles(folder)).empty();
}

TENSORSHARD_ENTRY std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return encode(text, {.add_special_tokens = add_special_tokens});
}

TENSORSHARD_ENTRY std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Range quoted{0, options.split_special_tokens ? text.size() : 0};
  return codec_->encode(text, options.add_special_tokens, {&quoted, 1});
}

TENSORSHARD_ENTRY std::vector<TokenId> Tokenizer::encode_prompt(std::string_view text,
                                                                std::span<const Range> quoted) const {
  return codec_->encode(text, false, quoted);
}

TENSORSHARD_ENTRY TokenizedText Tokenizer::tokenize(std::string_view text, std::optional<std::string_view> pair,
                                                    const TokenizeOptions& options) const {
  return codec_->tokenize(text, pair, options);
}

TENSORSHARD_ENTRY size_t Tokenizer::longest_input() const { return codec_->longest_input(); }

TENSORSHARD_ENTRY std::optional<TokenId> Tokenizer::mask_id() const {
  return codec_->mask() == detail::text::no_token ? std::nullopt : std::optional(codec_->mask());
}

TENSORSHARD_ENTRY std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  detail::text::Decoding decoding = codec_->start_decoding();
  std::string text;
  for (const TokenId id : ids) text += codec_->decode(id, skip_special_tokens, decoding);
  return text += decoding.finish();
}

TENSORSHARD_ENTRY TextStream::TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context)
    : codec_(tokenizer.codec_) {
  auto& decoding = decoding_.emplace<detail::text::Decoding>(codec_->start_decoding());
  for (const TokenId id : context) codec_->decode(id, true, decoding);
  decoding.forget_text();
}

TENSORSHARD_ENTRY std::string TextStream::push(TokenId id) {
  return codec_->decode(id, true, std::any_cast<detail::text::Decoding&>(decoding_));
}

TENSORSHARD_ENTRY std::string TextStream::finish() {
  return std::any_cast<detail::text::Decoding&>(decoding_).finish();
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

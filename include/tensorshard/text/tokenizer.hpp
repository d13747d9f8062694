// Text to token ids and back, as transformers' AutoTokenizer does it. Link `tensorshard::text`.
#pragma once

#include <any>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"
#include "tensorshard/text/tokenized_text.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::text {
class Codec;
}

struct EncodeOptions {
  bool add_special_tokens = true;     ///< Those around every text, such as a start token.
  bool split_special_tokens = false;  ///< Text that spells a special token stays text. For what users type.
};

/// Cheap to copy, and safe to use from many threads at once.
class Tokenizer {
 public:
  /// Reads tokenizer.json, else a SentencePiece model, else vocab.json with merges.txt, else vocab.txt; and their
  /// settings. `folder` may also be a GGUF file.
  explicit Tokenizer(const std::filesystem::path& folder);

  static bool exists_in(const std::filesystem::path& folder);

  /// Throws `InvalidArgument` unless `text` is UTF-8. Special tokens that it spells out are recognised either way.
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool add_special_tokens = true) const;
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const;

  /// For an encoder: a text or a pair with their special tokens and type ids, cut to length.
  [[nodiscard]] TokenizedText tokenize(std::string_view text, std::optional<std::string_view> pair = {},
                                       const TokenizeOptions& options = {}) const;

  /// The most tokens that its settings say the model takes, or 0.
  [[nodiscard]] size_t longest_input() const;
  [[nodiscard]] std::optional<TokenId> mask_id() const;

  /// Always UTF-8: bytes that form no character become U+FFFD. An id that the tokenizer lacks gives nothing.
  [[nodiscard]] std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = true) const;

 private:
  friend class ChatTemplate;
  friend class TextStream;
  friend const detail::text::Codec& codec_of(const Tokenizer& tokenizer) { return *tokenizer.codec_; }

  /// Adds no special tokens, and recognises none that touches a `quoted` range. Those are in order.
  [[nodiscard]] std::vector<TokenId> encode_prompt(std::string_view text, std::span<const Range> quoted) const;

  std::shared_ptr<const detail::text::Codec> codec_;
};

/// Decodes tokens as they arrive, in constant time each, skipping special ones. Every chunk is whole characters.
class TextStream {
 public:
  /// The chunks continue the text of `context`, usually the prompt, so a first word keeps the space before it.
  explicit TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context = {});

  /// The text that this token settles, which may be none.
  std::string push(TokenId id);

  /// Whatever was held back, such as U+FFFD for an unfinished character.
  std::string finish();

 private:
  std::shared_ptr<const detail::text::Codec> codec_;
  std::any decoding_;  // A `detail::text::Decoding`, whose header is slow to compile.
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED_TEXT
#include "tensorshard/text/tokenizer_impl.hpp"
#endif

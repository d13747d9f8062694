// Telling a multilingual model which languages it translates between.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/generate/options.hpp"
#include "tensorshard/text/token_bytes.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// In the model's own codes, such as "de", "de_DE" or "deu_Latn". One that is empty stays as the model's files say.
struct Languages {
  std::string source{}, target{};
};

/// Puts the languages' tokens where the model expects them: into the source, or at the start of the result.
class Translation {
 public:
  /// Throws `InvalidArgument` for a language that the tokenizer lacks, and lists those that it has.
  [[gnu::cold]] Translation(Tokenizer tokenizer, const Languages& languages)
      : tokenizer_(std::move(tokenizer)),
        tokens_(&detail::languages_of(tokenizer_)),
        source_(find(languages.source, tokens_->source, "source")),
        target_(find(languages.target, tokens_->target, "target")) {}

  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const {
    return marked(tokenizer_.encode(text, options));
  }

  /// The ids of a source with its language's token, which replaces one that is in its place.
  [[nodiscard]] std::vector<TokenId> marked(std::vector<TokenId> ids) const {
    for (const auto& [id, place] : {std::pair(source_, tokens_->source), {target_, tokens_->target}}) {
      if (!id || ids.empty() || (place != Place::source_start && place != Place::source_end)) continue;
      TokenId& present = place == Place::source_start ? ids.front() : ids.back();
      if (std::ranges::count(tokens_->all, present, &detail::text::Language::id) > 0) {
        present = *id;
      } else {
        ids.insert(place == Place::source_start ? ids.begin() : ids.end(), *id);
      }
    }
    return ids;
  }

  /// `given`, with the target language.
  [[nodiscard]] GenerateOptions options(GenerateOptions given = {}) const {
    if (target_ && tokens_->target == Place::first_token) given.first_token = target_;
    if (target_ && tokens_->target == Place::decoder_start) given.decoder_start = target_;
    return given;
  }

 private:
  using Place = detail::text::LanguagePlace;

  [[nodiscard]] std::optional<TokenId> find(const std::string& code, Place place, std::string_view side) const {
    if (code.empty()) return std::nullopt;
    if (place == Place::none)
      detail::fail<InvalidArgument>("this model takes no ", side, " language: its tokenizer has no token for one");
    std::string known;
    for (const detail::text::Language& language : tokens_->all) {
      if (code == language.code || code == language.token) return language.id;
      known += detail::concat(known.empty() ? "" : ", ", language.code);
    }
    detail::fail<InvalidArgument>("the model has no ", side, " language \"", code, "\": choose from ", known);
  }

  Tokenizer tokenizer_;
  const detail::text::LanguageTokens* tokens_;  // The tokenizer's.
  std::optional<TokenId> source_, target_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

// Generation with text: streaming, and stop strings.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/generate/generate.hpp"
#include "tensorshard/text/stop_strings.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// The text of one completion.
class CompletionText {
 public:
  CompletionText(const Tokenizer& tokenizer, std::span<const TokenId> context, std::span<const std::string> stops)
      : tokenizer_(&tokenizer), stream_(tokenizer, context), filter_(stops) {}

  /// Returns the text that is newly certain.
  std::string_view push(TokenId id, bool last) {
    ++tokens_;
    std::string text = stream_.push(id);
    const std::string special = text.empty() ? special_in_stop(id) : "";
    if (last || !special.empty()) text += stream_.finish();
    return filter_.push(text, last, special);
  }

  [[nodiscard]] bool stopped() const { return filter_.stopped(); }

  /// Ranks that only followed have seen none of `ids` yet.
  const std::string& finish(std::span<const TokenId> ids) {
    while (tokens_ < ids.size()) push(ids[tokens_], false);
    filter_.push(stream_.finish(), true);
    return filter_.text();
  }

 private:
  /// The spelling of a special token that a stop string has in it; for any other token, nothing.
  [[nodiscard]] std::string special_in_stop(TokenId id) const {
    std::string spelling = tokenizer_->decode({&id, 1}, false);
    return filter_.mentions(spelling) && tokenizer_->decode({&id, 1}, true).empty() ? spelling : "";
  }

  const Tokenizer* tokenizer_;
  TextStream stream_;
  StopFilter filter_;
  size_t tokens_ = 0;
};

/// In a batch, a text that cannot be encoded fails alone.
struct EncodedPrompts {
  EncodedPrompts(std::span<const std::string> texts, FunctionRef<std::vector<TokenId>(std::string_view)> encode)
      : ids(texts.size()), errors(texts.size()) {
    for (size_t prompt = 0; prompt < texts.size(); ++prompt) {
      try {
        ids[prompt] = encode(texts[prompt]);
      } catch (const InvalidArgument& error) {
        if (texts.size() == 1) throw;
        errors[prompt] = error.what();
      }
    }
  }

  std::vector<std::vector<TokenId>> ids;
  std::vector<std::string> errors;
};

/// `errors` is as for `Generation::run`.
inline std::vector<Completion> generate_text(Engine& engine, const Tokenizer& tokenizer,
                                             std::span<const std::vector<TokenId>> prompts,
                                             std::span<const std::string> errors, const GenerateOptions& options,
                                             const TokenCallback& on_token) {
  Generation generation(engine, options);
  std::vector<CompletionText> texts;
  texts.reserve(prompts.size());
  for (const std::vector<TokenId>& prompt : prompts) {
    texts.emplace_back(tokenizer, engine.info().has_encoder ? std::span<const TokenId>() : prompt, generation.stops());
  }
  return generation.run(
      prompts, errors,
      [&](size_t prompt, TokenId id, std::optional<FinishReason> finish) {
        const std::string_view text = texts[prompt].push(id, finish.has_value());
        if (texts[prompt].stopped()) finish = FinishReason::stop_string;
        return on_token({prompt, id, text}) ? finish : FinishReason::cancelled;
      },
      [&](size_t prompt, Completion& completion) { completion.text = texts[prompt].finish(completion.ids); });
}

}  // namespace detail

/// As `generate` on ids, but tokens and completions have their text, and stop strings apply.
inline std::vector<Completion> generate(Engine& engine, const Tokenizer& tokenizer,
                                        std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  return detail::generate_text(engine, tokenizer, prompts, {}, options, on_token);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

// Generation with text: streaming, and stop strings.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/generate/generate.hpp"
#include "tensorshard/generate/scheduler.hpp"
#include "tensorshard/text/stop_strings.hpp"
#include "tensorshard/text/tokenizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

class CompletionText final : public Detokenizer {
 public:
  /// `markers` must outlive this.
  CompletionText(const Tokenizer& tokenizer, std::span<const TokenId> context, std::span<const std::string> stops,
                 std::span<const std::string> markers)
      : tokenizer_(tokenizer), stream_(tokenizer, context), filter_(stops), stops_(stops), markers_(markers) {}

  std::string_view push(TokenId id, bool last) override {
    std::string text = stream_.push(id);
    const std::string special = text.empty() ? special_spelling(id) : "";
    const bool shown = any_has(markers_, special), matched = shown || any_has(stops_, special);
    if (last || matched) text += stream_.finish();
    return shown ? filter_.push(text + special, last) : filter_.push(text, last, matched ? special : "");
  }

  [[nodiscard]] std::string_view stop_string() const override { return filter_.match(); }

  const std::string& finish() override {
    filter_.push(stream_.finish(), true);
    return filter_.text();
  }

 private:
  /// Empty for a token that is not special.
  [[nodiscard]] std::string special_spelling(TokenId id) const {
    return tokenizer_.decode({&id, 1}, true).empty() ? tokenizer_.decode({&id, 1}, false) : "";
  }

  static bool any_has(std::span<const std::string> texts, std::string_view part) {
    return !part.empty() &&
           std::ranges::any_of(texts, [&](const std::string& text) { return text.find(part) != std::string::npos; });
  }

  Tokenizer tokenizer_;
  TextStream stream_;
  StopFilter filter_;
  std::span<const std::string> stops_, markers_;
};

/// For `Scheduler::submit`, `Generation` and `continue_sequence`. Special tokens give no text, but for those whose
/// spelling is in one of `markers`.
inline Detokenizers detokenizers(const Tokenizer& tokenizer, std::vector<std::string> markers = {}) {
  return
      [tokenizer, markers = std::move(markers)](std::span<const TokenId> context, std::span<const std::string> stops) {
        return std::make_unique<CompletionText>(tokenizer, context, stops, markers);
      };
}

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

}  // namespace detail

/// As `generate` on ids, but tokens and completions have their text, and stop strings apply.
inline std::vector<Completion> generate(Engine& engine, const Tokenizer& tokenizer,
                                        std::span<const std::vector<TokenId>> prompts,
                                        const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  return detail::generate_ids(engine, prompts, {}, options, on_token, detail::detokenizers(tokenizer));
}

inline Completion generate(Engine& engine, const Tokenizer& tokenizer, Sequence& sequence, std::span<const TokenId> ids,
                           const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
  return detail::continue_sequence(engine, sequence, ids, options, on_token, detail::detokenizers(tokenizer));
}

/// The same for `Scheduler::submit`.
inline std::future<std::vector<Completion>> submit(Scheduler& scheduler, const Tokenizer& tokenizer,
                                                   std::span<const TokenId> prompt, GenerateOptions options = {},
                                                   TokenCallback on_token = {}) {
  return scheduler.submit(prompt, std::move(options), std::move(on_token), detail::detokenizers(tokenizer));
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

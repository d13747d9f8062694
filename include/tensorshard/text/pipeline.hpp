// Text in, text out.
#pragma once

#include <concepts>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/runtime/model.hpp"
#include "tensorshard/text/chat.hpp"
#include "tensorshard/text/draft_tokenizer.hpp"
#include "tensorshard/text/generate_text.hpp"
#include "tensorshard/text/translation.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// A tokenizer, and an engine that runs all its ranks in this process.
template <class Family, class Dtype, class Simd = simd::Default>
class Pipeline {
 public:
  explicit Pipeline(const std::filesystem::path& folder, const Options& options = {})
      : folder_(folder), tokenizer_(folder), engine_(start(options)) {}

  Completion generate(std::string_view prompt, const GenerateOptions& options = {},
                      const TokenCallback& on_token = {}) {
    if (options.n > 1) detail::fail<InvalidArgument>("generate gives one completion: for more, use generate_batch");
    return std::move(generate_batch({std::string(prompt)}, options, on_token)[0]);
  }

  std::vector<Completion> generate_batch(const std::vector<std::string>& prompts, const GenerateOptions& options = {},
                                         const TokenCallback& on_token = {}) {
    return translate(prompts, {}, options, on_token);
  }

  /// The same for a multilingual model, which is told its languages.
  std::vector<Completion> translate(const std::vector<std::string>& texts, const Languages& languages,
                                    const GenerateOptions& options = {}, const TokenCallback& on_token = {}) {
    const Translation translation(tokenizer_, languages);
    const detail::EncodedPrompts encoded(texts, [&](std::string_view text) { return translation.encode(text); });
    return detail::generate_ids(engine_, encoded.ids, encoded.errors, translation.options(options), on_token,
                                detail::detokenizers(tokenizer_));
  }

  /// The assistant's next message. The last conversation stays in the cache, so a turn computes only what is new.
  Reply chat(const std::vector<Message>& messages, const ChatOptions& options = {},
             const ReplyCallback& on_delta = {}) {
    return chat(nlohmann::ordered_json(messages), options, on_delta);
  }

  /// The same for messages in OpenAI's shape. As a template, it leaves braces to the other.
  Reply chat(const std::same_as<nlohmann::ordered_json> auto& messages, const ChatOptions& options = {},
             const ReplyCallback& on_delta = {}) {
    const auto claim = backend_of(engine_).claim();
    if (!chat_) chat_.emplace(tokenizer_, ChatTemplate(folder_));
    return chat_->reply(engine_, conversation_, messages, options, on_delta);
  }

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] Engine& engine() { return engine_; }

 private:
  [[nodiscard]] Engine start(const Options& options) const {
    detail::check_draft_tokenizer(tokenizer_, options.draft.folder);
    return detail::start_engine<Family, Dtype, Simd>(folder_, options);
  }

  std::filesystem::path folder_;
  Tokenizer tokenizer_;  // Before the engine, so that its errors do not wait for the weights.
  Engine engine_;
  std::optional<Chat> chat_;  // Opened by its first use: many models have no template.
  Sequence conversation_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

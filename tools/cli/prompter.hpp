// From a prompt or a conversation, as JSON, to what the engine takes.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "cli/commands.hpp"
#include "cli/request_fields.hpp"
#include "tensorshard/text/constraints.hpp"
#include "tensorshard/text/translation.hpp"

namespace cli {

struct Prompt {
  Ids ids;
  ts::GenerateOptions options;
  std::optional<ts::Turn> turn{};           ///< Of a conversation.
  ts::detail::Detokenizers text = nullptr;  ///< Empty without a tokenizer.
};

/// Any thread may use it.
class Prompter {
 public:
  /// The first conversation calls `open_template`.
  Prompter(std::optional<ts::Tokenizer> tokenizer, ts::ModelInfo model,
           std::function<ts::ChatTemplate()> open_template);

  Prompt of_messages(const OrderedJson& messages, const ts::ChatOptions& options);

  /// `given` is text, or an array of token ids.
  [[nodiscard]] Prompt of_prompt(const OrderedJson& given, const ts::ChatOptions& options,
                                 const ts::Languages& languages, bool split_special_tokens) const;

 private:
  [[nodiscard]] const ts::Tokenizer& tokenizer() const;
  const ts::Chat& chat();

  std::optional<ts::Tokenizer> tokenizer_;
  ts::ModelInfo model_;
  std::function<ts::ChatTemplate()> open_template_;
  std::optional<ts::Constraints> constraints_;
  std::mutex mutex_;  // For opening the chat.
  std::optional<ts::Chat> chat_;
};

}  // namespace cli

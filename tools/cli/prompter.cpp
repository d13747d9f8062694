#include "cli/prompter.hpp"

#include <utility>

#include "cli/answers.hpp"

namespace cli {

Prompter::Prompter(std::optional<ts::Tokenizer> tokenizer, ts::ModelInfo model,
                   std::function<ts::ChatTemplate()> open_template)
    : tokenizer_(std::move(tokenizer)), model_(std::move(model)), open_template_(std::move(open_template)) {
  if (tokenizer_) constraints_.emplace(*tokenizer_);
}

Prompt Prompter::of_messages(const OrderedJson& messages, const ts::ChatOptions& options) {
  const ts::Turn turn = chat().prepare(messages, options);
  return {turn.prompt(), turn.options(model_), turn, ts::detail::detokenizers(tokenizer(), turn.markers())};
}

Prompt Prompter::of_prompt(const OrderedJson& given, const ts::ChatOptions& options, const ts::Languages& languages,
                           bool split_special_tokens) const {
  Prompt prompt;
  if (given.is_string()) {
    prompt.ids =
        tokenizer().encode(given.get_ref<const std::string&>(), {.split_special_tokens = split_special_tokens});
  } else if (auto ids = as_ids(given)) {
    prompt.ids = std::move(*ids);
  } else {
    throw FieldError("prompt", "prompt must be a string, or an array of token ids");
  }
  prompt.options = plain_options(options, constraints_);
  if (tokenizer_) prompt.text = ts::detail::detokenizers(*tokenizer_);
  if (languages.source.empty() && languages.target.empty()) return prompt;
  if (!tokenizer_) ts::detail::fail<ts::InvalidArgument>("the model has no tokenizer, so it knows no languages");
  const ts::Translation translation(*tokenizer_, languages);
  prompt.ids = translation.marked(std::move(prompt.ids));
  prompt.options = translation.options(std::move(prompt.options));
  return prompt;
}

const ts::Tokenizer& Prompter::tokenizer() const {
  if (!tokenizer_) ts::detail::fail<ts::InvalidArgument>("the model has no tokenizer, so a prompt must be token ids");
  return *tokenizer_;
}

const ts::Chat& Prompter::chat() {
  const std::scoped_lock lock(mutex_);
  if (chat_) return *chat_;
  const ts::Tokenizer& own = tokenizer();
  return chat_.emplace(own, open_template_());
}

}  // namespace cli

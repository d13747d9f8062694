#include "cli/example_encoder.hpp"

#include <algorithm>
#include <utility>

#include "cli/job.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/text/chat_input.hpp"

namespace cli {
namespace {

/// As in TRL, the completion starts where the ids of the whole part from those of the prompt.
RowContent after_prompt(Ids whole, const Ids& prompt) {
  Ids labels = whole;
  std::fill(labels.begin(), std::ranges::mismatch(labels, prompt).in1, ts::ignored_label);
  return {.ids = std::move(whole), .labels = std::move(labels)};
}

}  // namespace

ExampleEncoder::ExampleEncoder(const DataArguments& arguments, std::filesystem::path folder, bool has_encoder,
                               std::optional<ts::TokenId> end)
    : arguments_(arguments), folder_(std::move(folder)), has_encoder_(has_encoder), end_(end) {
  if (!has_encoder && !(arguments.source_language + arguments.target_language).empty())
    throw UsageError("--source-language and --target-language are for a model with an encoder and a decoder");
}

const ts::Tokenizer& ExampleEncoder::tokenizer() { return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(folder_); }

bool ExampleEncoder::chats() const {
  return !has_encoder_ && (!arguments_.conversation.chat_template.empty() || ts::ChatTemplate::exists_in(folder_));
}

RowContent ExampleEncoder::encode(const Instruction& instruction, size_t& truncated_tokens) {
  if (has_encoder_) return source_and_target(instruction, truncated_tokens);
  return instruction.messages.is_null() ? completion(instruction) : conversation(instruction);
}

RowContent ExampleEncoder::conversation(const Instruction& instruction) {
  if (instruction.messages.empty()) return {};
  const ts::ChatTemplate& chat =
      template_ ? *template_ : template_.emplace(open_template(arguments_.conversation, folder_));
  ts::TemplateOptions options{instruction.tools, instruction.variables, false,
                              arguments_.conversation.special_tokens_in_messages};
  const auto messages = ts::detail::reply::messages_for(chat.source(!options.tools.is_null()), instruction.messages);
  if (instruction.prompt_messages == 0) {
    ts::LabelledIds labelled = chat.encode_for_training(tokenizer(), messages, options);
    return {.ids = std::move(labelled.ids), .labels = std::move(labelled.labels)};
  }
  Ids whole = chat.encode(tokenizer(), messages, options);
  options.add_generation_prompt = true;
  const nlohmann::ordered_json prompt(messages.begin(),
                                      messages.begin() + static_cast<std::ptrdiff_t>(instruction.prompt_messages));
  return after_prompt(std::move(whole), chat.encode(tokenizer(), prompt, options));
}

RowContent ExampleEncoder::completion(const Instruction& instruction) {
  if (!closing_) {
    // An instruct model's config may list several end tokens. Its tokenizer names the one that TRL appends.
    const nlohmann::ordered_json any_message{{{"role", "user"}}};
    closing_ = ts::ChatTemplate(folder_, "{{ eos_token }}").encode(tokenizer(), any_message);
    if (closing_->size() != 1) closing_ = end_ ? Ids{*end_} : Ids();
  }
  Ids whole = tokenizer().encode(instruction.prompt + instruction.completion);
  if (!closing_->empty() && (whole.empty() || whole.back() != closing_->back())) whole.push_back(closing_->back());
  return after_prompt(std::move(whole), tokenizer().encode(instruction.prompt));
}

/// Where the target starts with its language's token, it is laid out as a source in that language would be.
void ExampleEncoder::open_languages() {
  using Place = ts::detail::text::LanguagePlace;
  const Place target = ts::detail::languages_of(tokenizer()).target;
  if (target == Place::decoder_start || ts::detail::is_present(folder_ / "target.spm")) {
    ts::detail::fail<ts::InvalidArgument>("this model's targets have a tokenizer or a start token of their own: ",
                                          R"(give rows of "input_ids" and "labels")");
  }
  if (target == Place::first_token && arguments_.target_language.empty())
    throw UsageError("this model needs --target-language");
  of_sources_.emplace(tokenizer(), ts::Languages{arguments_.source_language, arguments_.target_language});
  of_targets_.emplace(tokenizer(), ts::Languages{target == Place::first_token ? arguments_.target_language : ""});
}

RowContent ExampleEncoder::source_and_target(const Instruction& instruction, size_t& truncated_tokens) {
  if (!instruction.messages.is_null())
    ts::detail::fail<ts::InvalidArgument>("a model with an encoder learns from pairs of texts, not from conversations");
  if (!of_sources_) open_languages();
  const auto ids_of = [&](const std::string& text, const std::optional<ts::Translation>& languages) {
    ts::TokenizedText tokens = tokenizer().tokenize(text, {}, {.max_tokens = arguments_.context});
    truncated_tokens += tokens.truncated_tokens;
    return languages ? languages->marked(std::move(tokens.ids)) : std::move(tokens.ids);
  };
  return {.ids = ids_of(instruction.completion, of_targets_), .source = ids_of(instruction.prompt, of_sources_)};
}

}  // namespace cli

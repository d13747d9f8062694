#include <algorithm>
#include <optional>

#include "cli/batch_printer.hpp"
#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "tensorshard/text/generate_text.hpp"
#include "tensorshard/text/translation.hpp"

namespace cli {
namespace {

using Texts = std::vector<std::string>;

bool is_chat(const GenerateArguments& arguments) {
  return arguments.chat || !arguments.answer.conversation.messages.empty();
}

bool names_language(const GenerateArguments& arguments) {
  return !arguments.source_language.empty() || !arguments.target_language.empty();
}

void check_usage(const GenerateArguments& arguments) {
  const ConversationArguments& conversation = arguments.answer.conversation;
  if (is_chat(arguments) && arguments.prompts.split_special_tokens)
    throw UsageError("--split-special-tokens is not for a chat, whose messages stay text by default");
  if (is_chat(arguments) && names_language(arguments))
    throw UsageError("--source-language and --target-language are not for a chat: ask for a translation in words");
  if (is_chat(arguments) || !arguments.input.empty()) return;
  for (const auto& [flag, given] : {std::pair{"--system", arguments.answer.system.has_value()},
                                    {"--tools", !conversation.tools.empty()},
                                    {"--reasoning-effort", !conversation.reasoning_effort.empty()},
                                    {"--chat-template", !conversation.chat_template.empty()},
                                    {"--special-tokens-in-messages", conversation.special_tokens_in_messages}}) {
    if (given) throw UsageError(ts::detail::concat(flag, " needs --chat or --messages"));
  }
}

/// The messages of each prompt, if this is a chat.
std::vector<OrderedJson> conversations_of(const GenerateArguments& arguments, const Texts& texts) {
  std::vector<OrderedJson> conversations;
  if (const std::string& file = arguments.answer.conversation.messages; !file.empty()) {
    conversations.push_back(read_once([&] { return read_objects(file, "messages"); }));
  } else if (arguments.chat) {
    for (const std::string& text : texts) conversations.emplace_back(std::vector<ts::Message>{{"user", text}});
  }
  for (OrderedJson& messages : conversations) messages = with_opening(arguments.answer, std::move(messages));
  return conversations;
}

/// The turns of a batch have the same options, but one that is too long would refuse to give them.
ts::GenerateOptions options_of(const std::vector<ts::Turn>& turns, const ts::ModelInfo& info) {
  return std::ranges::min(turns, {}, [](const ts::Turn& turn) { return turn.prompt().size(); }).options(info);
}

/// A prompt that spells a special token is taken to follow the template already.
bool ended_at_once_on_plain_text(const ts::Tokenizer& tokenizer, const std::string& prompt,
                                 const ts::Completion& completion) {
  if (completion.finish_reason != ts::FinishReason::end_token ||
      completion.text.find_first_not_of(" \t\r\n") != std::string::npos) {
    return false;
  }
  const Ids ids = tokenizer.encode(prompt, false);
  return tokenizer.decode(ids, true) == tokenizer.decode(ids, false);
}

}  // namespace

void generate(const ModelArguments& model, const GenerateArguments& arguments) {
  check_usage(arguments);
  if (!arguments.input.empty()) return generate_rows(model, arguments);
  const ts::ChatOptions given = read_options(arguments.answer);
  const Texts texts = read_prompts(arguments.prompts);
  const std::vector<OrderedJson> conversations = conversations_of(arguments, texts);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const auto tokenizer = open_tokenizer(folder, arguments.ids.empty() || names_language(arguments) ||
                                                    !given.sampling.stop.empty() || !given.schema.is_null());

  Batch batch{.prompts = arguments.ids};
  ts::GenerateOptions options;
  if (tokenizer && is_chat(arguments)) {
    warn_of_adapter_templates(model, arguments.answer.conversation, folder);
    const ts::Chat chat(*tokenizer, open_template(arguments.answer.conversation, folder));
    for (const OrderedJson& messages : conversations)
      batch.prompts.push_back(batch.turns.emplace_back(chat.prepare(messages, given)).prompt());
  } else {
    options = plain_options(given, tokenizer ? std::optional<ts::Constraints>(*tokenizer) : std::nullopt);
    if (tokenizer && !texts.empty()) {
      ts::detail::EncodedPrompts encoded(texts, [&](std::string_view text) {
        return tokenizer->encode(text, {.split_special_tokens = arguments.prompts.split_special_tokens});
      });
      batch = {.prompts = std::move(encoded.ids), .errors = std::move(encoded.errors)};
    }
    if (tokenizer) {
      const ts::Translation translation(*tokenizer, {arguments.source_language, arguments.target_language});
      for (Ids& prompt : batch.prompts) prompt = translation.marked(std::move(prompt));
      options = translation.options(std::move(options));
    }
  }
  ts::Engine engine = open_model(model, folder);
  if (is_chat(arguments)) options = options_of(batch.turns, engine.info());

  BatchPrinter printer(batch, options, engine.info(), tokenizer ? &*tokenizer : nullptr,
                       arguments.json || options.logprobs);
  options.on_completion = [&](size_t prompt, const ts::Completion& completion) { printer.finish(prompt, completion); };
  const ts::TokenCallback on_token = [&](const ts::Token& token) { printer.add(token); };
  printer.show_progress();
  ts::detail::Detokenizers text;
  if (tokenizer) text = ts::detail::detokenizers(*tokenizer, is_chat(arguments) ? batch.turns[0].markers() : Texts());
  const std::vector<ts::Completion> completions =
      ts::detail::generate_ids(engine, batch.prompts, batch.errors, options, on_token, text);
  if (job().rank() != 0) return;

  for (size_t index = 0; tokenizer && !is_chat(arguments) && index < texts.size(); ++index) {
    if (!ended_at_once_on_plain_text(*tokenizer, texts[index], completions[index * options.n])) continue;
    if (ts::ChatTemplate::exists_in(folder))
      warn("the model ended at once. It is tuned for chat: add --chat, which puts the prompt in its chat template");
    break;
  }
  if (const auto failed = std::ranges::count(completions, ts::FinishReason::error, &ts::Completion::finish_reason))
    ts::detail::fail<ts::Error>(failed, " of ", completions.size(), options.n > 1 ? " completions" : " prompts",
                                " failed");
}

}  // namespace cli

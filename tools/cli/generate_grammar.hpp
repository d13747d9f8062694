// The options of `generate` and `chat`.
#pragma once

#include "cli/conversation_grammar.hpp"
#include "cli/grammar.hpp"
#include "tensorshard/core/strings.hpp"

namespace cli {

/// `length` is the default of --max-new-tokens, in words.
inline void add_answer_options(CLI::App& app, AnswerArguments& arguments, const std::string& length) {
  option(app, "--system", "TEXT", "The system message of a chat [the template's]",
         [&](const std::string& text) { arguments.system = text; });
  option(app, "--reasoning-effort", "LEVEL",
         "In a chat: none, minimal, low, medium, high, xhigh or max [the template's]", [&](const std::string& text) {
           if (!ts::detail::is_listed(text, "none minimal low medium high xhigh max"))
             throw CLI::ValidationError("--reasoning-effort", "must be none, minimal, low, medium, high, xhigh or max");
           arguments.conversation.reasoning_effort = text;
         });
  ts::GenerateOptions& options = arguments.sampling;
  number(app, "--max-new-tokens", "The most tokens to add [" + length + "]", arguments.max_new_tokens);
  number(app, "--temperature", "0 is greedy [this and the next four: from generation_config.json]",
         options.temperature);
  number(app, "--top-k", "Sample among this many tokens; 0 for all", options.top_k);
  number(app, "--top-p", "Sample among the fewest tokens that have this probability", options.top_p);
  number(app, "--min-p", "Sample among the tokens with this share of the best one's probability", options.min_p);
  number(app, "--repetition-penalty", "Above 1, discourages tokens that have appeared", options.repetition_penalty);
  const auto penalty = [&](const std::string& name, const std::string& help, float& value) {
    option(app, name, "X", help, [name, &value](const std::string& text) { value = parse_number<float>(name, text); });
  };
  penalty("--presence-penalty", "Taken from the logit of a token that was generated [0]", options.presence_penalty);
  penalty("--frequency-penalty", "The same, for each time that it was [0]", options.frequency_penalty);
  number(app, "--seed", "For repeatable sampling [random]", options.seed);
  texts(app, "--stop", "TEXT", "End at this text, and leave it out; may be repeated", options.stop);
  file_option(app, "--schema", "A JSON Schema that the output must fit", arguments.schema);
}

inline void add_chat_options(CLI::App& app, AnswerArguments& arguments) {
  add_answer_options(app, arguments, "until the model ends");
  add_template_options(app, arguments.conversation);
}

/// `prompts` is the group of the ways to give them.
inline void add_generate_options(CLI::App& app, CLI::App& prompts, GenerateArguments& arguments) {
  CLI::Option* as_ids = repeated(
      ids(prompts, "--ids", "A prompt as token ids", [&](Ids list) { arguments.ids.push_back(std::move(list)); }));
  file_option(prompts, "--input", "JSON Lines, each with a prompt or messages; - for standard input", arguments.input);
  add_conversation_options(app, prompts, arguments.answer.conversation);
  app.add_flag("--chat", arguments.chat, "Take each prompt as a user's message, in the chat template")
      ->excludes(as_ids);
  add_answer_options(app, arguments.answer, "in a chat, until the model ends; else the model's setting, or 128");
  ts::GenerateOptions& options = arguments.answer.sampling;
  number(app, "--beams", "The width of a beam search; 1 for none [this and the next two: from generation_config.json]",
         options.beams);
  number(app, "--length-penalty", "Above 0, beams favour longer results", options.length_penalty);
  option(app, "--early-stopping", "", "Whether a search ends as soon as it has a result for each beam",
         [&](const std::string& text) {
           using enum ts::EarlyStopping;
           options.early_stopping = text == "true" ? when_full : text == "false" ? heuristic : never;
         })
      ->check(CLI::IsMember({"true", "false", "never"}));
  option(app, "--source-language", "CODE", "For a multilingual model, in its own codes [its tokenizer's]",
         [&](const std::string& text) { arguments.source_language = text; });
  option(app, "--target-language", "CODE", "The language to translate into [the model's]",
         [&](const std::string& text) { arguments.target_language = text; });
  count(app, "-n", "Completions of each prompt; with beams, the best", arguments.answer.sampling.n, 1, 128);
  number(app, "--logprobs", "Add each token's log probability, and those of the N best; implies --json",
         arguments.answer.sampling.logprobs);
}

}  // namespace cli

// Defines what text/chat.hpp declares.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/text/chat.hpp"
#include "tensorshard/text/chat_fitting.hpp"
#include "tensorshard/text/constraints.hpp"
#include "tensorshard/text/reply/grammar.hpp"
#include "tensorshard/text/reply/parser.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail::reply {

/// Runs `work`, and lays what it refuses at the door of `field`.
template <class Work>
auto blaming(const char* field, const Work& work) {
  try {
    return work();
  } catch (const InvalidArgument& error) {
    throw ChatError(field, error.what());
  }
}

inline bool forces_call(const ChatOptions& options) {
  return options.tool_choice == ToolChoice::required || !options.required_tool.empty();
}

inline void check_chat_options(const ChatOptions& options, const Tools& tools) {
  if (options.sampling.max_new_tokens != GenerateOptions().max_new_tokens || options.sampling.constraint)
    fail<InvalidArgument>("a chat's length and constraint are options of the chat itself, and not of its sampling");
  if (!options.variables.is_null() && !options.variables.is_object())
    refuse("chat_template_kwargs", "the template's variables must be an object");
  if (!forces_call(options)) return;
  if (tools.described.is_null()) refuse("tool_choice", "tool_choice asks for a call, but there are no tools");
  if (options.tool_choice == ToolChoice::none) refuse("tool_choice", "tool_choice is none, but a tool is required");
  if (!options.required_tool.empty() && !tools.parameters.contains(options.required_tool))
    refuse("tool_choice", "tool_choice names \"", options.required_tool, "\", which is not among the tools");
}

/// The model's own form, unless calls are constrained and that form cannot be.
inline const CallForm& choose_call_form(std::string_view source, bool constrained, const WarningCallback& warn) {
  const CallForm* own = call_form_of(source);
  const bool shows_tools = mentions(source, "tools");
  if (warn && !shows_tools) {
    warn("the chat template ignores tools, so the model knows of them only what the messages say");
  } else if (warn && own == nullptr && !constrained) {
    warn("the chat template has an unknown form of tool calls, so calls stay in the content unless they are required");
  }
  return own != nullptr && (!constrained || (shows_tools && !own->spelling.before_name.empty())) ? *own : plain_calls;
}

inline Constraint constrain(const Constraints& constraints, const Expectation& expected, const ChatOptions& options,
                            const std::optional<grammar::Expression>& content) {
  const auto compile = [&](grammar::Expression answer) {
    return grammar::compile(constraints, after_reasoning(expected, std::move(answer)));
  };
  if (forces_call(options))
    return blaming("tools", [&] { return compile(calls_grammar(expected, options.required_tool)); });
  // Where a call has a channel of its own, it could not stay in the content. So the model must choose the other.
  const bool forbids_call = options.tool_choice == ToolChoice::none && !options.tools.empty();
  if (!content && forbids_call && expected.first == Part::header)
    return compile(as_content(expected, grammar::any_text()));
  if (!content) return {};
  Constraint alone = blaming("response_format", [&] { return compile(as_content(expected, *content)); });
  if (expected.calls == nullptr) return alone;
  return blaming(
      "tools", [&] { return compile(grammar::one_of({as_content(expected, *content), calls_grammar(expected, "")})); });
}

/// The special token that `text` starts with, if any.
inline std::vector<TokenId> leading_special(const Tokenizer& tokenizer, std::string_view text) {
  const std::vector<TokenId> ids = tokenizer.encode(text, false);
  if (ids.empty() || !tokenizer.decode({ids.data(), 1}, true).empty()) return {};
  const std::string spelling = tokenizer.decode({ids.data(), 1}, false);
  return !spelling.empty() && text.starts_with(spelling) ? std::vector{ids[0]} : std::vector<TokenId>();
}

/// The special token with which the template ends the assistant's message, usually the tokenizer's eos_token, and those
/// that end a call. Many configs list only the end token of the base model.
inline std::vector<TokenId> end_tokens_of(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  std::vector<TokenId> tokens;
  const auto add_first = [&](std::string_view text) {
    for (const TokenId id : leading_special(tokenizer, text)) tokens.push_back(id);
  };
  if (const CallForm* form = call_form_of(chat_template.source(true)))
    std::ranges::for_each(form->end_tokens, add_first);
  const std::string last_words = "Quite so";
  try {
    const std::string text = chat_template.render(std::vector<Message>{{"user", "Well?"}, {"assistant", last_words}},
                                                  {.add_generation_prompt = false});
    if (const size_t at = text.rfind(last_words); at != std::string::npos)
      add_first(trimmed(std::string_view(text).substr(at + last_words.size())));
  } catch (const Error&) {
    return tokens;  // The template needs more than this conversation has, such as tools.
  }
  return tokens;
}

}  // namespace detail::reply

TENSORSHARD_ENTRY std::optional<detail::grammar::Expression> detail::content_grammar(const ChatOptions& options) {
  if (!options.choices.empty() && (options.json || !options.schema.is_null()))
    fail<InvalidArgument>("the output cannot be both JSON and one of the choices");
  if (!options.schema.is_null()) return grammar::schema(options.schema);
  if (options.json) return grammar::any_json_object();
  if (!options.choices.empty()) return grammar::one_of_strings(options.choices);
  return std::nullopt;
}

TENSORSHARD_ENTRY std::vector<ReplyDelta> ReplyParser::push(std::string_view text) {
  return record(parser_->push(text, false));
}

TENSORSHARD_ENTRY std::vector<ReplyDelta> ReplyParser::finish() { return record(parser_->push("", true)); }

TENSORSHARD_ENTRY std::vector<ReplyDelta> ReplyParser::record(std::vector<ReplyDelta> deltas) {
  for (ReplyDelta& delta : deltas) {
    reply_.content += delta.content;
    reply_.reasoning += delta.reasoning;
    if (!delta.name.empty()) {
      delta.id = detail::reply::call_id(detail::random_bits(key_, reply_.tool_calls.size()));
      reply_.tool_calls.push_back({delta.id, delta.name});
    }
    if (delta.call) reply_.tool_calls.back().arguments += delta.arguments;
  }
  return deltas;
}

TENSORSHARD_ENTRY GenerateOptions Turn::options(const ModelInfo& model) const {
  GenerateOptions options = options_;
  const size_t context = model.position_limit > 0 ? model.position_limit : model.context;
  if (context > 0 && prompt_.size() >= context) {
    detail::reply::refuse("messages", "the messages have ", prompt_.size(),
                          " tokens, which leaves no room in the model's context of ", context);
  }
  options.max_new_tokens = max_new_tokens_.value_or(std::numeric_limits<std::int32_t>::max());
  if (context > 0) options.max_length = std::min(context, options.max_length.value_or(context));

  // A list that leaves out the model's own end tokens is meant to run past them.
  std::vector<TokenId>& ends =
      options.end_tokens ? *options.end_tokens : options.end_tokens.emplace(model.sampling.end_tokens);
  const auto is_end = [&](TokenId id) { return std::ranges::count(ends, id) > 0; };
  if (options_.end_tokens && (ends.empty() || !std::ranges::all_of(model.sampling.end_tokens, is_end))) return options;
  for (const TokenId id : end_tokens_) {
    if (!is_end(id) && std::cmp_less(id, model.vocabulary)) ends.push_back(id);
  }
  for (const TokenId id : inner_tokens_) std::erase(ends, id);
  return options;
}

TENSORSHARD_ENTRY std::future<std::vector<Completion>> Turn::submit(Scheduler& scheduler, GenerateOptions options,
                                                                    TokenCallback on_token) const {
  return scheduler.submit(prompt_, std::move(options), std::move(on_token),
                          detail::detokenizers(tokenizer_, markers()));
}

TENSORSHARD_ENTRY std::vector<std::string> Turn::markers() const { return expectation_->markers(); }

/// The calls' ids follow from the prompt, so they differ from turn to turn, and yet a seed repeats a whole
/// conversation.
TENSORSHARD_ENTRY ReplyParser Turn::parser(size_t choice) const {
  return {std::make_shared<detail::reply::Parser>(expectation_),
          detail::random_bits(detail::reply::digest(prompt_), choice)};
}

struct Chat::Parts {
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  Constraints constraints{tokenizer};
  std::vector<TokenId> end_tokens = detail::reply::end_tokens_of(tokenizer, chat_template);
  // Harmony's <|end|> closes the reasoning, but ends a whole turn of other models, and so is in some lists.
  std::vector<TokenId> inner_tokens =
      detail::reply::leading_special(tokenizer, detail::reply::reasoning_form_of(chat_template.source(true)).close);
};

TENSORSHARD_ENTRY Chat::Chat(const std::filesystem::path& folder) : Chat(Tokenizer(folder), ChatTemplate(folder)) {}

TENSORSHARD_ENTRY Chat::Chat(Tokenizer tokenizer, ChatTemplate chat_template) {
  chat_template = chat_template.after(detail::reply::prelude_of);
  parts_ = std::make_shared<const Parts>(Parts{std::move(tokenizer), std::move(chat_template)});
}

TENSORSHARD_ENTRY Turn Chat::prepare(const nlohmann::ordered_json& messages, const ChatOptions& options) const {
  using namespace detail::reply;
  const auto& [tokenizer, chat_template, constraints, end_tokens, inner_tokens] = *parts_;
  Tools tools(options.tools);
  check_chat_options(options, tools);
  const auto content = blaming("response_format", [&] { return detail::content_grammar(options); });
  const bool has_tools = !tools.described.is_null();
  const std::string& source = chat_template.source(has_tools);

  Turn turn(tokenizer);
  const TemplateOptions fitted{.tools = fitted_tools(source, std::move(tools.described)),
                               .variables = fitted_variables(source, options.variables),
                               .special_tokens_in_messages = options.special_tokens_in_messages};
  turn.prompt_ = blaming("messages", [&] {
    return parts_->chat_template.encode(parts_->tokenizer, fitted_messages(source, messages_for(source, messages)),
                                        fitted);
  });
  if (turn.prompt_.empty()) refuse("messages", "the chat template makes no prompt of these messages");

  constexpr size_t tail = 32;  // Enough for a marker and some white space, even in single bytes.
  const std::span<const TokenId> prompt_end = std::span(turn.prompt_).last(std::min(turn.prompt_.size(), tail));
  Expectation expected(reasoning_form_of(source), tokenizer.decode(prompt_end, false));
  if (has_tools && options.tool_choice != ToolChoice::none) {
    expected.allow_calls(choose_call_form(source, content || forces_call(options), options.sampling.on_warning),
                         std::move(tools.parameters), options.parallel_tool_calls);
  }
  turn.options_ = options.sampling;
  turn.options_.constraint = constrain(constraints, expected, options, content);
  turn.max_new_tokens_ = options.max_new_tokens;
  turn.end_tokens_ = end_tokens;
  turn.inner_tokens_ = inner_tokens;
  turn.expectation_ = std::make_shared<const Expectation>(std::move(expected));
  return turn;
}

TENSORSHARD_ENTRY Reply Chat::reply(Engine& engine, Sequence& sequence, const nlohmann::ordered_json& messages,
                                    const ChatOptions& options, const ReplyCallback& on_delta) const {
  if (engine.info().has_encoder) detail::fail<Unsupported>(engine.info().family, " has an encoder, so it cannot chat");
  if (options.sampling.n != 1) detail::fail<InvalidArgument>("a reply has one choice: for more, submit a turn");
  const auto claim = backend_of(engine).claim();
  Turn turn = prepare(messages, options);
  backend_of(engine).broadcast_whole(turn.prompt_);  // A template may print the time.
  const GenerateOptions generating = turn.options(engine.info());

  // The prompt's last token is computed in any case, for its logits.
  const std::span<const TokenId> prompt = turn.prompt(), reusable = prompt.first(prompt.size() - 1);
  std::string name = generating.adapter;
  backend_of(engine).broadcast_whole(name);
  const detail::AdapterId adapter = name.empty() ? adapter_of(sequence) : detail::find_adapter(engine.info(), name);
  const std::span<const TokenId> cached = sequence.ids().first(adapter == adapter_of(sequence) ? sequence.size() : 0);
  const auto shared = static_cast<size_t>(std::ranges::mismatch(reusable, cached).in1 - reusable.begin());
  if (shared == 0) sequence = backend_of(engine).new_sequence({}, adapter);
  sequence.truncate(shared);

  ReplyParser parser = turn.parser();
  size_t parsed = 0;
  const auto tell = [&](const std::vector<ReplyDelta>& deltas) {
    if (on_delta && engine.info().rank == 0) std::ranges::for_each(deltas, std::cref(on_delta));
  };
  const auto on_token = [&](const Token& token) {
    parsed += token.text.size();
    tell(parser.push(token.text));
  };
  Completion completion = detail::continue_sequence(engine, sequence, prompt.subspan(shared), generating, on_token,
                                                    detail::detokenizers(parts_->tokenizer, turn.markers()));
  tell(parser.push(std::string_view(completion.text).substr(parsed)));  // Other ranks have seen none of it.
  tell(parser.finish());
  parser.reply_.completion = std::move(completion);
  return std::move(parser.reply_);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

#include "cli/answers.hpp"

#include <utility>

#include "cli/console.hpp"
#include "cli/data.hpp"
#include "cli/job.hpp"

namespace cli {
namespace {

const char* finish_name(ts::FinishReason reason) {
  switch (reason) {
    case ts::FinishReason::length:
      return "length";
    case ts::FinishReason::end_token:
      return "end_token";
    case ts::FinishReason::stop_string:
      return "stop_string";
    case ts::FinishReason::error:
      return "error";
    case ts::FinishReason::cancelled:
      break;
  }
  return "cancelled";
}

}  // namespace

ts::ChatOptions read_options(const AnswerArguments& arguments) {
  try {
    ts::detail::check_options(arguments.sampling);
  } catch (const ts::InvalidArgument& error) {
    throw UsageError(error.what());
  }
  const ConversationArguments& conversation = arguments.conversation;
  ts::ChatOptions options{.max_new_tokens = arguments.max_new_tokens,
                          .sampling = arguments.sampling,
                          .special_tokens_in_messages = conversation.special_tokens_in_messages};
  options.sampling.on_warning = warn;
  if (!conversation.reasoning_effort.empty()) options.variables["reasoning_effort"] = conversation.reasoning_effort;
  if (!conversation.tools.empty()) options.tools = read_once([&] { return read_objects(conversation.tools, "tools"); });
  if (!arguments.schema.empty()) {
    options.schema = read_once([&] { return read_ordered_json(arguments.schema); });
    if (!options.schema.is_object()) ts::detail::fail<ts::FileError>(arguments.schema, " must hold a JSON Schema");
  }
  return options;
}

ts::GenerateOptions plain_options(const ts::ChatOptions& options, const std::optional<ts::Constraints>& constraints) {
  ts::GenerateOptions plain = options.sampling;
  plain.max_new_tokens = options.max_new_tokens.value_or(plain.max_new_tokens);
  plain.length_from_model = !options.max_new_tokens;
  if (const auto content = ts::detail::content_grammar(options)) {
    if (!constraints) ts::detail::fail<ts::InvalidArgument>("constrained output needs a tokenizer");
    plain.constraint = ts::detail::grammar::compile(*constraints, *content);
  }
  return plain;
}

OrderedJson with_opening(const AnswerArguments& arguments, OrderedJson messages) {
  if (!arguments.system || !messages.is_array()) return messages;
  if (!messages.empty() && messages[0].contains("role") && messages[0]["role"] == "system") return messages;
  messages.insert(messages.begin(), OrderedJson(ts::Message{"system", *arguments.system}));
  return messages;
}

std::optional<ts::Tokenizer> open_tokenizer(const std::filesystem::path& folder, bool required) {
  if (required) return ts::Tokenizer(folder);
  try {
    if (ts::Tokenizer::exists_in(folder)) return ts::Tokenizer(folder);
  } catch (const ts::Error& error) {
    warn(error.what());
  }
  return std::nullopt;
}

Json logprobs_json(std::span<const ts::TokenLogprobs> logprobs, const ts::Tokenizer* tokenizer) {
  const auto entry = [&](ts::TokenId id, float logprob) {
    Json json{{"id", id}, {"logprob", logprob}};
    if (tokenizer != nullptr) json["token"] = tokenizer->decode({&id, 1}, false);
    return json;
  };
  Json tokens = Json::array();
  for (const ts::TokenLogprobs& token : logprobs) {
    Json top = Json::array();
    for (const ts::Logprob& rival : token.top) top.push_back(entry(rival.id, rival.logprob));
    tokens.emplace_back(entry(token.id, token.logprob))["top"] = std::move(top);
  }
  return tokens;
}

Json choice_json(const ts::Completion& completion, const ts::Turn* turn, const ts::Tokenizer* tokenizer) {
  Json json{
      {"ids", completion.ids}, {"text", completion.text}, {"finish_reason", finish_name(completion.finish_reason)}};
  if (turn != nullptr) {
    ts::ReplyParser parser = turn->parser(completion.choice);
    parser.push(completion.text);
    parser.finish();
    const ts::Reply& reply = parser.reply();
    json["text"] = reply.content;
    if (!reply.reasoning.empty()) json["reasoning"] = reply.reasoning;
    if (!reply.tool_calls.empty()) json["tool_calls"] = Json(ts::Message(reply))["tool_calls"];
  }
  if (completion.score) json["score"] = *completion.score;
  if (!completion.logprobs.empty()) json["logprobs"] = logprobs_json(completion.logprobs, tokenizer);
  if (!completion.error.empty()) json["error"] = completion.error;
  return json;
}

Json result_json(std::span<const ts::Completion> choices, const ts::Turn* turn, const ts::Tokenizer* tokenizer) {
  Json all = Json::array();
  for (const ts::Completion& completion : choices) all.push_back(choice_json(completion, turn, tokenizer));
  return all.size() == 1 ? std::move(all[0]) : Json{{"choices", std::move(all)}};
}

void ReplyPrinter::operator()(const ts::ReplyDelta& delta) {
  if (!delta.reasoning.empty()) {
    reasons_ = true;
    print_aside(delta.reasoning);
    return;
  }
  end_reasoning();
  if (!delta.name.empty()) print(ts::detail::concat(has_printed_ ? "\n" : "", delta.name, " "));
  print(delta.content + delta.arguments);
  has_printed_ = true;
}

void ReplyPrinter::operator()(const std::vector<ts::ReplyDelta>& deltas) {
  for (const ts::ReplyDelta& delta : deltas) (*this)(delta);
}

void ReplyPrinter::finish() {
  end_reasoning();
  print("\n");
}

void ReplyPrinter::end_reasoning() {
  if (std::exchange(reasons_, false)) print_aside("\n\n");
}

}  // namespace cli

// Anthropic's API: POST /v1/messages and /v1/messages/count_tokens.
#include "server/routes.hpp"
#include "tensorshard/text/media.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace server {
namespace {

class MessageWriter final : public BlockWriter {
 public:
  std::string last_events(const Answer& answer) override {
    return named_event("message_delta", {{"delta", stop(answer.choices[0])}, {"usage", usage(answer.usage)}}) +
           named_event("message_stop", Json::object());
  }

  std::string failure_event(const Failure& failure) override { return named_event("error", anthropic_error(failure)); }

  [[nodiscard]] Json whole(const Answer& answer) const override {
    Json message = empty_message(answer);
    for (const Block& block : answer.choices[0].blocks) message["content"].push_back(content(block, block.text));
    message.update(stop(answer.choices[0]));
    return message;
  }

 private:
  std::string begin(const Answer& answer) override {
    return named_event("message_start", {{"message", empty_message(answer)}});
  }

  std::string open(const Answer& answer, size_t block) override {
    return named_event("content_block_start",
                       {{"index", block}, {"content_block", content(answer.choices[0].blocks[block], "")}});
  }

  std::string grow(const Answer& answer, size_t block, const std::string& text) override {
    const Block::Kind kind = answer.choices[0].blocks[block].kind;
    const auto [type, member] = kind == Block::Kind::call      ? std::pair{"input_json_delta", "partial_json"}
                                : kind == Block::Kind::content ? std::pair{"text_delta", "text"}
                                                               : std::pair{"thinking_delta", "thinking"};
    return named_event("content_block_delta", {{"index", block}, {"delta", {{"type", type}, {member, text}}}});
  }

  std::string close(const Answer& /*answer*/, size_t block) override {
    return named_event("content_block_stop", {{"index", block}});
  }

  static Json empty_message(const Answer& answer) {
    return {{"id", "msg_" + answer.id}, {"type", "message"},           {"role", "assistant"},
            {"model", answer.model},    {"content", Json::array()},    {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", usage(answer.usage)}};
  }

  static Json content(const Block& block, const std::string& text) {
    if (block.kind == Block::Kind::content) return {{"type", "text"}, {"text", text}};
    if (block.kind == Block::Kind::reasoning) return {{"type", "thinking"}, {"thinking", text}, {"signature", ""}};
    return {{"type", "tool_use"}, {"id", block.id}, {"name", block.name}, {"input", ts::detail::parse_arguments(text)}};
  }

  static Json stop(const Choice& choice) {
    const bool by_string = choice.ending == Ending::stop_string;
    return {{"stop_reason", by_string                             ? "stop_sequence"
                            : choice.ending == Ending::length     ? "max_tokens"
                            : choice.ending == Ending::tool_calls ? "tool_use"
                                                                  : "end_turn"},
            {"stop_sequence", by_string ? Json(choice.stop_string) : Json()}};
  }

  static Json usage(const Usage& usage) {
    return {{"input_tokens", usage.prompt - usage.cached},
            {"cache_read_input_tokens", usage.cached},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.completion}};
  }
};

/// A member that is a string, or an array of text blocks.
std::string text_of_blocks(const Fields& holder, std::string_view name, std::string_view path = "") {
  const Json* value = holder.find(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  std::string joined;
  for (const Fields& block : objects_in(holder, name, path)) {
    if (const std::string type = required_text(block, "type"); type != "text")
      block.refuse("type", concat("is \"", type, "\", but ", ts::detail::only_text));
    const std::string text = required_text(block, "text");
    // Claude Code's differs in each request, which would defeat the prefix cache.
    if (name != "system" || !text.starts_with("x-anthropic-billing-header"))
      joined += (joined.empty() ? "" : "\n") + text;
  }
  return joined;
}

/// Each result of a tool becomes a message of its own.
void add_message(const Fields& given, const std::string& path, std::vector<ts::Message>& messages) {
  ts::Message message{required_text(given, "role")};
  const bool assistant = message.role == "assistant";
  if (!assistant && message.role != "user" && message.role != "system")
    given.refuse("role", R"(must be "user" or "assistant")");
  if (given.require("content").is_string()) return messages.push_back({message.role, required_text(given, "content")});

  const size_t before = messages.size();
  for (const Fields& block : objects_in(given, "content", path)) {
    const std::string type = required_text(block, "type");
    if (type == "text") {
      message.content += (message.content.empty() ? "" : "\n") + required_text(block, "text");
    } else if (assistant && (type == "thinking" || type == "redacted_thinking")) {
      message.reasoning += block.text("thinking").value_or("");
    } else if (assistant && type == "tool_use") {
      if (!block.require("input").is_object()) block.refuse("input", "must be an object");
      message.tool_calls.push_back(
          {required_text(block, "id"), required_text(block, "name"), dump(block.require("input"))});
    } else if (!assistant && type == "tool_result") {
      messages.push_back({"tool", text_of_blocks(block, "content", path), required_text(block, "tool_use_id")});
    } else if (ts::detail::names_media(type) || type == "document") {
      block.refuse("type", concat("is \"", type, "\", but ", ts::detail::only_text));
    } else {
      block.refuse("type", concat("is \"", type, "\", which this model cannot read from the ", message.role));
    }
  }
  if (messages.size() == before || !message.content.empty()) messages.push_back(std::move(message));
}

Json tool_choice_of(const Fields& choice) {
  const std::string type = required_text(choice, "type");
  if (type == "tool") return {{"name", required_text(choice, "name")}};
  if (type != "any" && type != "auto" && type != "none")
    choice.refuse("type", R"(must be "auto", "any", "tool" or "none")");
  return type == "any" ? "required" : type;
}

const Aliases message_aliases{{"stop_token_ids", "stop_token_ids"},
                              {"stop", "stop_sequences"},
                              {"reasoning_effort", "output_config.effort"},
                              {"response_format.json_schema", "output_config.format"},
                              {"response_format", "output_config.format"}};

void rewrite_messages_request(Service& service, Json& body) {
  const Fields request(body);
  std::vector<ts::Message> messages;
  if (std::string system = text_of_blocks(request, "system"); !system.empty()) messages.push_back({"system", system});
  const std::vector<Fields> given = objects_in(request, "messages");
  if (given.empty()) request.refuse("messages", "must have a message");
  for (size_t index = 0; index < given.size(); ++index)
    add_message(given[index], concat("messages[", index, "]"), messages);
  if (messages.back().role == "assistant") request.refuse("messages", "must not end with the assistant's");

  Json chat{{"messages", messages}, {"n", 1}, {"logprobs", nullptr}, {"tools", nullptr}};
  if (const Json* stops = request.find("stop_sequences")) chat["stop"] = *stops;
  for (const Fields& tool : objects_in(request, "tools")) {
    if (tool.text("type").value_or("custom") != "custom") {
      service.warn_once("tools that only Anthropic defines are ignored");
      continue;
    }
    chat["tools"].push_back(function_tool(tool, tool.require("input_schema")));
  }
  if (const auto choice = request.object("tool_choice")) {
    chat["tool_choice"] = tool_choice_of(*choice);
    chat["parallel_tool_calls"] = !choice->flag("disable_parallel_tool_use").value_or(false);
  }
  const auto config = request.object("output_config");
  if (const auto format = config && config->find("format") ? config->object("format") : request.object("output_format"))
    chat["response_format"] = {{"type", "json_schema"}, {"json_schema", {{"schema", format->require("schema")}}}};
  if (const auto effort = config ? config->text("effort") : std::nullopt) chat["reasoning_effort"] = *effort;
  if (const auto thinking = request.object("thinking")) {
    if (request.object("chat_template_kwargs")) chat["chat_template_kwargs"] = request.require("chat_template_kwargs");
    chat["chat_template_kwargs"]["enable_thinking"] = required_text(*thinking, "type") != "disabled";
  }
  body.update(chat);
}

}  // namespace

void messages(Call& call) {
  rewrite_messages_request(call.service, call.body);
  answer_turn(call, std::make_unique<MessageWriter>(), message_aliases);
}

void count_message_tokens(Call& call) {
  rewrite_messages_request(call.service, call.body);
  call.responder->respond({.body = dump({{"input_tokens", prepare_turn(call, message_aliases).prompt().size()}})});
}

}  // namespace server

// What is said in a chat, whole and in pieces.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/core/error.hpp"
#include "tensorshard/generate/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct ToolCall {
  std::string id{};
  std::string name{};
  std::string arguments{};  ///< JSON text, as the model wrote it: unless the call was forced, it may be malformed.
};

struct Message {
  std::string role{};  ///< "system", "user", "assistant" or "tool".
  std::string content{};
  std::string tool_call_id{};  ///< With the role "tool": the call that this answers.
  std::string reasoning{};
  std::vector<ToolCall> tool_calls{};
};

/// The assistant's message, which can be appended to the others as it is.
struct Reply {
  std::string content{};
  std::string reasoning{};
  std::vector<ToolCall> tool_calls{};
  Completion completion{};  ///< What the model wrote, markers and all, and why it ended.

  operator Message() const { return {"assistant", content, "", reasoning, tool_calls}; }
};

/// A piece of a reply: of its reasoning, of its content, or of one tool call.
struct ReplyDelta {
  std::string content{};
  std::string reasoning{};
  std::optional<size_t> call{};  ///< The index of the call.
  std::string id{}, name{};      ///< In a call's first piece only.
  std::string arguments{};
};

/// In OpenAI's shape. It is a template so that only those who use it compile it.
template <class Json>
void to_json(Json& json, const Message& message) {
  json = {{"role", message.role}, {"content", message.content}};
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  for (const auto& [id, name, arguments] : message.tool_calls) {
    json["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
  }
}

/// Something in a chat's messages or options cannot be used.
class ChatError : public InvalidArgument {
 public:
  ChatError(const char* field, const std::string& message) : InvalidArgument(message), field_(field) {}

  /// As OpenAI's API names it: "messages", "tools", "tool_choice", "response_format", "reasoning_effort" or
  /// "chat_template_kwargs".
  [[nodiscard]] const char* field() const { return field_; }

 private:
  const char* field_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

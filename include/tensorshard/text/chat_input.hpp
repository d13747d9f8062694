// Messages and tools as clients send them, checked and put into the shape that templates expect.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/core/random.hpp"
#include "tensorshard/text/chat_messages.hpp"
#include "tensorshard/text/media.hpp"
#include "tensorshard/text/ordered_json.hpp"
#include "tensorshard/text/reply/expectation.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

inline constexpr size_t max_tools = 1024;
inline constexpr size_t call_id_letters = 9;

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const char* field, const Parts&... parts) {
  throw ChatError(field, printable(concat(parts...)));
}

/// Nine letters and digits, since Mistral's templates accept no other id.
inline std::string call_id(std::uint64_t bits) {
  constexpr std::string_view alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id;
  for (; id.size() < call_id_letters; bits /= alphabet.size()) id += alphabet[bits % alphabet.size()];
  return id;
}

template <class Numbers>
std::uint64_t digest(const Numbers& numbers) {
  std::uint64_t bits = 0;
  for (const auto number : numbers) bits = random_bits(bits, static_cast<std::uint32_t>(number));
  return bits;
}

/// Rewrites one message for the template whose source is given.
class MessageReader {
 public:
  MessageReader(std::string_view source, size_t index) : source_(source), place_(concat("messages[", index, "]")) {}

  [[nodiscard]] OrderedJson read(const OrderedJson& given) const {
    if (!given.is_object()) fault(" must be an object");
    if (const std::string media = media_fault(given); !media.empty()) fault(media);
    OrderedJson message = OrderedJson::object();
    for (const auto& [key, value] : given.get_ref<const OrderedJson::object_t&>()) {
      if (!value.is_null() && !(key == "tool_calls" && value.empty())) message[key] = value;
    }
    read_role(message);
    read_content(message);
    if (message.contains("tool_call_id")) fit_id(message["tool_call_id"], ".tool_call_id");
    if (message.contains("tool_calls")) read_calls(message);
    return message;
  }

 private:
  template <class... Parts>
  [[noreturn]] void fault(const Parts&... parts) const {
    refuse("messages", place_, parts...);
  }

  [[nodiscard]] std::string text_of(const OrderedJson& value, std::string_view path) const {
    if (!value.is_string()) fault(path, " must be a string");
    return value.get<std::string>();
  }

  void read_role(OrderedJson& message) const {
    const std::string role = text_of(member(message, "role"), ".role");
    if (role == "system" || role == "user" || role == "assistant" || role == "tool") return;
    if (!role.empty() && (mentions(source_, concat("'", role, "'")) || mentions(source_, concat('"', role, '"'))))
      return;
    // Many templates would skip the message.
    if (role != "developer") fault(".role is \"", role, "\", but must be system, developer, user, assistant or tool");
    message["role"] = "system";
  }

  void read_content(OrderedJson& message) const {
    for (const std::string name : {"thinking", "reasoning"}) {
      if (message.contains(name) && !message.contains("reasoning_content"))
        message["reasoning_content"] = text_of(member(message, name), "." + name);
    }
    const OrderedJson& content = member(message, "content");
    if (content.is_string()) return;
    const OrderedJson& role = member(message, "role");
    if (!content.is_array() && !(content.is_null() && (role == "assistant" || role == "tool")))
      fault(".content must be a string, or an array of parts");
    std::string text;
    for (size_t index = 0; index < content.size(); ++index) {
      const OrderedJson& part = content[index];
      const std::string path = concat(".content[", index, "]");
      const std::string type = part.is_string() ? "" : text_of(member(part, "type"), path + ".type");
      if (!type.empty() && type != "text" && type != "input_text" && type != "output_text" && type != "refusal")
        fault(path, " is of the type \"", type, "\", but ", only_text);
      const std::string key = type == "refusal" ? type : "text";
      text +=
          concat(index == 0 ? "" : "\n", text_of(part.is_string() ? part : member(part, key), concat(path, ".", key)));
    }
    message["content"] = std::move(text);
  }

  void read_calls(OrderedJson& message) const {
    if (!message["tool_calls"].is_array()) fault(".tool_calls must be an array");
    size_t index = 0;
    for (OrderedJson& call : message["tool_calls"]) {
      const std::string path = concat(".tool_calls[", index++, "]");
      if (!member(member(call, "function"), "name").is_string()) fault(path, ".function.name must be a string");
      if (!call.contains("type")) call["type"] = "function";
      if (!member(call, "id").is_null()) fit_id(call["id"], path + ".id");
      read_arguments(call["function"]["arguments"], path + ".function.arguments");
    }
  }

  void read_arguments(OrderedJson& arguments, const std::string& path) const {
    if (arguments.is_null()) arguments = OrderedJson::object();
    if (arguments.is_string()) arguments = parse_arguments(arguments.get_ref<const std::string&>());
    if (!arguments.is_object()) fault(path, " must be a JSON object, or the text of one");
  }

  /// The conversation may have begun with another model.
  void fit_id(OrderedJson& id, std::string_view path) const {
    const std::string text = text_of(id, path);
    if (text.size() != call_id_letters && mentions(source_, "[TOOL_CALLS]")) id = call_id(digest(text));
  }

  std::string_view source_;
  std::string place_;
};

inline OrderedJson messages_for(std::string_view source, const OrderedJson& given) {
  if (!given.is_array() || given.empty()) refuse("messages", "messages must be an array of at least one message");
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& message : given) messages.push_back(MessageReader(source, messages.size()).read(message));
  return messages;
}

struct Tools {
  explicit Tools(const OrderedJson& given) {
    if (!given.is_null() && !given.is_array()) refuse("tools", "tools must be an array");
    if (given.size() > max_tools) refuse("tools", "tools has more than the limit of ", max_tools, " tools");
    for (const OrderedJson& tool : given) add(tool, concat("tools[", described.size(), "]"));
  }

  OrderedJson described;   ///< For the template. Null if there are none.
  OrderedJson parameters;  ///< The schema of each one's arguments, by its name.

 private:
  void add(const OrderedJson& tool, const std::string& place) {
    if (const OrderedJson& type = member(tool, "type"); !type.is_null() && type != "function")
      refuse("tools", place, ".type must be \"function\"");
    const bool wrapped = tool.contains("function");
    const OrderedJson& function = wrapped ? member(tool, "function") : tool;
    const OrderedJson& given_name = member(function, "name");
    const std::string name = given_name.is_string() ? given_name.get<std::string>() : "";
    if (!is_name(name)) refuse("tools", place, " needs a function.name without spaces, quotes or brackets");
    if (parameters.contains(name)) refuse("tools", place, " is the second tool with the name \"", name, "\"");

    OrderedJson schema = member(function, "parameters");
    if (schema.is_null()) schema["additionalProperties"] = false;
    if (!schema.is_object()) refuse("tools", place, ".function.parameters must be a JSON Schema of an object");
    if (!schema.contains("type")) schema["type"] = "object";
    parameters[name] = std::move(schema);
    described.push_back(wrapped ? tool : OrderedJson{{"type", "function"}, {"function", tool}});
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply

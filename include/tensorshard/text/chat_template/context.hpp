// From a conversation in JSON to the variables that a template reads, as transformers prepares them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/limits.hpp"
#include "tensorshard/text/jinja/strings.hpp"
#include "tensorshard/text/media.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::jinja {

/// Checks that a template can take `json`, and gives its size: its strings, and 16 bytes for each value.
inline size_t checked_bytes(const nlohmann::ordered_json& json, std::string_view what, size_t depth = 0) {
  const auto bytes_of = [&](const std::string& string) {
    if (!text::is_utf8(string)) fail<InvalidArgument>("the ", what, " have a string that is not valid UTF-8");
    return string.size();
  };
  if (json.is_binary() || json.is_discarded()) fail<InvalidArgument>("the ", what, " have a value that is not JSON");
  if (!json.is_structured()) return 16 + (json.is_string() ? bytes_of(json.get_ref<const std::string&>()) : 0);
  if (depth == max_json_depth) fail<InvalidArgument>("the ", what, " pass the limit of ", depth, " nested levels");
  size_t bytes = 16;
  for (auto entry = json.begin(); entry != json.end(); ++entry)
    bytes += (json.is_object() ? bytes_of(entry.key()) : 0) + checked_bytes(*entry, what, depth + 1);
  return bytes;
}

/// Checks the whole input, and gives its size.
inline size_t input_bytes(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                          const nlohmann::ordered_json& variables) {
  const auto lists_objects = [](const nlohmann::ordered_json& json) {
    return json.is_array() && std::all_of(json.begin(), json.end(), [](const auto& each) { return each.is_object(); });
  };
  if (!lists_objects(messages)) fail<InvalidArgument>("the messages must be an array of objects");
  if (messages.empty()) fail<InvalidArgument>("the messages are empty: a conversation needs at least one");
  for (size_t index = 0; index < messages.size(); ++index) {
    if (const std::string media = media_fault(messages[index]); !media.empty())
      fail<InvalidArgument>("messages[", index, "]", media);
  }
  if (!tools.is_null() && !lists_objects(tools)) fail<InvalidArgument>("the tools must be an array of objects");
  if (!variables.is_null() && !variables.is_object())
    fail<InvalidArgument>("the template's variables must be an object");
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (variables.contains(name)) fail<InvalidArgument>("the template's variables may not replace ", name);
  }
  const size_t bytes = checked_bytes(messages, "messages") + checked_bytes(tools, "tools") +
                       checked_bytes(variables, "template's variables");
  if (bytes > max_input_bytes)
    fail<InvalidArgument>("the conversation passes the limit of ", max_input_bytes, " bytes");
  return bytes;
}

/// All its strings are quoted, even the keys.
inline Value quoted_value(const nlohmann::ordered_json& json) {
  if (json.is_null()) return Value::none();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), true);
  if (json.is_number()) {
    const bool huge = json.is_number_unsigned() && !std::in_range<Integer>(json.get<std::uint64_t>());
    return json.is_number_float() || huge ? Value(json.get<double>()) : Value(json.get<Integer>());
  }
  Collection collection;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    if (json.is_object()) collection.items.emplace_back(Text(entry.key(), true));
    (json.is_object() ? collection.values : collection.items).push_back(quoted_value(*entry));
  }
  return {json.is_object() ? Type::dict : Type::list, std::move(collection)};
}

/// Without its null fields, and with its reasoning under both names that templates read.
inline Value message_value(const nlohmann::ordered_json& json) {
  Value reasoning;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (const auto found = json.find(name); found != json.end() && !found->is_null()) reasoning = quoted_value(*found);
  }
  Collection message;
  if (!reasoning.is_absent()) set_key(message, Text("thinking"), reasoning);
  for (auto field = json.begin(); field != json.end(); ++field) {
    if (field->is_null()) continue;
    Value value = quoted_value(*field);
    // Templates spell special tokens with the role, as in `'<|' + role + '|>'`. A word alone spells none.
    const auto in_word = [](std::string_view character) { return is_letter(character) || character == "_"; };
    if (field.key() == "role" && field->is_string() && consists_of(value.view(), in_word)) value = Text(value.view());
    set_key(message, Text(field.key(), true), std::move(value));
  }
  if (!reasoning.is_absent()) set_key(message, Text("reasoning_content"), reasoning);
  return {Type::dict, std::move(message)};
}

inline Collection context_of(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                             const nlohmann::ordered_json& variables, bool add_generation_prompt,
                             const std::map<std::string, std::string>& special_tokens) {
  Collection context = variables.is_null() ? Collection() : quoted_value(variables).dict();
  const auto provide = [&](std::string_view name, Value value) {
    if (find_key(context, Text(name)) == nullptr) set_key(context, Text(name), std::move(value));
  };
  List conversation;
  for (const nlohmann::ordered_json& message : messages) conversation.push_back(message_value(message));
  provide("messages", std::move(conversation));
  provide("tools", quoted_value(tools));
  provide("documents", Value::none());
  provide("add_generation_prompt", add_generation_prompt);
  for (const auto& [name, token] : special_tokens) provide(name, Text(token));
  return context;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::jinja

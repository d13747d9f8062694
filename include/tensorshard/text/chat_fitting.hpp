// Published templates expect things of a conversation that OpenAI's shape does not promise, and most drop the rest in
// silence. This rewrites checked messages, tools and variables so that the model gets to see them.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/text/chat_input.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::reply {

inline void add_paragraph(OrderedJson& text, const OrderedJson& more) {
  if (!text.is_string()) text = "";
  auto& joined = text.get_ref<std::string&>();
  const auto& paragraph = more.get_ref<const std::string&>();
  joined += joined.empty() || paragraph.empty() ? paragraph : "\n\n" + paragraph;
}

inline void move_words_into_reasoning(OrderedJson& messages) {
  for (OrderedJson& message : messages) {
    if (!message.contains("tool_calls")) continue;
    const OrderedJson words = std::exchange(message["content"], "");
    add_paragraph(message["reasoning_content"], words);
    for (const char* name : {"thinking", "reasoning"}) message.erase(name);  // A template may prefer them.
  }
}

inline void gather_instructions(OrderedJson& messages) {
  OrderedJson instructions, others = OrderedJson::array();
  for (OrderedJson& message : messages) {
    if (message["role"] == "system" || message["role"] == "developer") {
      add_paragraph(instructions, message["content"]);
    } else {
      others.push_back(std::move(message));
    }
  }
  if (!instructions.is_null())
    others.insert(others.begin(), OrderedJson{{"role", "system"}, {"content", instructions}});
  messages = std::move(others);
}

/// The results that start at `next`, as a list for each call. Those without a known id go in their order.
inline std::vector<OrderedJson> take_results(const OrderedJson& calls, OrderedJson& messages, size_t& next) {
  std::map<OrderedJson, size_t> places;
  for (size_t call = 0; call < calls.size(); ++call) places.emplace(member(calls[call], "id"), call);
  std::vector<OrderedJson> results(calls.size());
  for (size_t count = 0; next < messages.size() && messages[next]["role"] == "tool"; ++count, ++next) {
    const auto place = places.find(member(messages[next], "tool_call_id"));
    const bool known = place != places.end() && results[place->second].empty();
    results[known ? place->second : std::min(count, calls.size() - 1)].push_back(std::move(messages[next]));
  }
  return results;
}

/// Gives each call a message of its own, with its result after it.
inline void separate_calls(OrderedJson& messages) {
  OrderedJson separate = OrderedJson::array();
  for (size_t next = 0; next < messages.size();) {
    OrderedJson message = std::move(messages[next++]);
    if (!message.contains("tool_calls")) {
      separate.push_back(std::move(message));
      continue;
    }
    const OrderedJson calls = std::move(message["tool_calls"]);
    std::vector<OrderedJson> results = take_results(calls, messages, next);
    for (size_t call = 0; call < calls.size(); ++call) {
      message["tool_calls"] = OrderedJson::array({calls[call]});
      separate.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      for (OrderedJson& result : results[call]) separate.push_back(std::move(result));
    }
  }
  messages = std::move(separate);
}

/// Gemma 4's first templates have no role for tools. One message holds the calls, their results and the answer.
inline void nest_results(OrderedJson& messages) {
  OrderedJson nested = OrderedJson::array();
  for (size_t next = 0; next < messages.size();) {
    OrderedJson& message = nested.emplace_back(std::move(messages[next++]));
    const OrderedJson calls = member(message, "tool_calls");
    if (calls.empty()) continue;
    const std::vector<OrderedJson> results = take_results(calls, messages, next);
    if (!message["tool_responses"].is_array()) message["tool_responses"] = OrderedJson::array();
    for (size_t call = 0; call < calls.size(); ++call) {
      for (const OrderedJson& result : results[call])
        message["tool_responses"].push_back(
            {{"name", calls[call]["function"]["name"]}, {"response", result["content"]}});
    }
    if (next < messages.size() && messages[next]["role"] == "assistant" && !messages[next].contains("tool_calls"))
      add_paragraph(message["content"], messages[next++]["content"]);
  }
  messages = std::move(nested);
}

/// The model writes a call's name only within its id, and would imitate any other kind of id.
inline void number_calls(OrderedJson& messages) {
  std::map<OrderedJson, std::string> renamed;
  size_t count = 0;
  for (OrderedJson& message : messages) {
    if (const auto id = renamed.find(member(message, "tool_call_id"));
        id != renamed.end() && message["role"] == "tool") {
      message["tool_call_id"] = id->second;
    }
    if (!message.contains("tool_calls")) continue;
    for (OrderedJson& call : message["tool_calls"]) {
      const std::string id = concat("functions.", call["function"]["name"].get<std::string>(), ":", count++);
      renamed[std::exchange(call["id"], id)] = id;
    }
  }
}

inline void spell_arguments(OrderedJson& messages) {
  for (OrderedJson& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (OrderedJson& call : message["tool_calls"]) {
      OrderedJson& arguments = call["function"]["arguments"];
      arguments = arguments.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
    }
  }
}

inline Habits habits_of(std::string_view source) {
  const CallForm* form = call_form_of(source);
  return form == nullptr ? Habits() : form->habits;
}

inline OrderedJson fitted_messages(std::string_view source, OrderedJson messages) {
  const Habits habits = habits_of(source);
  if (habits.no_words_before_call) move_words_into_reasoning(messages);
  if (habits.one_system_message) gather_instructions(messages);
  if (habits.one_call) separate_calls(messages);
  if (mentions(source, "['tool_responses']") && !mentions(source, "tool_call_id")) nest_results(messages);
  if (habits.numbered_ids) number_calls(messages);
  if (mentions(source, "['function']['arguments'] + ")) spell_arguments(messages);  // DeepSeek's.
  return messages;
}

inline OrderedJson fitted_tools(std::string_view source, OrderedJson tools) {
  if (!habits_of(source).described_tools) return tools;
  for (OrderedJson& tool : tools) {
    if (OrderedJson& description = tool["function"]["description"]; description.is_null()) description = "";
  }
  return tools;
}

/// Some templates take a level of effort, and others a switch under one of two names. Each stands in for the others.
inline OrderedJson fitted_variables(std::string_view source, OrderedJson variables) {
  const OrderedJson effort = member(variables, "reasoning_effort");
  OrderedJson thinks = member(variables, "enable_thinking");
  if (thinks.is_null() && effort.is_string()) thinks = effort != "none";
  if (thinks.is_null() && effort.is_null()) return variables;

  const bool other_name = !mentions(source, "enable_thinking") && mentions(source, " thinking is defined");
  if (!thinks.is_null()) variables.emplace(other_name ? "thinking" : "enable_thinking", OrderedJson(thinks));
  if (reasoning_form_of(source).first != Part::header) return variables;

  // Harmony has three levels, and cannot do without reasoning.
  if (effort == "none" || effort == "minimal" || (effort.is_null() && thinks == false)) {
    variables["reasoning_effort"] = "low";
  } else if (effort == "xhigh" || effort == "max") {
    variables["reasoning_effort"] = "high";
  } else if (!effort.is_null() && effort != "low" && effort != "medium" && effort != "high") {
    refuse("reasoning_effort", "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
  }
  return variables;
}

/// Jinja to run before a template that would leave out the assistant's earlier calls. A message could not stand in for
/// it: its special tokens stay text, and its null fields are dropped.
inline std::string prelude_of(std::string_view source) {
  const auto replacing_calls = [](std::string_view set_content) {
    return concat("{% set shown = namespace(all=[]) %}{% for m in messages %}{% if m.tool_calls %}", set_content,
                  "{% set shown.all = shown.all + [{'role': m.role, 'content': content, 'tool_calls': m.tool_calls}] %}"
                  "{% else %}{% set shown.all = shown.all + [m] %}{% endif %}{% endfor %}"
                  "{% set messages = shown.all %}{{ '' }}");
  };
  if (mentions(source, "'assistant' and message['content'] is none"))  // DeepSeek's first.
    return replacing_calls("{% set content = none %}");
  const CallForm* form = call_form_of(source);
  if (form == nullptr || form->rules.data() != rules::lfm2 || mentions(source, "tool_calls")) return "";
  return replacing_calls(
      "{% set content %}{{ m.content }}<|tool_call_start|>[{% for call in m.tool_calls %}{{ call.function.name }}("
      "{% for key, value in call.function.arguments.items() %}{{ key }}={{ value | tojson if value is string else "
      "value }}"
      "{{ ', ' if not loop.last }}{% endfor %}){{ ', ' if not loop.last }}{% endfor %}]<|tool_call_end|>{% endset %}");
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::reply

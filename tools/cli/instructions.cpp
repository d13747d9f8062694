#include "cli/instructions.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cli/rows.hpp"
#include "tensorshard/core/strings.hpp"
#include "tensorshard/text/ordered_json.hpp"

namespace cli {

namespace ts = tensorshard;

namespace {

constexpr std::array conversation_columns{"messages", "conversations", "conversation"};

/// "a.b" may also be the member b of the column a. Null if there is none.
template <class Row>
const Row* cell_of(const Row& row, const std::string& column) {
  if (const auto found = row.find(column); found != row.end()) return &*found;
  const std::size_t dot = column.find('.');
  const auto outer = dot == std::string::npos ? row.end() : row.find(column.substr(0, dot));
  return outer == row.end() ? nullptr : cell_of(*outer, column.substr(dot + 1));
}

template <class Row>
bool is_filled(const Row& row, const std::string& column) {
  const Row* cell = cell_of(row, column);
  return cell != nullptr && !cell->empty() &&
         !(cell->is_string() && cell->template get_ref<const std::string&>().empty());
}

class InstructionReader {
  using Value = nlohmann::ordered_json;

 public:
  InstructionReader(const Value& row, const std::string& place, const RowRules& rules)
      : row_(row), place_(place), rules_(rules) {}

  [[nodiscard]] Instruction read(bool chats) const {
    Instruction result = form(chats);
    if (result.messages.is_null()) {
      for (const char* column : {"system", "tools", "chat_template_kwargs"}) {
        const bool is_in_prompt = row_.contains("instruction") && std::string_view(column) == "system";
        if (!is_in_prompt && is_filled(row_, column) && row_[column] != "[]")
          refuse(excerpt(column), " needs a conversation and a chat template, but this row is a pair of texts");
      }
      return result;
    }
    if (is_filled(row_, "system") &&
        (result.messages.empty() || result.messages[0].value("role", Value()) != "system")) {
      result.messages.insert(result.messages.begin(), message("system", text("system")));
      result.prompt_messages += result.prompt_messages > 0 ? 1 : 0;
    }
    if (is_filled(row_, "tools") && !structure("tools").empty()) result.tools = structure("tools");
    if (is_filled(row_, "chat_template_kwargs")) result.variables = structure("chat_template_kwargs");
    return result;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    ts::detail::fail<ts::FileError>(place_, ": ", parts...);
  }

  [[nodiscard]] Instruction form(bool chats) const {
    if (!rules_.target_column.empty())
      return pair(rules_.column.empty() ? "text" : rules_.column, rules_.target_column);
    if (!rules_.column.empty()) return {.messages = conversation(rules_.column)};
    for (const char* column : conversation_columns) {
      if (is_filled(row_, column)) return {.messages = conversation(column)};
    }
    if (row_.contains("completion") && row_.contains("prompt")) return pair("prompt", "completion");
    return row_.contains("instruction") ? alpaca(chats) : pair("text", "text_target");
  }

  [[nodiscard]] const Value& cell(const std::string& column) const {
    const Value* found = cell_of(row_, column);
    if (found == nullptr) refuse("there is no column ", excerpt(column));
    return *found;
  }

  /// An empty cell is an empty text, and a number counts as it is written.
  [[nodiscard]] std::string text(const std::string& column) const {
    const Value& value = cell(column);
    if (value.is_structured()) refuse(excerpt(column), " should be a string, not a JSON ", value.type_name());
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
  }

  /// Tables, and many sets of data, hold their JSON as text.
  [[nodiscard]] Value structure(const std::string& column) const {
    const Value& value = cell(column);
    if (!value.is_string()) return value;
    return ts::detail::parse_ordered_json(value.get_ref<const std::string&>(),
                                          ts::detail::concat(place_, ": ", excerpt(column)));
  }

  static Value message(const char* role, std::string content) {
    return {{"role", role}, {"content", std::move(content)}};
  }

  [[nodiscard]] Value conversation(const std::string& column) const {
    Value turns = structure(column);
    if (!turns.is_array() || !std::ranges::all_of(turns, &Value::is_object))
      refuse(excerpt(column), " should be a list of messages, each an object");
    for (Value& turn : turns) {
      for (const char* key : {"weight", "train", "training", "loss"}) {
        if (const Value given = turn.value(key, Value());
            !given.is_null() && given != 1 && given != true && turn_is_answer(turn))
          refuse("a message has the \"", key, "\" ", excerpt(given.dump()),
                 ", but all the assistant's turns weigh the same here");
      }
      if (!turn.contains("role") && turn.contains("from")) turn = from_sharegpt(turn);
      if (const std::string role = role_in(turn, "role"); !role.empty()) turn["role"] = role;
    }
    return turns;
  }

  static std::string role_in(const Value& turn, const char* key) {
    const Value given = turn.value(key, Value());
    const std::string role = given.is_string() ? column_key(given.get<std::string>()) : "";
    if (role == "human") return "user";
    if (ts::detail::is_listed(role, "gpt chatgpt bot")) return "assistant";
    return ts::detail::is_listed(role, "observation function_response") ? "tool" : role;
  }
  static bool turn_is_answer(const Value& turn) {
    return role_in(turn, "role") == "assistant" || role_in(turn, "from") == "assistant";
  }

  [[nodiscard]] Value from_sharegpt(const Value& turn) const {
    const std::string role = role_in(turn, "from");
    const Value value = turn.value("value", Value());
    if (role != "function_call" || !value.is_string()) return {{"role", role}, {"content", value}};
    const Value calls = ts::detail::parse_ordered_json(value.get<std::string>(), place_ + ": a function_call");
    Value result = message("assistant", "");
    for (const Value& call : calls.is_array() ? calls : Value::array({calls}))
      result["tool_calls"].push_back({{"type", "function"}, {"function", call}});
    return result;
  }

  [[nodiscard]] Instruction pair(const std::string& first, const std::string& second) const {
    if (!cell(first).is_array() && !cell(second).is_array()) return {.prompt = text(first), .completion = text(second)};
    const auto turns = [&](const std::string& column, const char* role) {
      return cell(column).is_array() ? conversation(column) : Value::array({message(role, text(column))});
    };
    Instruction result{.messages = turns(first, "user")};
    result.prompt_messages = result.messages.size();
    for (const Value& turn : turns(second, "assistant")) result.messages.push_back(turn);
    return result;
  }

  /// Dolly calls the input "context" and the output "response".
  [[nodiscard]] Instruction alpaca(bool chats) const {
    const auto optional_text = [&](const char* column) { return is_filled(row_, column) ? text(column) : ""; };
    const std::string task = text("instruction"), input = optional_text(row_.contains("input") ? "input" : "context");
    const std::string request = task + (task.empty() || input.empty() ? "" : "\n\n") + input;
    const std::string answer = text(row_.contains("output") ? "output" : "response");
    const Value history = is_filled(row_, "history") ? structure("history") : Value::array();
    if (!chats) {
      if (!history.empty()) refuse("\"history\" needs a model with a chat template");
      const std::string system = is_filled(row_, "system") ? text("system") + "\n\n" : "";
      if (rules_.decoder_start) return {.prompt = system + request, .completion = answer};
      return {.prompt = system + "### Instruction:\n" + task + (input.empty() ? "" : "\n\n### Input:\n" + input) +
                        "\n\n### Response:\n",
              .completion = answer};
    }
    Value turns = Value::array();
    for (const Value& earlier : history) {
      if (!earlier.is_array() || earlier.size() != 2 || !std::ranges::all_of(earlier, &Value::is_string))
        refuse("\"history\" should be a list of pairs of strings");
      turns.insert(turns.end(), {message("user", earlier[0]), message("assistant", earlier[1])});
    }
    turns.insert(turns.end(), {message("user", request), message("assistant", answer)});
    return {.messages = std::move(turns)};
  }

  const Value& row_;
  const std::string& place_;
  const RowRules& rules_;
};

}  // namespace

bool is_instruction(const nlohmann::json& row, const RowRules& rules) {
  if (!rules.target_column.empty()) return true;
  if (!rules.column.empty()) {
    const nlohmann::json* cell = cell_of(row, rules.column);
    const bool lists_objects = cell != nullptr && cell->is_array() && !cell->empty() && cell->front().is_object();
    return lists_objects || std::ranges::count(conversation_columns, rules.column) > 0;
  }
  if (is_filled(row, "input_ids")) return false;
  const auto has = [&](const char* column) { return row.contains(column); };
  return std::ranges::any_of(conversation_columns, [&](const char* column) { return is_filled(row, column); }) ||
         (has("prompt") && has("completion") &&
          (is_filled(row, "prompt") || is_filled(row, "completion") || !has("text"))) ||
         (has("instruction") && (has("output") || has("response")) &&
          (is_filled(row, "instruction") || !has("text"))) ||
         (has("text") && is_filled(row, "text_target"));
}

Instruction instruction_of(const nlohmann::ordered_json& row, const std::string& place, const RowRules& rules,
                           bool chats) {
  return InstructionReader(row, place, rules).read(chats);
}

}  // namespace cli

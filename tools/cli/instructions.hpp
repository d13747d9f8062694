// The forms in which instructions and their answers are published: conversations, and pairs of texts.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "cli/columns.hpp"

namespace cli {

/// Either `messages`, or else `prompt` and `completion`.
struct Instruction {
  nlohmann::ordered_json messages{};  ///< In OpenAI's shape.
  std::size_t prompt_messages =
      0;  ///< If not 0, all that follows so many is predicted. Else the assistant's turns are.
  nlohmann::ordered_json tools{};
  nlohmann::ordered_json variables{};
  std::string prompt{};
  std::string completion{};
};

/// Whether the row has the columns of such a form, or `rules` name them.
bool is_instruction(const nlohmann::json& row, const RowRules& rules);

/// For such a row. Alpaca's fields become a conversation if the model `chats`.
Instruction instruction_of(const nlohmann::ordered_json& row, const std::string& place, const RowRules& rules,
                           bool chats);

}  // namespace cli

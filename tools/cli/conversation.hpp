// From --messages and its companions to a conversation and its template.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "tensorshard/text/chat_template.hpp"

namespace cli {

/// A string is empty if it was not given. The first three are files.
struct ConversationArguments {
  std::string messages;
  std::string tools;
  std::string chat_template;
  bool special_tokens_in_messages = false;
  std::string reasoning_effort;
};

/// Keeps the order of keys, which a prompt shows. "-" is standard input.
nlohmann::ordered_json read_ordered_json(const std::string& path);

/// The same for a file that must hold an array of objects. `what` names them, in the plural.
nlohmann::ordered_json read_objects(const std::string& path, std::string_view what);

/// The model's own template, or that of --chat-template.
tensorshard::ChatTemplate open_template(const ConversationArguments& arguments, const std::filesystem::path& folder);

/// Reads --tools.
tensorshard::TemplateOptions template_options(const ConversationArguments& arguments);

}  // namespace cli

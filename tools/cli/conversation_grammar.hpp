// The options of the commands that take a conversation.
#pragma once

#include "cli/conversation.hpp"
#include "cli/grammar.hpp"

namespace cli {

inline void add_template_options(CLI::App& command, ConversationArguments& conversation) {
  option(command, "--chat-template", "FILE", "A Jinja template in place of the model's own",
         [&](const std::string& path) { conversation.chat_template = path; });
  command.add_flag("--special-tokens-in-messages", conversation.special_tokens_in_messages,
                   "Recognise the special tokens that messages spell");
}

/// Returns --messages.
inline CLI::Option* add_conversation_options(CLI::App& command, ConversationArguments& conversation) {
  const Heading heading(command, "Conversation");
  CLI::Option* messages = option(command, "--messages", "FILE", "A JSON array of messages; - for standard input",
                                 [&](const std::string& path) { conversation.messages = path; });
  option(command, "--tools", "FILE", "A JSON array of the tools that the model may call",
         [&](const std::string& path) { conversation.tools = path; });
  add_template_options(command, conversation);
  return messages;
}

}  // namespace cli

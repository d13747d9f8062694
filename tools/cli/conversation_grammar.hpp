// The options of the commands that take a conversation.
#pragma once

#include "cli/conversation.hpp"
#include "cli/grammar.hpp"

namespace cli {

/// An empty name would pass for an option that was not given.
inline void file_option(CLI::App& command, const std::string& name, const std::string& help, std::string& path) {
  option(command, name, "FILE", help, [name, &path](const std::string& text) {
    if (text.empty()) throw CLI::ValidationError(name, "the file's name is empty");
    path = text;
  });
}

inline void add_template_options(CLI::App& command, ConversationArguments& conversation) {
  file_option(command, "--chat-template", "A Jinja template in place of the model's own", conversation.chat_template);
  command.add_flag("--special-tokens-in-messages", conversation.special_tokens_in_messages,
                   "Recognise the special tokens that messages spell");
}

/// `prompts` is the group of the ways to give them.
inline void add_conversation_options(CLI::App& command, CLI::App& prompts, ConversationArguments& conversation) {
  file_option(prompts, "--messages", "A conversation, as a JSON array; - for standard input", conversation.messages);
  const Heading heading(command, "Conversation");
  file_option(command, "--tools", "A JSON array of the tools that the model may call", conversation.tools);
  add_template_options(command, conversation);
}

}  // namespace cli

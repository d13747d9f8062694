// What `serve` takes from the command line.
#pragma once

#include <optional>
#include <string>

#include "cli/commands.hpp"
#include "cli/conversation.hpp"
#include "tensorshard/generate/scheduler.hpp"

namespace cli {

struct ServeArguments {
  std::string host = "127.0.0.1";
  size_t port = 8000;
  std::optional<std::string> api_key;
  std::string name;  ///< Empty for --model as it was given.

  ConversationArguments conversation;
  ts::SchedulerOptions scheduler;
  size_t body_bytes = size_t{16} << 20U;
  size_t connections = 512;
  size_t idle_seconds = 60;
};

void serve(const ModelArguments& given, ServeArguments arguments);

}  // namespace cli

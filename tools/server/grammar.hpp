// The options of `serve`.
#pragma once

#include "cli/conversation_grammar.hpp"
#include "server/arguments.hpp"

namespace cli {

inline void add_serve_options(CLI::App& app, ServeArguments& arguments) {
  option(app, "--host", "ADDRESS", "Where to listen; 0.0.0.0 for every network [127.0.0.1]",
         [&](const std::string& text) { arguments.host = text; });
  count(app, "--port", "0 takes any that is free", arguments.port, 0, 65535);
  option(app, "--api-key", "KEY", "What clients must send [$TENSORSHARD_API_KEY, or none]",
         [&](const std::string& text) { arguments.api_key = text; });
  option(app, "--served-name", "NAME", "The model's id for clients [--model]",
         [&](const std::string& text) { arguments.name = text; });
  add_template_options(app, arguments.conversation);

  ts::SchedulerOptions& scheduler = arguments.scheduler;
  Heading heading(app, "Scheduling");
  count(app, "--max-running", "Completions in one step [as many as gain from it]", scheduler.max_running, 1);
  count(app, "--max-waiting", "Completions in the queue; more get 429", scheduler.max_waiting, 1);
  count(app, "--step-tokens", "Long prompts are cut into steps of this many tokens", scheduler.step_tokens, 1);
  count(app, "--prefix-tokens", "Tokens kept in the cache for later prompts; 0 for none", scheduler.prefix_tokens, 0);

  heading.next("Limits");
  option(app, "--max-body", "SIZE", "Of a request [16M]",
         [&](const std::string& text) { arguments.body_bytes = parse_size("--max-body", text); });
  count(app, "--max-connections", "More get 503", arguments.connections, 1);
  count(app, "--idle-seconds", "How long a client may take to send or to read", arguments.idle_seconds, 1);
}

}  // namespace cli

// One request's way through the scheduler, from its prompts to its answer.
#pragma once

#include "server/routes.hpp"

namespace server {

struct Work {
  std::vector<Ids> prompts{};  ///< They have been checked.
  ts::GenerateOptions options{};
  std::vector<std::string> echoes{};  ///< For each prompt or for none: the text that its choices begin with.
  std::optional<ts::Turn> turn{};     ///< For a chat, whose text is sorted into reasoning, content and calls.
};

/// The answer is streamed if the call asks for that. Choices are numbered prompt by prompt.
void start_job(const Call& call, Work work, std::unique_ptr<Writer> writer);

}  // namespace server

// The routes that take a body, which is JSON or a form. Each throws if it refuses the request, and else sees to its
// answer.
#pragma once

#include <initializer_list>
#include <memory>
#include <utility>

#include "server/answer.hpp"
#include "server/service.hpp"

namespace server {

struct Call {
  Service& service;
  std::string_view path;  ///< Of the route, so it lasts.
  Json body;
  std::shared_ptr<http::Responder> responder;
  Clock::time_point arrival;
  std::string adapter{};  ///< The one that the request names as its model, if any.
};

void chat_completions(Call& call);
void completions(Call& call);
void responses(Call& call);
void messages(Call& call);
void count_message_tokens(Call& call);
void embeddings(Call& call);
void rerank(Call& call);
void classify(Call& call);
void transcriptions(Call& call);
void translations(Call& call);
void tokenize(Call& call);
void detokenize(Call& call);

// The other chat APIs rewrite their body as a request for a chat completion, and go on with these.

/// The fields of that request which have another name in the client's, for errors to use.
using Aliases = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// A tool with the name and the description of `tool`.
Json function_tool(const Fields& tool, const Json& parameters);

ts::Turn prepare_turn(const Call& call, Aliases aliases = {});
void answer_turn(const Call& call, std::unique_ptr<Writer> writer, Aliases aliases = {});

}  // namespace server

// POST /tokenize and /detokenize, in vLLM's shapes.
#include "server/routes.hpp"

namespace server {

void tokenize(Call& call) {
  const Service& service = call.service;
  const Fields request(call.body);
  const Ids ids = request.find("messages") != nullptr
                      ? prepare_turn(call).prompt()
                      : service.tokenizer("prompt").encode(required_text(request, "prompt"),
                                                           request.flag("add_special_tokens").value_or(true));
  Json names;
  if (request.flag("return_token_strs").value_or(false)) {
    names = Json::array();
    for (const ts::TokenId id : ids) names.push_back(token_name(service.bytes_of(id)));
  }
  call.responder->respond({.body = dump({{"count", ids.size()},
                                         {"max_model_len", service.context},
                                         {"tokens", ids},
                                         {"token_strs", std::move(names)}})});
}

void detokenize(Call& call) {
  const Fields request(call.body);
  const std::optional<Ids> ids = request.ids("tokens");
  if (!ids) request.refuse("tokens", "is required");
  call.service.check_ids(*ids, "tokens");
  call.responder->respond({.body = dump({{"prompt", call.service.tokenizer("tokens").decode(*ids, false)}})});
}

}  // namespace server

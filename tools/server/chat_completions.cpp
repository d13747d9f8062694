// POST /v1/chat/completions.
#include "server/job.hpp"
#include "server/openai.hpp"
#include "server/routes.hpp"
#include "tensorshard/text/media.hpp"

namespace server {
namespace {

class ChatWriter final : public ChoicesWriter {
 public:
  explicit ChatWriter(const Fields& request)
      : ChoicesWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, request),
        scored_(request.flag("logprobs").value_or(false)) {}

 private:
  [[nodiscard]] Json step_members(const Choice& choice, const Step& step) const override {
    Json delta = step.first ? Json{{"role", "assistant"}, {"content", ""}} : Json::object();
    for (const auto& [index, opens, text] : step.growths) {
      const Block& block = choice.blocks[index];
      if (block.kind != Block::Kind::call) {
        append(delta, block.kind, text);
      } else if (Json& calls = delta["tool_calls"]; !opens && !calls.empty()) {
        calls.back()["function"]["arguments"].get_ref<std::string&>() += text;
      } else {
        calls.push_back(opens ? call(block, text) : Json{{"function", {{"arguments", text}}}});
        calls.back()["index"] = block.call;
      }
    }
    if (delta.empty() && step.scores.empty() && !step.ending) return nullptr;
    return {{"delta", std::move(delta)}, {"logprobs", step.scores.empty() ? Json() : logprobs(step.scores)}};
  }

  [[nodiscard]] Json whole_members(const Choice& choice) const override {
    Json message{{"role", "assistant"}, {"content", nullptr}};
    for (const Block& block : choice.blocks) {
      block.kind == Block::Kind::call ? message["tool_calls"].push_back(call(block, block.text))
                                      : append(message, block.kind, block.text);
    }
    if (!message.contains("tool_calls")) append(message, Block::Kind::content, "");
    return {{"message", std::move(message)}, {"logprobs", scored_ ? logprobs(choice.scores) : Json()}};
  }

  static void append(Json& message, Block::Kind kind, const std::string& text) {
    Json& member = message[kind == Block::Kind::content ? "content" : "reasoning_content"];
    member = member.is_null() ? text : member.get<std::string>() + text;
  }

  static Json call(const Block& block, const std::string& arguments) {
    return {{"id", block.id}, {"type", "function"}, {"function", {{"name", block.name}, {"arguments", arguments}}}};
  }

  static Json logprobs(const std::vector<Score>& scores) {
    const auto entry = [](const Candidate& candidate) {
      Json bytes = Json::array();
      for (const char byte : candidate.bytes) bytes.push_back(size_t{static_cast<unsigned char>(byte)});
      return Json{{"token", token_name(candidate.bytes)}, {"logprob", candidate.logprob}, {"bytes", std::move(bytes)}};
    };
    Json content = Json::array();
    for (const Score& score : scores) {
      content.push_back(entry(score.token));
      Json& top = content.back()["top_logprobs"] = Json::array();
      for (const Candidate& candidate : score.top) top.push_back(entry(candidate));
    }
    return {{"content", std::move(content)}};
  }

  bool scored_;
};

[[noreturn]] void rethrow_with(Aliases aliases) {
  Failure failure = current_failure();
  for (const auto& [ours, theirs] : aliases) {
    if (!failure.field.starts_with(ours)) continue;
    if (failure.message.starts_with(ours)) failure.message.replace(0, ours.size(), theirs);
    failure.field.replace(0, ours.size(), theirs);
    break;
  }
  throw Failure(failure);
}

}  // namespace

Json function_tool(const Fields& tool, const Json& parameters) {
  Json function{{"name", required_text(tool, "name")}, {"description", tool.text("description").value_or("")}};
  function["parameters"] = parameters;
  return {{"type", "function"}, {"function", std::move(function)}};
}

ts::Turn prepare_turn(const Call& call, Aliases aliases) try {
  const Fields request(call.body);
  const ts::Chat& chat = call.service.chat();
  if (request.find("functions") != nullptr) request.refuse("functions", "is not supported: give tools");
  for (const auto& [name, usual] : {std::pair{"add_generation_prompt", true}, {"continue_final_message", false}}) {
    if (request.flag(name) == !usual) request.refuse(name, "cannot be changed: the assistant always starts a message");
  }
  request.refuse_media();
  for (const std::string& kind : request.texts("modalities").value_or(std::vector<std::string>())) {
    if (kind != "text") request.refuse("modalities", concat("has \"", kind, "\", but ", ts::detail::only_text));
  }
  ts::ChatOptions options{.special_tokens_in_messages = call.service.special_tokens_in_messages};
  cli::read_chat_options(request, call.service.model, options);
  options.sampling.on_warning = std::bind_front(&Service::warn_once, &call.service);
  const std::optional<size_t> top = request.count("top_logprobs", 0, cli::most_logprobs);
  if (request.flag("logprobs").value_or(false)) {
    options.sampling.logprobs = top.value_or(0);
  } else if (top > 0) {
    request.refuse("top_logprobs", "needs logprobs to be true");
  }
  return chat.prepare(request.require("messages"), options);
} catch (const std::exception&) {
  rethrow_with(aliases);
}

void answer_turn(const Call& call, std::unique_ptr<Writer> writer, Aliases aliases) {
  const ts::Turn turn = prepare_turn(call, aliases);
  try {
    call.service.check_prompt(turn.prompt(), true, "messages");
    start_job(call, {.prompts = {turn.prompt()}, .options = turn.options(call.service.model), .turn = turn},
              std::move(writer));
  } catch (const std::exception&) {
    rethrow_with(aliases);
  }
}

void chat_completions(Call& call) { answer_turn(call, std::make_unique<ChatWriter>(Fields(call.body))); }

}  // namespace server

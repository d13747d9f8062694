// OpenAI's POST /v1/responses, without the stored state.
#include "server/routes.hpp"
#include "tensorshard/text/media.hpp"

namespace server {
namespace {

class ResponseWriter final : public BlockWriter {
 public:
  /// A response repeats the settings of its request.
  explicit ResponseWriter(const Fields& request) {
    for (const char* name : {"instructions", "max_output_tokens", "temperature", "top_p", "metadata", "text",
                             "reasoning", "tools", "tool_choice", "parallel_tool_calls"}) {
      if (const Json* value = request.find(name)) settings_[name] = *value;
    }
  }

  std::string last_events(const Answer& answer) override {
    return numbered(cut_short(answer) ? "response.incomplete" : "response.completed", {{"response", whole(answer)}});
  }

  /// The documented members are at the top, but the client raises an exception only for those under "error".
  std::string failure_event(const Failure& failure) override {
    Json members = openai_error(failure);
    for (const char* name : {"code", "message", "param"}) members[name] = Json(members["error"][name]);
    return numbered("error", std::move(members));
  }

  [[nodiscard]] Json whole(const Answer& answer) const override {
    Json response = empty_response(answer);
    response["status"] = cut_short(answer) ? "incomplete" : "completed";
    if (cut_short(answer)) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    for (size_t block = 0; block < answer.choices[0].blocks.size(); ++block)
      response["output"].push_back(item(answer, block, true));
    const auto [prompt, cached, completion] = answer.usage;
    response["usage"] = {{"input_tokens", prompt},
                         {"input_tokens_details", {{"cached_tokens", cached}}},
                         {"output_tokens", completion},
                         {"output_tokens_details", {{"reasoning_tokens", answer.choices[0].reasoning_tokens}}},
                         {"total_tokens", prompt + completion}};
    return response;
  }

 private:
  std::string begin(const Answer& answer) override {
    const Json members{{"response", empty_response(answer)}};
    const std::string created = numbered("response.created", members);
    return created + numbered("response.in_progress", members);
  }

  std::string open(const Answer& answer, size_t index) override {
    const Block& block = answer.choices[0].blocks[index];
    std::string events =
        numbered("response.output_item.added", {{"output_index", index}, {"item", item(answer, index, false)}});
    if (block.kind != Block::Kind::call) events += within(answer, index, "content_part.added", "part", part(block, ""));
    return events;
  }

  std::string grow(const Answer& answer, size_t index, const std::string& text) override {
    return within(answer, index, concat(text_type(answer.choices[0].blocks[index]), ".delta"), "delta", text);
  }

  std::string close(const Answer& answer, size_t index) override {
    const Block& block = answer.choices[0].blocks[index];
    const bool call = block.kind == Block::Kind::call;
    std::string events =
        within(answer, index, concat(text_type(block), ".done"), call ? "arguments" : "text", block.text);
    if (!call) events += within(answer, index, "content_part.done", "part", part(block, block.text));
    return events +
           numbered("response.output_item.done", {{"output_index", index}, {"item", item(answer, index, true)}});
  }

  std::string numbered(std::string_view type, Json members) {
    members["sequence_number"] = events_++;
    return named_event(type, members);
  }

  /// An event about the inside of an item.
  std::string within(const Answer& answer, size_t index, const std::string& type, const char* name, const Json& value) {
    const Block& block = answer.choices[0].blocks[index];
    Json members{{"item_id", item_id(answer, index)}, {"output_index", index}, {name, value}};
    if (block.kind != Block::Kind::call) members["content_index"] = 0;
    if (type.starts_with("output_text")) members["logprobs"] = Json::array();
    if (type == "function_call_arguments.done") members["name"] = block.name;
    return numbered("response." + type, std::move(members));
  }

  [[nodiscard]] Json empty_response(const Answer& answer) const {
    Json response{{"id", "resp_" + answer.id}, {"object", "response"},          {"created_at", answer.created},
                  {"model", answer.model},     {"status", "in_progress"},       {"output", Json::array()},
                  {"error", nullptr},          {"incomplete_details", nullptr}, {"usage", nullptr}};
    response.update(settings_);
    return response;
  }

  static bool cut_short(const Answer& answer) { return answer.choices[0].ending == Ending::length; }
  static std::string item_id(const Answer& answer, size_t index) { return concat("item_", answer.id, "_", index); }

  static const char* text_type(const Block& block) {
    if (block.kind == Block::Kind::call) return "function_call_arguments";
    return block.kind == Block::Kind::content ? "output_text" : "reasoning_text";
  }

  static Json part(const Block& block, const std::string& text) {
    Json part{{"type", text_type(block)}, {"text", text}};
    if (block.kind == Block::Kind::content) part["annotations"] = Json::array();
    return part;
  }

  static Json item(const Answer& answer, size_t index, bool done) {
    const Block& block = answer.choices[0].blocks[index];
    const bool cut = cut_short(answer) && index + 1 == answer.choices[0].blocks.size();
    Json item{{"id", item_id(answer, index)}, {"status", !done ? "in_progress" : cut ? "incomplete" : "completed"}};
    if (block.kind == Block::Kind::call) {
      item.update({{"type", "function_call"},
                   {"call_id", block.id},
                   {"name", block.name},
                   {"arguments", done ? block.text : ""}});
      return item;
    }
    item.update(block.kind == Block::Kind::content ? Json{{"type", "message"}, {"role", "assistant"}}
                                                   : Json{{"type", "reasoning"}, {"summary", Json::array()}});
    item["content"] = Json::array();
    if (done) item["content"].push_back(part(block, block.text));
    return item;
  }

  Json settings_{{"store", false}, {"tools", Json::array()}, {"tool_choice", "auto"}, {"parallel_tool_calls", true}};
  size_t events_ = 0;
};

/// A member that is a string, or an array of parts that have text.
std::string text_of_parts(const Fields& holder, std::string_view name, std::string_view path) {
  const Json* value = holder.find(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  std::string joined;
  for (const Fields& part : objects_in(holder, name, path)) {
    if (const std::string type = required_text(part, "type"); !type.ends_with("text"))
      part.refuse("type", concat("is \"", type, "\", but ", ts::detail::only_text));
    joined += (joined.empty() ? "" : "\n") + required_text(part, "text");
  }
  return joined;
}

/// The reasoning, text and calls of one turn are items of their own here, but one message to a template. Instructions
/// that follow each other are joined too, as many templates allow only one system message.
void add_item(const Fields& item, const std::string& path, std::vector<ts::Message>& messages) {
  const auto latest = [&](const std::string& role) -> ts::Message& {
    if (messages.empty() || messages.back().role != role || role == "user") messages.push_back({role});
    return messages.back();
  };
  const std::string type = item.text("type").value_or("message");
  if (type == "message") {
    const std::string role = required_text(item, "role");
    if (role != "user" && role != "assistant" && role != "system" && role != "developer")
      item.refuse("role", R"(must be "user", "assistant", "system" or "developer")");
    if (item.find("content") == nullptr) item.refuse("content", "is required");
    std::string& content = latest(role == "developer" ? "system" : role).content;
    content += (content.empty() ? "" : "\n\n") + text_of_parts(item, "content", path);
  } else if (type == "reasoning") {
    latest("assistant").reasoning += text_of_parts(item, "content", path);
  } else if (type == "function_call") {
    latest("assistant")
        .tool_calls.push_back(
            {required_text(item, "call_id"), required_text(item, "name"), required_text(item, "arguments")});
  } else if (type == "function_call_output") {
    messages.push_back({"tool", text_of_parts(item, "output", path), required_text(item, "call_id")});
  } else if (ts::detail::names_media(type)) {
    item.refuse("type", concat("is \"", type, "\", but ", ts::detail::only_text));
  } else {
    item.refuse("type", R"(must be "message", "reasoning", "function_call" or "function_call_output")");
  }
}

std::vector<ts::Message> read_input(const Fields& request) {
  std::vector<ts::Message> messages;
  if (auto instructions = request.text("instructions")) messages.push_back({"system", std::move(*instructions)});
  if (request.require("input").is_string()) {
    messages.push_back({"user", required_text(request, "input")});
    return messages;
  }
  const std::vector<Fields> items = objects_in(request, "input");
  if (items.empty()) request.refuse("input", "must have an item");
  for (size_t index = 0; index < items.size(); ++index) add_item(items[index], concat("input[", index, "]"), messages);
  return messages;
}

void rewrite_responses_request(Service& service, Json& body) {
  const Fields request(body);
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (request.find(name) != nullptr)
      request.refuse(name, "is not supported, as nothing is stored: send all the input");
  }
  if (request.flag("background") == true) request.refuse("background", "is not supported, as nothing is stored");
  if (request.count("top_logprobs") > 0) request.refuse("top_logprobs", "is supported only by chat completions");

  Json chat{{"messages", read_input(request)}, {"n", 1}, {"logprobs", nullptr}, {"tools", nullptr}};
  if (const auto most = request.count("max_output_tokens")) chat["max_completion_tokens"] = *most;
  for (const Fields& tool : objects_in(request, "tools")) {
    if (required_text(tool, "type") != "function") {
      service.warn_once("tools other than functions are ignored");
      continue;
    }
    const Json* parameters = tool.find("parameters");
    chat["tools"].push_back(function_tool(tool, parameters != nullptr ? *parameters : Json{{"type", "object"}}));
  }
  if (const auto reasoning = request.object("reasoning")) {
    if (const auto effort = reasoning->text("effort")) chat["reasoning_effort"] = *effort;
  }
  if (const auto text = request.object("text"); text && text->object("format")) {
    const Json& format = text->require("format");
    chat["response_format"] = {{"type", required_text(Fields(format, "text.format"), "type")}, {"json_schema", format}};
  }
  body.update(chat);
}

}  // namespace

void responses(Call& call) {
  auto writer = std::make_unique<ResponseWriter>(Fields(call.body));
  rewrite_responses_request(call.service, call.body);
  answer_turn(call, std::move(writer),
              {{"messages", "input"},
               {"reasoning_effort", "reasoning.effort"},
               {"response_format.json_schema", "text.format"},
               {"response_format", "text.format"}});
}

}  // namespace server

// What OpenAI's chat completions and text completions have in common.
#pragma once

#include "server/answer.hpp"

namespace server {

/// Wraps choices in chunks, or in one body.
class ChoicesWriter : public Writer {
 public:
  struct Names {
    const char *id_prefix, *whole, *chunk;
  };

  ChoicesWriter(Names names, const Fields& request) : names_(names) {
    if (const auto options = request.object("stream_options")) {
      usage_at_end_ = options->flag("include_usage").value_or(false);
      usage_throughout_ = options->flag("continuous_usage_stats").value_or(false);
    }
  }

  std::string events(const Answer& answer, const Step& step) final {
    Json said = step_members(answer.choices[step.choice], step);
    if (said.is_null()) return "";
    Json choices = Json::array();
    choices.push_back(choice(step.choice, std::move(said), step.ending));
    return event(body(answer, names_.chunk, std::move(choices), usage_throughout_));
  }

  std::string last_events(const Answer& answer) final {
    return (usage_at_end_ ? event(body(answer, names_.chunk, Json::array(), true)) : "") + "data: [DONE]\n\n";
  }

  std::string failure_event(const Failure& failure) final { return event(openai_error(failure)) + "data: [DONE]\n\n"; }

  [[nodiscard]] Json whole(const Answer& answer) const final {
    Json choices = Json::array();
    for (const Choice& each : answer.choices)
      choices.push_back(choice(choices.size(), whole_members(each), each.ending));
    return body(answer, names_.whole, std::move(choices), true);
  }

 private:
  /// Null if the step needs no chunk.
  [[nodiscard]] virtual Json step_members(const Choice& choice, const Step& step) const = 0;
  [[nodiscard]] virtual Json whole_members(const Choice& choice) const = 0;

  static Json choice(size_t index, Json members, std::optional<Ending> ending) {
    members["index"] = index;
    Json& reason = members["finish_reason"];
    if (ending) reason = ending == Ending::length ? "length" : ending == Ending::tool_calls ? "tool_calls" : "stop";
    return members;
  }

  [[nodiscard]] Json body(const Answer& answer, const char* kind, Json choices, bool with_usage) const {
    Json body{
        {"id", names_.id_prefix + answer.id}, {"object", kind}, {"created", answer.created}, {"model", answer.model}};
    if (const auto [prompt, cached, completion] = answer.usage; with_usage) {
      body["usage"] = {{"prompt_tokens", prompt},
                       {"completion_tokens", completion},
                       {"total_tokens", prompt + completion},
                       {"prompt_tokens_details", {{"cached_tokens", cached}}}};
    }
    body["choices"] = std::move(choices);
    return body;
  }

  Names names_;
  bool usage_at_end_ = false, usage_throughout_ = false;
};

}  // namespace server

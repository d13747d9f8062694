// POST /v1/completions.
#include "server/job.hpp"
#include "server/openai.hpp"
#include "server/routes.hpp"

namespace server {
namespace {

class TextWriter final : public ChoicesWriter {
 public:
  explicit TextWriter(const Fields& request)
      : ChoicesWriter({"cmpl-", "text_completion", "text_completion"}, request),
        scored_(request.find("logprobs") != nullptr) {}

 private:
  /// Even a token without text has its chunk, by which benchmarks time it.
  [[nodiscard]] Json step_members(const Choice& /*choice*/, const Step& step) const override {
    std::string text;
    for (const Step::Growth& growth : step.growths) text += growth.text;
    return members(text, step.scores);
  }

  [[nodiscard]] Json whole_members(const Choice& choice) const override {
    return members(choice.blocks.empty() ? "" : choice.blocks[0].text, choice.scores);
  }

  [[nodiscard]] Json members(const std::string& text, const std::vector<Score>& scores) const {
    if (!scored_) return {{"text", text}, {"logprobs", nullptr}};
    Json tokens = Json::array(), logprobs = Json::array(), tops = Json::array(), offsets = Json::array();
    for (const Score& score : scores) {
      Json top;
      for (const Candidate& candidate : score.top) top.emplace(token_name(candidate.bytes), candidate.logprob);
      if (score.known) top.emplace(token_name(score.token.bytes), score.token.logprob);
      tokens.push_back(token_name(score.token.bytes));
      logprobs.push_back(score.known ? Json(score.token.logprob) : Json());
      tops.push_back(std::move(top));
      offsets.push_back(score.offset);
    }
    return {{"text", text},
            {"logprobs",
             {{"tokens", std::move(tokens)},
              {"token_logprobs", std::move(logprobs)},
              {"top_logprobs", std::move(tops)},
              {"text_offset", std::move(offsets)}}}};
  }

  bool scored_;
};

void read_prompts(const Service& service, const Fields& request, Work& work) {
  const bool echo = request.flag("echo").value_or(false);
  const auto add = [&](const Json& prompt) {
    std::optional<Ids> ids = cli::as_ids(prompt);
    if (prompt.is_string()) {
      ids = service.tokenizer("prompt").encode(prompt.get_ref<const std::string&>(),
                                               request.flag("add_special_tokens").value_or(true));
    }
    if (!ids) request.refuse("prompt", "must be a string, an array of token ids, or an array of either");
    service.check_prompt(*ids, work.options.max_new_tokens > 0, "prompt");
    if (echo) work.echoes.push_back(prompt.is_string() ? prompt.get<std::string>() : service.text_of(*ids));
    work.prompts.push_back(std::move(*ids));
  };
  const Json& given = request.require("prompt");
  if (!given.is_array() || given.empty() || given[0].is_number()) return add(given);
  if (given.size() * work.options.n > service.most_choices)
    request.refuse("prompt",
                   concat("asks for more than the ", service.most_choices, " completions that the queue holds"));
  for (const Json& prompt : given) add(prompt);
}

}  // namespace

void completions(Call& call) {
  constexpr size_t usual_max_tokens = 16;  // OpenAI's.
  const Fields request(call.body);
  request.refuse_media();
  Work work;
  ts::GenerateOptions& options = work.options;
  cli::read_sampling(request, call.service.model, options);
  options.max_new_tokens = cli::read_max_tokens(request).value_or(usual_max_tokens);
  options.logprobs = request.count("logprobs", 0, cli::most_logprobs);
  if (request.flag("echo").value_or(false)) options.prompt_logprobs = options.logprobs;
  if (!options.stop.empty()) static_cast<void>(call.service.tokenizer("stop"));
  if (!request.text("suffix").value_or("").empty()) request.refuse("suffix", "is not supported");
  if (request.count("best_of").value_or(options.n) > options.n) request.refuse("best_of", "cannot be more than n");
  options.constraint = call.service.constraint(request);
  read_prompts(call.service, request, work);
  start_job(call, std::move(work), std::make_unique<TextWriter>(request));
}

}  // namespace server

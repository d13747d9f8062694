#include "server/job.hpp"

#include <random>

namespace server {
namespace {

std::string random_id() {
  std::random_device device;
  std::string id;
  while (id.size() < 24) {
    for (unsigned bits = device(), digit = 0; digit < 8; ++digit, bits >>= 4U) id += "0123456789abcdef"[bits & 15U];
  }
  return id;
}

size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80; });
}

/// The text may lack the first token, which starts every prompt, and the space that SentencePiece puts before a text.
void set_offsets(std::vector<Score>& scores, std::string_view text) {
  size_t offset = 0;
  for (Score& score : scores) {
    score.offset = offset;
    std::string_view spelling = score.token.bytes;
    if (spelling.starts_with(' ') && !text.starts_with(' ')) spelling.remove_prefix(1);
    if (!score.known && !text.starts_with(spelling)) continue;
    spelling = text.substr(0, spelling.size());
    offset += characters_in(spelling);
    text.remove_prefix(spelling.size());
  }
}

Step::Growth add_delta(std::vector<Block>& blocks, const ts::ReplyDelta& delta) {
  using Kind = Block::Kind;
  const Kind kind = delta.call ? Kind::call : delta.reasoning.empty() ? Kind::content : Kind::reasoning;
  const std::string& text = delta.call ? delta.arguments : kind == Kind::content ? delta.content : delta.reasoning;
  const bool opens = blocks.empty() || blocks.back().kind != kind || blocks.back().call != delta.call.value_or(0);
  if (opens) blocks.push_back({kind, "", delta.call.value_or(0), delta.id, delta.name});
  blocks.back().text += text;
  return {blocks.size() - 1, opens, text};
}

/// Once a request runs, only its constraint can still turn out to be at fault.
Failure failure_of(const ts::Completion& completion) {
  try {
    if (completion.exception) std::rethrow_exception(completion.exception);
    return own_fault(completion.error);
  } catch (const ts::InvalidArgument& error) {
    return {400, error.what(), "response_format"};
  } catch (const std::exception&) {
    return current_failure();
  }
}

/// They are all in memory at once, as JSON too.
void check_logprobs(const Service& service, const Work& work) {
  constexpr size_t most = size_t{1} << 22U;
  const ts::GenerateOptions& options = work.options;
  if (!options.logprobs) return;
  size_t tokens = 0;
  for (const Ids& prompt : work.prompts)
    tokens +=
        std::min(options.max_new_tokens, service.room_after(prompt)) + (options.prompt_logprobs ? prompt.size() : 0);
  if (const size_t count = tokens * options.n * (*options.logprobs + 1); count > most) {
    throw FieldError("logprobs", concat("the answer could have ", count, " logprobs, and the limit is ", most,
                                        ": ask for fewer tokens, choices or alternatives"));
  }
}

/// The scheduler's callbacks keep it alive.
class Job {
 public:
  Job(const Call& call, Work given, std::unique_ptr<Writer> writer)
      : work(std::move(given)),
        service_(call.service),
        path_(call.path),
        responder_(call.responder),
        writer_(std::move(writer)),
        streams_(Fields(call.body).flag("stream").value_or(false)),
        arrival_(call.arrival),
        progress_(work.prompts.size() * work.options.n),
        unfinished_(progress_.size()),
        answer_{random_id(),
                call.adapter.empty() ? service_.name : call.adapter,
                std::time(nullptr),
                std::vector<Choice>(progress_.size()),
                {}} {
    for (const Ids& prompt : work.prompts) answer_.usage.prompt += prompt.size();
    for (size_t choice = 0; work.turn && choice < progress_.size(); ++choice)
      progress_[choice].parser = work.turn->parser(choice);
  }

  /// So that comments keep the connection alive during the wait for the first token.
  void accepted() {
    const std::scoped_lock lock(mutex_);
    if (streams_ && !ended_) send("");
  }

  void add(const ts::Token& token, size_t prompt) {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    const size_t index = prompt * work.options.n + token.choice;
    Progress& progress = progress_[index];
    const Clock::time_point now = Clock::now();
    progress.last_token ? service_.metrics.between_tokens.add(now - *progress.last_token)
                        : service_.metrics.first_token.add(now - arrival_);
    if (!progress.begun) echo(index, token.prompt_logprobs);
    progress.last_token = now;
    ++answer_.usage.completion;

    std::vector<Score> scores;
    if (token.logprobs != nullptr) scores.push_back(score(*token.logprobs));
    take(index, token.text, std::move(scores));
  }

  void finish(const ts::Completion& completion, size_t prompt) {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    if (completion.finish_reason == ts::FinishReason::cancelled) return give_up(shutting_down());  // Or nobody listens.
    if (completion.finish_reason == ts::FinishReason::error) return give_up(failure_of(completion));
    const size_t index = prompt * work.options.n + completion.choice;
    if (!progress_[index].begun) echo(index, completion.prompt_logprobs);
    if (completion.choice == 0) answer_.usage.cached += completion.cached_tokens;
    end_choice(index, completion);
    if (--unfinished_ > 0) return;

    service_.metrics.whole_request.add(Clock::now() - arrival_);
    if (streams_) {
      send(writer_->last_events(answer_));
      responder_->end_stream();
    } else {
      responder_->respond({.body = dump(writer_->whole(answer_))});
    }
    ended_ = true;
  }

  void fail(const Failure& failure) {
    const std::scoped_lock lock(mutex_);
    if (!ended_) give_up(failure);
  }

  const Work work;

 private:
  struct Progress {
    std::optional<ts::ReplyParser> parser;
    std::optional<Clock::time_point> last_token;
    size_t characters = 0;
    bool begun = false;
  };

  [[nodiscard]] Score score(const ts::TokenLogprobs& logprobs) const {
    const auto candidate = [&](ts::TokenId token, float logprob) {
      return Candidate{service_.bytes_of(token), std::max(logprob, -9999.0F)};  // OpenAI's stand-in for -infinity.
    };
    Score score{candidate(logprobs.id, logprobs.logprob)};
    for (const auto& [rival, logprob] : logprobs.top) score.top.push_back(candidate(rival, logprob));
    return score;
  }

  void echo(size_t index, std::span<const ts::TokenLogprobs> logprobs) {
    if (work.echoes.empty()) return;
    const size_t prompt = index / work.options.n;
    std::vector<Score> scores;
    if (work.options.prompt_logprobs)
      scores.push_back({.token = {service_.bytes_of(work.prompts[prompt][0])}, .known = false});
    for (const ts::TokenLogprobs& each : logprobs) scores.push_back(score(each));
    set_offsets(scores, work.echoes[prompt]);
    take(index, work.echoes[prompt], std::move(scores));
  }

  /// The scores' offsets count from the start of `text`.
  void take(size_t index, std::string_view text, std::vector<Score> scores) {
    Progress& progress = progress_[index];
    for (Score& score : scores) score.offset += progress.characters;
    progress.characters += characters_in(text);
    Step step{.choice = index, .scores = std::move(scores)};
    grow(step, progress.parser ? progress.parser->push(text) : std::vector{ts::ReplyDelta{std::string(text)}});
    Choice& choice = answer_.choices[index];
    if (!choice.blocks.empty() && choice.blocks.back().kind == Block::Kind::reasoning) ++choice.reasoning_tokens;
    publish(std::move(step));
  }

  void end_choice(size_t index, const ts::Completion& completion) {
    Step step{.choice = index};
    if (std::optional<ts::ReplyParser>& parser = progress_[index].parser) grow(step, parser->finish());
    Choice& choice = answer_.choices[index];
    if (completion.finish_reason == ts::FinishReason::length) {
      choice.ending = Ending::length;
    } else if (completion.finish_reason == ts::FinishReason::stop_string) {
      choice.ending = Ending::stop_string;
      choice.stop_string = completion.stop_string;
    } else {
      const bool calls = std::ranges::count(choice.blocks, Block::Kind::call, &Block::kind) > 0;
      choice.ending = calls ? Ending::tool_calls : Ending::end_token;
    }
    step.ending = choice.ending;
    publish(std::move(step));
  }

  void grow(Step& step, const std::vector<ts::ReplyDelta>& deltas) {
    for (const ts::ReplyDelta& delta : deltas)
      step.growths.push_back(add_delta(answer_.choices[step.choice].blocks, delta));
  }

  void publish(Step step) {
    step.first = !std::exchange(progress_[step.choice].begun, true);
    if (!streams_) {
      std::ranges::move(step.scores, std::back_inserter(answer_.choices[step.choice].scores));
    } else if (std::string events = writer_->events(answer_, step); !events.empty()) {
      send(std::move(events));
    }
  }

  void send(std::string events) {
    opened_ = true;
    responder_->stream(std::move(events));
  }

  void give_up(const Failure& failure) {
    ended_ = true;
    responder_->cancel.request_stop();  // For the other choices.
    if (!opened_) return responder_->respond(refusal(path_, failure));
    send(writer_->failure_event(failure));
    responder_->end_stream();
  }

  Service& service_;
  std::string_view path_;
  std::shared_ptr<http::Responder> responder_;
  std::unique_ptr<Writer> writer_;
  bool streams_;
  Clock::time_point arrival_;

  std::mutex mutex_;  // The scheduler may call back while a worker still submits.
  std::vector<Progress> progress_;
  size_t unfinished_;
  Answer answer_;
  bool opened_ = false, ended_ = false;
};

}  // namespace

void start_job(const Call& call, Work work, std::unique_ptr<Writer> writer) {
  Service& service = call.service;
  const auto detokenizers = service.detokenizers(work.turn ? work.turn->markers() : std::vector<std::string>());
  check_logprobs(service, work);
  const auto job = std::make_shared<Job>(call, std::move(work), std::move(writer));
  try {
    for (size_t prompt = 0; prompt < job->work.prompts.size(); ++prompt) {
      const Ids& ids = job->work.prompts[prompt];
      ts::GenerateOptions options = job->work.options;
      options.max_length = service.context;
      options.adapter = call.adapter;
      options.on_warning = nullptr;  // Clients send top_p and seeds whether they sample or not.
      options.cancel = call.responder->cancel.get_token();
      options.on_completion = [job, prompt](size_t /*prompt*/, const ts::Completion& completion) {
        try {
          job->finish(completion, prompt);
        } catch (const std::exception&) {
          job->fail(current_failure());
        }
      };
      const auto on_token = [job, prompt](const ts::Token& token) { job->add(token, prompt); };
      service.scheduler->submit(ids, std::move(options), on_token, detokenizers);
    }
    job->accepted();
  } catch (const std::exception&) {
    job->fail(current_failure());
  }
}

}  // namespace server

// Prompts and conversations, one or many, whole or as a stream.
#include <algorithm>
#include <utility>

#include "cli/answers.hpp"
#include "cli/console.hpp"
#include "python/native/model.hpp"
#include "python/native/options.hpp"

namespace python {
namespace {

/// Posts a "delta" for each token: its text, its reasoning and its ids.
class Deltas {
 public:
  Deltas(SharedCall call, const std::optional<ts::Turn>& turn) : call_(std::move(call)) {
    if (turn) parser_ = turn->parser();
  }

  void add(const ts::Token& token) { post(token.text, {&token.id, 1}, false); }

  /// What no token has brought, which on the ranks after the first is everything.
  void finish(const ts::Completion& completion) {
    post(std::string_view(completion.text).substr(std::min(bytes_, completion.text.size())),
         std::span(completion.ids).subspan(std::min(tokens_, completion.ids.size())), true);
  }

 private:
  void post(std::string_view text, std::span<const ts::TokenId> ids, bool last) {
    bytes_ += text.size();
    tokens_ += ids.size();
    std::string content(parser_ ? "" : text), reasoning;
    const auto join = [&](const std::vector<ts::ReplyDelta>& deltas) {
      for (const ts::ReplyDelta& delta : deltas) content += delta.content, reasoning += delta.reasoning;
    };
    if (parser_) join(parser_->push(text));
    if (parser_ && last) join(parser_->finish());
    if (!ids.empty() || !content.empty() || !reasoning.empty())
      call_->post(dump({"delta", content, reasoning, cli::Ids(ids.begin(), ids.end())}));
  }

  SharedCall call_;
  std::optional<ts::ReplyParser> parser_;
  size_t bytes_ = 0, tokens_ = 0;
};

/// The prompts of one call, and their completions so far.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  Batch(Model& model, size_t size, size_t choices)
      : call(std::make_shared<Call>()),
        tokenizer_(model.tokenizer()),
        choices_(choices),
        turns_(size),
        lengths_(size),
        results_(size * choices),
        unfinished_(size * choices) {}

  /// Keeps what the results need of a prompt.
  void enter(size_t index, cli::Prompt& prompt, bool streams) {
    turns_[index] = std::move(prompt.turn);
    lengths_[index] = prompt.ids.size();
    if (streams) deltas_.emplace(call, turns_[index]);
  }

  ts::TokenCallback on_token() {
    if (!deltas_) return {};
    return [self = shared_from_this()](const ts::Token& token) { self->deltas_->add(token); };
  }

  /// For a handler. A prompt that cannot run fails alone, unless none can.
  void refuse(size_t index) {
    const Failure failure = Failure::current();
    if (!first_refusal_) first_refusal_ = failure;
    if (all_or_none && turns_.size() > 1) throw Failure(failure.kind, concat("text ", index, ": ", failure.message));
    if (++refused_ == turns_.size()) throw Failure(*first_refusal_);
    ts::Completion refusal{{}, "", ts::FinishReason::error, failure.message, 0};
    refusal.exception = std::current_exception();
    for (; refusal.choice < choices_; ++refusal.choice) complete(index, refusal);
  }

  void complete(size_t index, const ts::Completion& completion) {
    const std::scoped_lock lock(mutex_);
    try {
      check(completion);
      if (deltas_) deltas_->finish(completion);
      results_[index * choices_ + completion.choice] = result_of(index, completion);
      if (!completion.error.empty() && failed_++ == 0) {
        first_error_ = concat("prompt ", index, ": ", completion.error);
        first_exception_ = exception_of(completion);
      }
      if (--unfinished_ == 0) return finish();
      if (reports && turns_.size() > 1)
        call->progress("generating", results_.size() - unfinished_, results_.size(), "it");
    } catch (...) {
      call->fail(Failure::current());
    }
  }

  const SharedCall call;
  bool reports = true;       ///< Its progress.
  bool all_or_none = false;  ///< Whether one failure is that of the call.

 private:
  /// One that has failed without any has outgrown the cache.
  static std::exception_ptr exception_of(const ts::Completion& completion) {
    return completion.exception ? completion.exception : std::make_exception_ptr(ts::OutOfMemory(completion.error));
  }

  void check(const ts::Completion& completion) const {
    if (completion.finish_reason == ts::FinishReason::cancelled)
      throw ts::Cancelled("the call was cancelled, or its model closed");
    if ((turns_.size() > 1 && !all_or_none) || completion.error.empty()) return;
    std::rethrow_exception(exception_of(completion));
  }

  [[nodiscard]] std::string result_of(size_t index, const ts::Completion& completion) const {
    const ts::Tokenizer* tokenizer = tokenizer_ ? &*tokenizer_ : nullptr;
    const std::optional<ts::Turn>& turn = turns_[index];
    cli::Json result = cli::choice_json(completion, turn ? &*turn : nullptr, tokenizer);
    result["prompt_logprobs"] = cli::logprobs_json(completion.prompt_logprobs, tokenizer);
    result["prompt_tokens"] = lengths_[index];
    result["cached_tokens"] = completion.cached_tokens;
    return cli::json_line(result);
  }

  void finish() {
    if (failed_ == results_.size()) std::rethrow_exception(first_exception_);
    if (failed_ > 0) call->warn(concat(failed_, " of ", results_.size(), " completions failed; first, ", first_error_));
    std::string all;
    for (const std::string& result : results_) all.append(all.empty() ? "[" : ",").append(result);
    call->finish({all + "]"});
  }

  std::optional<ts::Tokenizer> tokenizer_;
  size_t choices_;
  std::vector<std::optional<ts::Turn>> turns_;
  std::vector<size_t> lengths_;
  std::optional<Deltas> deltas_;
  size_t refused_ = 0;
  std::optional<Failure> first_refusal_;
  std::mutex mutex_;  // For the rest.
  std::vector<std::string> results_;
  size_t unfinished_, failed_ = 0;
  std::string first_error_;
  std::exception_ptr first_exception_;
};

/// Every rank makes this call, and gets all results.
void generate_together(Model& model, const std::shared_ptr<Batch>& batch, std::vector<cli::Prompt> prompts,
                       std::vector<size_t> places) {
  model.run(batch->call, [batch, prompts = std::move(prompts), places = std::move(places)](Parts& parts, Call&) {
    std::vector<cli::Ids> ids;
    ids.reserve(prompts.size());
    for (const cli::Prompt& prompt : prompts) ids.push_back(prompt.ids);
    const ts::GenerateOptions& options = prompts[0].options;
    std::vector<ts::Completion> completions =
        ts::detail::generate_ids(parts.engine, ids, {}, options, batch->on_token(), prompts[0].text);
    // In a batch, the library keeps only the text of a refusal. Alone, the first such prompt throws it again.
    const auto unstarted = std::ranges::find_if(
        completions, [](const ts::Completion& each) { return !each.error.empty() && each.ids.empty(); });
    std::optional<size_t> refused;
    if (unstarted != completions.end()) {
      const size_t prompt = static_cast<size_t>(unstarted - completions.begin()) / options.n;
      try {
        ts::detail::generate_ids(parts.engine, std::vector<cli::Ids>{ids[prompt]}, {}, options, {}, prompts[0].text);
      } catch (const ts::Error&) {
        refused = prompt;
        batch->refuse(places[prompt]);
      }
    }
    for (size_t at = 0; at < completions.size(); ++at) {
      const size_t prompt = at / options.n;
      if (prompt == refused) continue;
      std::string& error = completions[at].error;
      // The library numbers the prompts that it got, from 1.
      if (const std::string label = concat("prompt ", prompt + 1, ": "); error.starts_with(label))
        error.erase(0, label.size());
      batch->complete(places[prompt], completions[at]);
    }
    return Outcome();
  });
}

}  // namespace

SharedCall generate(Model& model, std::span<const std::string> prompts, const std::string& options, bool chats,
                    bool streams, const std::function<void()>& pause) {
  model.check_generates();
  const Json object = parse_options(options);
  const Fields fields(object);
  ts::ChatOptions given = read_generation(fields, model.info());
  const ts::Languages languages{fields.text("source_language").value_or(""),
                                fields.text("target_language").value_or("")};
  const bool splits = fields.flag("split_special_tokens").value_or(false);

  const auto batch = std::make_shared<Batch>(model, prompts.size(), given.sampling.n);
  const SharedCall call = batch->call;
  batch->reports = model.batches();
  batch->all_or_none = fields.flag("all_or_none").value_or(false);
  given.sampling.cancel = call->cancelled();
  if (model.info().rank == 0) given.sampling.on_warning = [call](std::string_view message) { call->warn(message); };
  if (prompts.empty()) call->finish({"[]"});

  std::vector<cli::Prompt> held;
  std::vector<size_t> places;
  const auto add = [&](size_t index) {
    const Json input = parse_options(prompts[index]);
    cli::Prompt prompt = chats ? model.prompter().of_messages(input, given)
                               : model.prompter().of_prompt(input, given, languages, splits);
    batch->enter(index, prompt, streams);
    if (!model.batches()) return held.push_back(std::move(prompt)), places.push_back(index);
    prompt.options.on_completion = [batch, index](size_t, const ts::Completion& done) { batch->complete(index, done); };
    model.submit(std::move(prompt), batch->on_token());
  };
  try {
    cli::Stopwatch busy;
    for (size_t index = 0; index < prompts.size(); ++index) {
      if (busy.seconds() > 0.05) pause(), busy = {};
      try {
        add(index);
      } catch (const ts::Cancelled&) {
        throw;
      } catch (const ts::Error&) {
        batch->refuse(index);
      }
    }
    if (!held.empty()) generate_together(model, batch, std::move(held), std::move(places));
  } catch (...) {
    call->cancel();
    throw;
  }
  return call;
}

}  // namespace python

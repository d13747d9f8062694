#include "python/native/model.hpp"

#include <utility>

#include "cli/answers.hpp"
#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "python/native/hosted.hpp"
#include "python/native/options.hpp"

namespace python {
namespace {

const char* task_name(const ts::ModelInfo& info) {
  if (info.task == ts::Task::generate) return info.audio_frames == 0 ? "generate" : "transcribe";
  return info.task == ts::Task::embed ? "embed" : "classify";
}

Json info_json(const ts::ModelInfo& info) {
  return {{"family", info.family},
          {"dtype", info.dtype},
          {"task", task_name(info)},
          {"vocabulary", info.vocabulary},
          {"context", info.context},
          {"has_encoder", info.has_encoder},
          {"decoder_start", info.decoder_start},
          {"ranks", info.ranks},
          {"threads", info.threads},
          {"rank", info.rank},
          {"device", info.device.empty() ? Json() : Json(info.device)},
          {"adapters", info.adapters},
          {"labels", info.labels}};
}

std::shared_ptr<ts::Scheduler> new_scheduler(ts::Engine& engine) {
  return std::make_shared<ts::Scheduler>(engine, ts::SchedulerOptions{.max_waiting = ~size_t{0} / 2});
}

}  // namespace

Opened open_model(const std::string& options, Communicator communicator) {
  const auto life = std::make_shared<Call>();
  const auto model = std::make_shared<Model>(life);
  start_hosted(life, {.communicator = communicator}, [model, options = parse_options(options)] {
    model->serve(Fields(options));
    return Outcome();
  });
  return {model, life};
}

std::optional<ts::Tokenizer> tokenizer_of(const Model& model) { return model.tokenizer(); }

ts::Engine Model::load(const Fields& options) {
  const std::optional<std::string> source = options.text("chat_template");
  cli::ModelArguments model = cli::with_adapters(read_model(options), /*named=*/true);
  cli::check_ranks("ranks", model.options.ranks);
  folder_ = cli::find_model(model, {.tokenizer = true});
  if (model.options.task == ts::Task::automatic)
    model.options.task = cli::task_of(cli::check_model(model, folder_), folder_);
  const ts::detail::Architecture architecture = cli::check_model(model, folder_);
  if ((!architecture.has_decoder() || architecture.hears()) && model.draft == "lookup") model.draft = "none";
  if (architecture.has_decoder() && (options.find("pooling") != nullptr || options.find("max_tokens") != nullptr))
    throw ts::InvalidArgument("pooling and max_tokens are for a model whose task is \"embed\" or \"classify\"");
  tokenizer_ = cli::open_tokenizer(folder_, /*required=*/false);
  if (!source) cli::warn_of_adapter_templates(model, {}, folder_);

  ts::Engine engine = cli::open_model(model, folder_);
  info_ = engine.info();
  batches_ = generates() && !backend_of(engine).has_peers();
  folder_ = std::filesystem::absolute(folder_);  // The template is read later, perhaps from another directory.
  if (generates()) {
    prompter_ = std::make_unique<cli::Prompter>(tokenizer_, info_, [folder = folder_, source] {
      return source ? ts::ChatTemplate(folder, *source) : ts::ChatTemplate(folder);
    });
  }
  return engine;
}

void Model::serve(const Fields& options) {
  const ts::TextEncoderOptions encoding{options.text("pooling").value_or(""),
                                        options.count("max_tokens", 1).value_or(0), cli::warn};
  Parts parts{load(options)};
  if (info_.audio_frames != 0) parts.transcriber.emplace(folder_);
  if (info_.task != ts::Task::generate && info_.rank == 0)
    parts.encoder = std::make_unique<ts::TextEncoder>(parts.engine, folder_, encoding);
  cli::job().barrier();

  if (batches_) scheduler_ = new_scheduler(parts.engine);
  parts_ = &parts;  // No other thread uses the model before "loaded".
  try {
    const std::stop_callback closing(life_->cancelled(), [this] { shut({}); });
    life_->post(dump({"loaded", info_json(info_)}));
    batches_ ? run_schedulers() : turns_.run();
  } catch (...) {
    shut(Failure::current());
    scheduler_.reset();
    throw;
  }
  scheduler_.reset();
  if (info_.task != ts::Task::generate && info_.rank != 0) ts::TextEncoder::follow(parts.engine);  // To its end.
}

/// Until one stops without a successor.
void Model::run_schedulers() {
  for (std::shared_ptr<ts::Scheduler> current; current != scheduler_;) {
    current = scheduler_;
    current->run();
  }
}

void Model::shut(std::optional<Failure> failure) {
  const std::scoped_lock lock(mutex_);
  parts_ = nullptr;
  failure_ = std::move(failure);
  scheduler_ ? scheduler_->stop() : turns_.stop();
  closed_.notify_all();
}

void Model::refuse_closed() const {
  if (failure_) throw Failure(*failure_);
  throw ts::Cancelled("the model is closed");
}

std::unique_lock<std::mutex> Model::lock_open() {
  owner_.check();
  std::unique_lock lock(mutex_);
  if (parts_ == nullptr) refuse_closed();
  return lock;
}

/// A scheduler that has failed refuses requests a moment before its failure is known here.
void Model::with_scheduler(std::unique_lock<std::mutex>& lock, ts::detail::FunctionRef<void()> submit) {
  try {
    submit();
  } catch (const ts::Cancelled&) {
    closed_.wait(lock, [this] { return parts_ == nullptr; });
    refuse_closed();
  }
}

void Model::run(const SharedCall& call, Task task, bool needs_cache) {
  auto lock = lock_open();
  if (batches_) return with_scheduler(lock, [&] { schedule(call, std::move(task), needs_cache); });
  turns_.add([this, parts = parts_, call, task = std::move(task)] { perform(*parts, call, task, false); });
}

/// Needs the lock.
void Model::schedule(const SharedCall& call, Task task, bool needs_cache) {
  // A request for no tokens ends at once, and its callback may use the engine.
  ts::GenerateOptions nothing{.max_new_tokens = 0, .beams = 1};
  nothing.on_completion = [this, parts = parts_, call, task = std::move(task), needs_cache](
                              size_t, const ts::Completion&) { perform(*parts, call, task, needs_cache); };
  scheduler_->submit(cli::Ids{0}, std::move(nothing));
}

void Model::perform(Parts& parts, const SharedCall& call, const Task& task, bool needs_cache) {
  const std::stop_callback closing(life_->cancelled(), [&] { call->cancel(); });
  try {
    // Another rank may already wait in this task.
    if (call->cancelled().stop_requested() && !backend_of(parts.engine).has_peers())
      throw ts::Cancelled("the call was cancelled, or its model closed");
    try {
      call->finish(task(parts, *call));
    } catch (const ts::OutOfMemory&) {
      if (!needs_cache || !retry_with_room(call, task)) throw;
    }
  } catch (...) {
    call->fail(Failure::current());
  }
}

/// A scheduler gives up its prefixes only by ending, so an idle one is replaced.
bool Model::retry_with_room(const SharedCall& call, const Task& task) {
  const auto lock = lock_open();
  const ts::SchedulerStatistics load = scheduler_->statistics();
  if (load.running > 0) return false;
  const bool idle = load.waiting == 0;  // Otherwise the task asks again, after those that wait.
  if (idle) std::exchange(scheduler_, new_scheduler(parts_->engine))->stop();
  schedule(call, task, /*needs_cache=*/!idle);
  return true;
}

void Model::submit(cli::Prompt prompt, ts::TokenCallback on_token) {
  auto lock = lock_open();
  with_scheduler(lock, [&] {
    scheduler_->submit(prompt.ids, std::move(prompt.options), std::move(on_token), std::move(prompt.text));
  });
}

void Model::refuse(std::string_view remedy) const {
  ts::detail::fail<ts::InvalidArgument>("this ", info_.family, " was loaded to ", task_name(info_), ": ", remedy);
}

void Model::check_generates() const {
  owner_.check();
  if (!generates()) refuse("it cannot continue a text");
}

void Model::check_encodes() const {
  if (info_.task == ts::Task::generate) refuse(R"(load it with task="embed" or task="classify")");
}

void Model::check_hears() const {
  if (info_.audio_frames == 0) refuse("it takes no audio");
}

Outcome from_first_rank(ts::Engine& engine, ts::detail::FunctionRef<Outcome()> work) {
  ts::detail::Backend& backend = backend_of(engine);
  if (!backend.has_peers()) return work();
  Outcome outcome;
  Failure failure("", "");
  try {
    if (engine.info().rank == 0) outcome = work();
  } catch (...) {
    failure = Failure::current();
  }
  for (std::string* text : {&failure.kind, &failure.message, &outcome.json}) backend.broadcast_whole(*text);
  if (!failure.kind.empty()) throw Failure(failure);
  backend.broadcast_whole(outcome.values);
  return outcome;
}

}  // namespace python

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
          {"adapters", info.adapters},
          {"labels", info.labels}};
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
  std::optional<ts::Scheduler> scheduler;
  if (batches_) scheduler.emplace(parts.engine, ts::SchedulerOptions{.max_waiting = ~size_t{0} / 2});
  cli::job().barrier();

  const auto offer = [&](bool open) {
    const std::scoped_lock lock(mutex_);
    parts_ = open ? &parts : nullptr;
    scheduler_ = open && scheduler ? &*scheduler : nullptr;
  };
  offer(true);
  const std::stop_callback closing(life_->cancelled(), [&] {
    offer(false);
    scheduler ? scheduler->stop() : turns_.stop();
  });
  try {
    life_->post(dump({"loaded", info_json(info_)}));
    scheduler ? scheduler->run() : turns_.run();
  } catch (...) {
    offer(false);
    throw;
  }
  if (info_.task != ts::Task::generate && info_.rank != 0) ts::TextEncoder::follow(parts.engine);  // To its end.
}

std::unique_lock<std::mutex> Model::lock_open() {
  owner_.check();
  std::unique_lock lock(mutex_);
  if (parts_ == nullptr) throw ts::Cancelled("the model is closed");
  return lock;
}

void Model::run(const SharedCall& call, Task task) {
  const auto lock = lock_open();
  auto turn = [this, parts = parts_, call, task = std::move(task)] { perform(*parts, *call, task); };
  if (scheduler_ == nullptr) return turns_.add(std::move(turn));
  // A request for no tokens ends at once, and its callback may use the engine.
  ts::GenerateOptions nothing{.max_new_tokens = 0, .beams = 1};
  nothing.on_completion = [turn = std::move(turn)](size_t, const ts::Completion&) { turn(); };
  scheduler_->submit(cli::Ids{0}, std::move(nothing));
}

void Model::perform(Parts& parts, Call& call, const Task& task) const {
  const std::stop_callback closing(life_->cancelled(), [&] { call.cancel(); });
  try {
    // Another rank may already wait in this task.
    if (call.cancelled().stop_requested() && !backend_of(parts.engine).has_peers())
      throw ts::Cancelled("the call was cancelled, or its model closed");
    call.finish(task(parts, call));
  } catch (...) {
    call.fail(Failure::current());
  }
}

void Model::submit(cli::Prompt prompt, ts::TokenCallback on_token) {
  const auto lock = lock_open();
  scheduler_->submit(prompt.ids, std::move(prompt.options), std::move(on_token), std::move(prompt.text));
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

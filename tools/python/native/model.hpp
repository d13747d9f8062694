// A model with a thread of its own, which loads it, runs it and frees it.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "cli/prompter.hpp"
#include "python/native/api.hpp"
#include "python/native/json.hpp"
#include "server/turns.hpp"
#include "tensorshard/audio/transcriber.hpp"
#include "tensorshard/text/text_encoder.hpp"

namespace python {

/// What only the model's thread touches.
struct Parts {
  ts::Engine engine;
  std::unique_ptr<ts::TextEncoder> encoder{};  ///< On rank 0.
  std::optional<ts::Transcriber> transcriber{};
  std::map<std::int64_t, ts::Sequence> sequences{};
};

/// Any thread may use it, once it has loaded.
class Model {
 public:
  using Task = std::function<Outcome(Parts&, Call&)>;

  explicit Model(SharedCall life) : life_(std::move(life)) {}

  /// On the model's thread, until its life is cancelled.
  void serve(const Fields& options);

  /// Runs `task` on that thread, between two steps of whatever is being generated.
  /// If it `needs_cache` and finds none, it runs again without the prefixes that an idle scheduler keeps.
  void run(const SharedCall& call, Task task, bool needs_cache = false);
  /// Needs `batches`.
  void submit(cli::Prompt prompt, ts::TokenCallback on_token);

  /// Each throws unless the model was loaded for that.
  void check_generates() const;
  void check_encodes() const;
  void check_hears() const;

  /// Whether it has a scheduler. Ranks in several processes have none, since each must get every result.
  [[nodiscard]] bool batches() const { return batches_; }
  [[nodiscard]] const ts::ModelInfo& info() const { return info_; }
  [[nodiscard]] const std::optional<ts::Tokenizer>& tokenizer() const { return tokenizer_; }
  [[nodiscard]] cli::Prompter& prompter() { return *prompter_; }

 private:
  ts::Engine load(const Fields& options);
  void run_schedulers();
  void shut(std::optional<Failure> failure);
  void with_scheduler(std::unique_lock<std::mutex>& lock, ts::detail::FunctionRef<void()> submit);
  void schedule(const SharedCall& call, Task task, bool needs_cache);
  void perform(Parts& parts, const SharedCall& call, const Task& task, bool needs_cache);
  [[nodiscard]] bool retry_with_room(const SharedCall& call, const Task& task);
  [[nodiscard]] std::unique_lock<std::mutex> lock_open();
  [[noreturn]] void refuse_closed() const;
  [[nodiscard]] bool generates() const { return info_.task == ts::Task::generate && info_.audio_frames == 0; }
  [[noreturn]] void refuse(std::string_view remedy) const;

  Owner owner_;
  SharedCall life_;
  std::filesystem::path folder_;
  ts::ModelInfo info_;
  bool batches_ = false;
  std::optional<ts::Tokenizer> tokenizer_;
  std::unique_ptr<cli::Prompter> prompter_;
  server::Turns turns_{~size_t{0}};
  std::mutex mutex_;                          // For the rest.
  Parts* parts_ = nullptr;                    // Null once the model is closed.
  std::shared_ptr<ts::Scheduler> scheduler_;  // Only the model's thread replaces it.
  std::optional<Failure> failure_;            // What closed the model, unless Python did.
  std::condition_variable closed_;
};

/// Gives all ranks what `work` returns or throws on rank 0.
Outcome from_first_rank(ts::Engine& engine, ts::detail::FunctionRef<Outcome()> work);

}  // namespace python

// A loaded model, whatever its family, dtype and ranks.
#pragma once

#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/layers/task.hpp"
#include "tensorshard/runtime/generation_rules.hpp"
#include "tensorshard/runtime/sequence.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// Which of a request's new tokens give a result.
enum class Rows : std::uint8_t { none, last, all };

struct Request {
  Sequence* sequence = nullptr;
  std::span<const TokenId> ids{};  ///< Appended to the sequence.
  Rows logits = Rows::last;
  Rows hidden = Rows::none;  ///< The states that the head reads.
  /// So many of the sequence's last tokens may be taken back. A recurrent model keeps its state before each, if the
  /// cache has room. It changes no result.
  size_t tentative = 0;
};

/// Views that last until the engine's next step.
struct Result {
  MatrixView<const float> logits;
  MatrixView<const float> hidden;
};

/// One whole text, or a pair of them, for `Engine::encode`.
struct EncoderInput {
  std::span<const TokenId> ids;
  std::span<const TokenId> type_ids{};  ///< One for each id, or empty for all 0.
};

/// How a model's authors suggest sampling from it.
struct SamplingDefaults {
  float temperature = 0;
  size_t top_k = 0;
  float top_p = 1;
  float repetition_penalty = 1;
  std::vector<TokenId> end_tokens{};
};

struct ModelInfo {
  std::string family;
  std::string dtype{};
  size_t vocabulary = 0;
  size_t context = 0;         ///< The length that it was trained for, or 0 if the config does not say.
  size_t position_limit = 0;  ///< The length that a sequence cannot pass, or 0.
  bool has_encoder = false;
  TokenId decoder_start = 0;  ///< The first token for the decoder, if there is an encoder.
  size_t ranks = 1;
  size_t threads = 1;  ///< Per rank.
  size_t rank = 0;     ///< The first of those that this engine runs.
  SamplingDefaults sampling{};
  detail::GenerationRules rules{};
  std::vector<std::string> adapters{};  ///< The names of those that can be chosen.
  Task task = Task::generate;
  HeadKind head = HeadKind::none;
  std::vector<std::string> labels{};  ///< Of a head for texts or tokens.
  size_t token_types = 0;             ///< 0 if the model takes none.
  size_t audio_frames = 0;            ///< What the encoder takes at once; 0 if it takes tokens.
  size_t mel_bins = 0;                ///< In each of them.
  std::string device{};               ///< The name of that which runs some or all layers; empty for the CPU alone.
};

namespace detail {

/// Throws `InvalidArgument` for a name that the model lacks.
[[gnu::cold]] inline AdapterId find_adapter(const ModelInfo& info, std::string_view name) {
  if (name.empty()) return default_adapter;
  std::string known;
  for (size_t index = 0; index < info.adapters.size(); ++index) {
    if (info.adapters[index] == name) return index + 1;
    known += concat(index == 0 ? ": choose from \"" : ", \"", info.adapters[index], "\"");
  }
  fail<InvalidArgument>("the model was loaded without an adapter named \"", name, "\"", known);
}

/// What the exception being handled says. A user's callback may throw anything.
inline const char* current_cause() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "a callback threw an exception";
  }
}

/// The step that threw this changed no sequence, and threw it on all ranks.
class NotFinite : public Error {
 public:
  using Error::Error;
};

/// A token that may be drawn. A place in a list that has none has a negative id.
struct Candidate {
  float score = 0;
  TokenId id = -1;
};

/// Lists the best of one rank's slice of a row of logits, which starts at `first_id`.
using Nominate =
    FunctionRef<void(size_t row, std::span<const float> slice, size_t first_id, std::span<Candidate> best)>;

/// What a step may use. It is the same on all ranks.
struct Room {
  std::uint64_t cache_bytes = 0;
  std::uint64_t free_cache_bytes = 0;
  size_t cache_positions = 0;  ///< What `cache_bytes` hold of one sequence.
  size_t result_rows = 0;      ///< More would gain nothing, or exceed the memory budget.
  size_t chunk = 0;
  size_t short_rope_length = 0;   ///< A sequence that grows past this is computed again, with other frequencies.
  std::uint64_t state_bytes = 0;  ///< Of one snapshot, in a recurrent model.
};

/// The most guesses for one sequence in one step. A window can take them back without computing anything again.
inline constexpr size_t most_guesses = 31;

class Backend;
class DraftPolicy;

/// What may guess tokens for an engine. It is the same on all ranks, but for `weight_share`.
struct DraftSources {
  bool lookup = false;
  Backend* model = nullptr;   ///< It runs on the engine's threads and ranks.
  bool shares_cache = false;  ///< It is a copy in another dtype, which continues the engine's own sequences.
  double weight_share = 0;    ///< Its bytes over the engine's.
};

/// Behind a virtual call, so that only the source file that loads a model compiles the layers.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] virtual const ModelInfo& info() const = 0;
  virtual Sequence new_sequence(std::span<const TokenId> source, AdapterId adapter) = 0;
  virtual Sequence new_audio_sequence(MatrixView<const float> frames, AdapterId adapter) = 0;
  virtual std::span<const Result> step(std::span<const Request> requests) = 0;
  virtual MatrixView<const float> encode(std::span<const EncoderInput> texts) = 0;

  /// Keeps other threads from the engine while it lasts. The same thread may claim it again.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> claim() {
    if (!user_.try_lock())
      fail<Error>("another thread is using this engine: take turns, or put the prompts in one batch");
    return {user_, std::adopt_lock};
  }

  [[nodiscard]] virtual Room room() const = 0;
  /// Throws `InvalidArgument` unless a sequence or a source can be `ids`.
  virtual void check_prompt(std::span<const TokenId> ids) const = 0;
  /// Throws `InvalidArgument` unless this engine made the sequence.
  virtual void check_sequence(const Sequence* sequence) const = 0;
  /// What a request adds to the cache at most, and what a new sequence with so many tokens does.
  [[nodiscard]] virtual std::uint64_t cache_bytes_for(const Request& request) const = 0;
  [[nodiscard]] virtual std::uint64_t cache_bytes_for_new(size_t source_tokens, size_t tokens) const = 0;
  /// What these sequences hold, and no others do.
  [[nodiscard]] virtual std::uint64_t cache_bytes_freed_by(const std::list<Sequence>& sequences) const = 0;
  /// The same in positions.
  [[nodiscard]] virtual size_t cache_positions_freed_by(const std::list<Sequence>& sequences) const = 0;
  /// How many tokens need not be computed again if a sequence is cut to `kept` and then grows to `length`.
  [[nodiscard]] virtual size_t reusable_tokens(const Sequence& sequence, size_t kept, size_t length) const = 0;

  [[nodiscard]] virtual float log_sum_exp(std::span<const float> logits) const = 0;
  /// Rises whenever the results of a step cease to be valid.
  [[nodiscard]] virtual size_t steps_begun() const = 0;

  [[nodiscard]] virtual DraftSources draft_sources() const = 0;
  std::shared_ptr<DraftPolicy> draft_policy;  ///< What generation has measured. It makes this when it first runs.

  /// Runs `work`, and returns the seconds that each rank's layers spent in collectives, waiting included.
  virtual std::vector<float> time_communication(FunctionRef<void()> work) = 0;

  /// Whether other engines run some of the ranks.
  [[nodiscard]] virtual bool has_peers() const = 0;
  /// A step for an engine with peers, in which the logits stay where they are, and `count` candidates travel for each
  /// row and rank. Returns [rows, ranks * count].
  virtual MatrixView<const Candidate> step_and_nominate(std::span<const Request> requests, size_t count,
                                                        Nominate nominate) = 0;
  /// Gives the engines of the other ranks, if there are any, the values of rank 0.
  template <class T>
  void broadcast(std::span<T> values) {
    if (has_peers()) exchange().broadcast(values);
  }
  /// The same for a vector or a string, whose size the others need not know.
  template <class Values>
  void broadcast_whole(Values& values) {
    size_t size = values.size();
    broadcast(std::span(&size, 1));
    if (size != values.size()) values = Values(size, typename Values::value_type{});
    if (size > 0) broadcast(std::span(values));
  }
  /// Tells those engines that this one will not make its next call.
  virtual void abandon(std::string_view cause) noexcept = 0;

 private:
  [[nodiscard]] virtual Exchange& exchange() const = 0;

  std::recursive_mutex user_;
};

}  // namespace detail

/// One thread at a time may use an engine, and a second gets an `Error`. Where it is one rank of several, every rank
/// makes the same calls.
class Engine {
 public:
  explicit Engine(std::unique_ptr<detail::Backend> backend) : backend_(std::move(backend)) {}

  [[nodiscard]] const ModelInfo& info() const { return backend_->info(); }

  /// A model with an encoder needs its `source`, and encodes it now. Other models take none. The sequence and its
  /// forks keep the `adapter` for life.
  [[nodiscard]] Sequence new_sequence(std::span<const TokenId> source = {}, std::string_view adapter = {}) {
    const auto claim = backend_->claim();
    return backend_->new_sequence(source, detail::find_adapter(info(), adapter));
  }

  /// The same for a model that hears, whose source is [info().audio_frames, info().mel_bins]. Rank 0's values count.
  [[nodiscard]] Sequence new_audio_sequence(MatrixView<const float> frames, std::string_view adapter = {}) {
    const auto claim = backend_->claim();
    return backend_->new_audio_sequence(frames, detail::find_adapter(info(), adapter));
  }

  /// Runs a ragged batch, and returns a result for each request. If it throws, no sequence has changed.
  std::span<const Result> step(std::span<const Request> requests) {
    const auto claim = backend_->claim();
    return backend_->step(requests);
  }

  /// The logits of one request.
  MatrixView<const float> forward(Sequence& sequence, std::span<const TokenId> ids, Rows rows = Rows::last) {
    const auto claim = backend_->claim();
    const Request request{&sequence, ids, rows};
    return step({&request, 1})[0].logits;
  }

  /// For a model that embeds or classifies. Gives the last state of every token, or the head's rows of logits, text
  /// after text. A text's rows have the same bits in any batch. The view lasts until the next call.
  MatrixView<const float> encode(std::span<const EncoderInput> texts) {
    const auto claim = backend_->claim();
    return backend_->encode(texts);
  }

 private:
  friend detail::Backend& backend_of(Engine& engine) { return *engine.backend_; }

  std::unique_ptr<detail::Backend> backend_;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

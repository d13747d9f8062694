// The loop behind `generate`, which `tensorshard::compiled` holds.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>

#include "tensorshard/generate/batcher.hpp"
#include "tensorshard/generate/generate.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One call of `generate`. The prompts and options of rank 0 hold for all, and all get its results.
class Generation {
 public:
  [[gnu::cold]] Generation(Engine& engine, const GenerateOptions& options, const TokenCallback& on_token,
                           const Detokenizers& detokenizers, Sequence* continued)
      : backend_(backend_of(engine)),
        batcher_(engine, {.step_tokens = 0, .prefix_tokens = 1}, continued),
        client_{options, on_token, detokenizers, true},
        continued_(continued) {}

  [[gnu::cold]] std::vector<Completion> run(std::span<const std::vector<TokenId>> prompts,
                                            std::span<const std::string> errors) {
    const bool leads = backend_.info().rank == 0;
    if (leads) client_.guard([&] { start(prompts.size()); });
    for (size_t next = 0;;) {
      for (; leads && !client_.failure && next < prompts.size() && !batcher_.has_enough_waiting(); ++next)
        client_.guard([&] { add(next, prompts[next], errors.empty() ? "" : errors[next]); });
      if (leads && batcher_.idle()) batcher_.close();
      if (!batcher_.plan()) break;
      batcher_.run();
      batcher_.deliver();
    }
    if (leads && !client_.failure && !client_.is_batch()) client_.guard([&] { require_success(); });
    if (backend_.has_peers()) share_results();
    if (client_.failure) std::rethrow_exception(client_.failure);
    return std::move(client_.completions);
  }

 private:
  enum class Outcome : std::uint8_t { success, invalid_argument, out_of_memory, not_finite };

  void start(size_t prompts) {
    const GenerateOptions& options = client_.options;
    if (continued_ != nullptr && options.n != 1)
      fail<InvalidArgument>("a sequence continues in one way: fork it instead");
    client_.start(backend_.info(), prompts);
    if (continued_ == nullptr) return;
    if (!options.adapter.empty() && client_.adapter != adapter_of(*continued_))
      fail<InvalidArgument>("the sequence was not started with the adapter \"", options.adapter, "\": start a new one");
    client_.adapter = adapter_of(*continued_);
  }

  void add(size_t prompt, std::span<const TokenId> ids, std::string_view unreadable) {
    const std::shared_ptr<Client> client(std::shared_ptr<Client>(), &client_);
    try {
      batcher_.add(make_jobs(backend_, client, prompt, ids, backend_.info().has_encoder && continued_ == nullptr));
    } catch (const Error& error) {
      if (!client_.is_batch()) throw;
      for (size_t choice = 0; choice < client_.options.n; ++choice)
        client_.deliver(prompt, choice, FinishReason::error, unreadable.empty() ? error.what() : unreadable);
    }
  }

  void require_success() const {
    for (const Completion& completion : client_.completions) {
      if (!completion.error.empty()) fail<OutOfMemory>(completion.error);
    }
  }

  /// The library's own refusals leave the engines usable. After any other failure, the other ranks must not wait.
  [[nodiscard]] Outcome outcome() const {
    try {
      if (client_.failure) std::rethrow_exception(client_.failure);
      return Outcome::success;
    } catch (const InvalidArgument&) {
      return Outcome::invalid_argument;
    } catch (const OutOfMemory&) {
      return Outcome::out_of_memory;
    } catch (const NotFinite&) {
      return Outcome::not_finite;
    } catch (...) {
      backend_.abandon(client_.cause);
      throw;
    }
  }

  [[gnu::cold]] void share_results() {
    Outcome own = outcome();
    backend_.broadcast(std::span(&own, 1));
    backend_.broadcast_whole(client_.cause);
    if (client_.failure) return;
    if (own == Outcome::invalid_argument) fail<InvalidArgument>(client_.cause);
    if (own == Outcome::out_of_memory) fail<OutOfMemory>(client_.cause);
    if (own == Outcome::not_finite) fail<NotFinite>(client_.cause);

    share_size(client_.completions);
    for (Completion& completion : client_.completions) {
      share(completion.finish_reason);
      share(completion.choice);
      share(completion.score);
      for (size_t* count : {&completion.cached_tokens, &completion.drafted_tokens, &completion.accepted_tokens})
        share(*count);
      backend_.broadcast_whole(completion.ids);
      for (std::string* text : {&completion.text, &completion.error, &completion.stop_string})
        backend_.broadcast_whole(*text);
      for (std::vector<TokenLogprobs>* list : {&completion.logprobs, &completion.prompt_logprobs}) {
        share_size(*list);
        for (TokenLogprobs& token : *list) {
          share(token.id);
          share(token.logprob);
          backend_.broadcast_whole(token.top);
        }
      }
    }
  }

  template <class T>
  void share(T& value) {
    backend_.broadcast(std::span(&value, 1));
  }

  template <class T>
  void share_size(std::vector<T>& list) {
    size_t size = list.size();
    share(size);
    if (size != list.size()) list = std::vector<T>(size);
  }

  Backend& backend_;
  Batcher batcher_;
  Client client_;
  const Sequence* continued_;
};

TENSORSHARD_ENTRY std::vector<Completion> generate_ids(Engine& engine, std::span<const std::vector<TokenId>> prompts,
                                                       std::span<const std::string> errors,
                                                       const GenerateOptions& options, const TokenCallback& on_token,
                                                       const Detokenizers& detokenizers, Sequence* continued) {
  return Generation(engine, options, on_token, detokenizers, continued).run(prompts, errors);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

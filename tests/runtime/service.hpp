// What the tests of scheduling and of drafts share.
#pragma once

#include <future>
#include <thread>

#include "runtime/helpers.hpp"
#include "tensorshard/generate/draft_policy.hpp"
#include "tensorshard/generate/scheduler.hpp"

namespace runtime_test {

using Answer = std::future<std::vector<ts::Completion>>;

/// A scheduler whose thread starts when it is asked to, so that a test can fill the queue first.
class Service : public ts::Scheduler {
 public:
  using Scheduler::Scheduler;

  void start() {
    thread_ = std::jthread([this](const std::stop_token& token) { run(token); });
  }

 private:
  std::jthread thread_;
};

inline ts::GenerateOptions scored(size_t tokens, std::uint64_t seed = 1) {
  return {.max_new_tokens = tokens, .temperature = 1, .seed = seed, .end_tokens = Ids(), .logprobs = 2};
}

inline void check_same(const ts::Completion& completion, const ts::Completion& expected) {
  CHECK(completion.error == "");
  CHECK(completion.ids == expected.ids);
  CHECK(completion.logprobs == expected.logprobs);
  CHECK(completion.prompt_logprobs == expected.prompt_logprobs);
}

using Exponents = ts::detail::StepCosts::Exponents;

inline constexpr Exponents free_rows{}, dear_rows{1, 1, 1, 1, 1, 1, 1, 1, 1};

/// Made-up costs of a step, so that no test depends on timing.
inline ts::Engine with_costs(ts::Engine engine, const Exponents& exponents = free_rows, double draft_share = 0.1) {
  backend_of(engine).draft_policy =
      std::make_shared<ts::detail::DraftPolicy>(draft_share, ts::detail::StepCosts(exponents), /*fixed=*/true);
  return engine;
}

}  // namespace runtime_test

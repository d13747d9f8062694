// Passes over whole texts need nothing of each other. In a narrow model a thread runs one by itself faster than its
// share of a team's: it never waits, and its activations stay in its own cache. The bits are the same.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/runtime/execute/interpreter.hpp"
#include "tensorshard/runtime/step_plan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class SoloPasses {
 public:
  static constexpr size_t tokens = 256;  ///< Of a pass. More would deal the work less evenly, and leave L2.

  /// Each thread has activations of its own, which would take much memory in a wide model.
  static bool suit(const ModelPlan& plan, size_t threads) {
    return plan.decoder.steps.empty() && plan.partition.ranks() == 1 && threads > 1 && plan.hidden_width() <= 1024;
  }

  /// The team has its weights, and none of them stream.
  SoloPasses(const ModelPlan& plan, Team& team) : plan_(plan), team_(team), soloists_(team.threads) {}

  /// All threads call this, and get the number of passes that it ran. The rest are too few to occupy them all.
  size_t run(size_t thread, const StepPlan& step, const StepOutputs& outputs) {
    const size_t count = step.longest_pass() > step.chunk ? 0 : round_down(step.pass_count, team_.threads);
    if (count == 0) return 0;
    if (thread == 0) next_ = 0;
    Team& alone = prepared(soloists_[thread], step);
    team_.barrier.wait();
    for (size_t index = next_++; index < count; index = next_++) {
      Worker worker(plan_, step.passes[index], alone, 0);
      Interpreter(worker, outputs).run();
    }
    return count;
  }

 private:
  struct Soloist {
    std::unique_ptr<Team> team;
    size_t pages = 0;
  };

  [[gnu::cold]] Team& prepared(Soloist& own, const StepPlan& step) const {
    if (!own.team) {
      auto alone = std::make_unique<Team>(team_.exchange, 1);
      alone->weights = team_.weights;
      alone->adapters = team_.adapters;
      alone->space = {plan_, nullptr, step.chunk};
      alone->attention_scratch = Buffer(AttentionSchedule::scratch_bytes(plan_, 1), true);
      alone->product_scratch = Buffer(plan_.product_scratch_bytes);
      own.team = std::move(alone);
    }
    if (step.text_pages > own.pages) {
      own.team->cache = {plan_.cache, 0, step.text_pages * plan_.cache.page_bytes[0]};
      own.pages = step.text_pages;
    }
    return *own.team;
  }

  const ModelPlan& plan_;
  Team& team_;
  std::vector<Soloist> soloists_;  // One for each thread.
  std::atomic<size_t> next_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

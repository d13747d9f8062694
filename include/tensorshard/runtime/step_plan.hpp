// What the planners hand to the ranks.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/execute/pass.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// All that a step needs the ranks to do. Its vectors keep their room from step to step.
struct StepPlan {
  std::vector<Pass> passes{};  ///< The first `pass_count` of them.
  size_t pass_count = 0;
  size_t logit_rows = 0;
  size_t hidden_rows = 0;
  size_t chunk = 0;
  size_t text_pages = 0;  ///< Above the id of every page that a pass over texts has used.

  /// The rows to allocate when `rows` are needed, so that drafts of other lengths need no more.
  [[nodiscard]] size_t room_for(size_t rows) const {
    return std::max(rows, std::min(round_up(rows, 1 + most_guesses), chunk));
  }

  /// In tokens.
  [[nodiscard]] size_t longest_pass() const {
    size_t longest = 0;
    for (size_t index = 0; index < pass_count; ++index) longest = std::max(longest, passes[index].tokens.size());
    return longest;
  }

  Pass& new_pass() {
    if (pass_count == passes.size()) passes.emplace_back();
    Pass& pass = passes[pass_count++];
    pass.encodes = false;
    pass.moves.clear();
    pass.tokens.clear();
    pass.runs.clear();
    pass.legs.clear();
    pass.logits.rows.clear();
    pass.hidden.rows.clear();
    pass.tokens.reserve(room_for(1));
    pass.legs.reserve(room_for(1));
    pass.logits.rows.reserve(room_for(1));
    pass.logits.first_result = logit_rows;
    pass.hidden.first_result = hidden_rows;
    return pass;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// From requests to passes: checks them, reserves their cache, and cuts them into chunks. It does no arithmetic.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/layers/pass.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct PageCopy {
  PageId from;
  PageId to;
};

/// All that a step needs the ranks to do. Its vectors keep their room from step to step.
struct StepPlan {
  std::vector<PageCopy> copies;  ///< Made before anything is written.
  std::vector<Pass> passes;      ///< The first `pass_count` of them.
  size_t pass_count = 0;
  size_t logit_rows = 0;
  size_t hidden_rows = 0;

  /// In tokens. Every pass but the last is full.
  [[nodiscard]] size_t longest_pass() const { return pass_count == 0 ? 0 : passes[0].tokens.size(); }
};

constexpr size_t result_rows(Rows rows, size_t tokens) {
  return rows == Rows::all ? tokens : rows == Rows::last ? 1 : 0;
}

class Scheduler {
 public:
  Scheduler(const Architecture& model, size_t pages, size_t chunk)
      : model_(model), pool_(std::make_shared<PagePool>(pages)), chunk_(chunk) {}

  [[nodiscard]] const StepPlan& plan() const { return plan_; }

  /// If the model has an encoder, `plan` is then its pass over `source`.
  Sequence open(std::span<const TokenId> source) {
    if (source.empty() == (model_.encoder_layers > 0)) {
      fail<InvalidArgument>(model_.name, source.empty() ? " needs source tokens for its encoder"
                                                        : " has no encoder to take source tokens");
    }
    check_ids(source, 0);
    const size_t pages = divide_up(source.size(), page_positions);
    require_pages(pages);

    Sequence sequence({.pool = pool_, .source_length = source.size()});
    SequenceState& state = sequence.state_;
    state.source_pages.reserve(pages);
    while (state.source_pages.size() < pages) state.source_pages.push_back(pool_->acquire());

    clear_plan();
    if (source.empty()) return sequence;
    Pass& pass = new_pass();
    pass.encodes = true;
    pass.runs.push_back({{0, source.size()}, nullptr, source.size()});
    for (const TokenId id : source) pass.tokens.push_back({id, pass.tokens.size(), 0, state.source_pages.data()});
    return sequence;
  }

  /// Appends the requests' tokens to their sequences, and plans the step. A refusal changes nothing.
  void admit(std::span<const Request> requests) {
    check(requests);
    size_t pages = 0;
    for (const Request& request : requests) pages += pages_needed(request);
    require_pages(pages);

    clear_plan();
    for (const Request& request : requests) add(request);
    outgrown_.clear();
  }

  /// Takes back an admitted step whose results are of no use.
  static void withdraw(std::span<const Request> requests) {
    for (const Request& request : requests) request.sequence->truncate(request.sequence->size() - request.ids.size());
  }

 private:
  void check_ids(std::span<const TokenId> ids, size_t before) const {
    for (const TokenId id : ids) {
      if (id >= 0 && static_cast<size_t>(id) < model_.vocabulary) continue;
      fail<InvalidArgument>("token id ", id, " is outside the model's vocabulary of ", model_.vocabulary);
    }
    const size_t limit = model_.position_limit();
    if (limit > 0 && before + ids.size() > limit) {
      fail<InvalidArgument>("a sequence of ", before + ids.size(), " tokens is longer than the model's ", limit,
                            " positions");
    }
  }

  void check(std::span<const Request> requests) {
    seen_.clear();
    for (const Request& request : requests) {
      if (request.sequence == nullptr || request.sequence->state_.pool != pool_) {
        fail<InvalidArgument>("a request needs a sequence from this engine's new_sequence()");
      }
      if (request.ids.empty()) fail<InvalidArgument>("a request needs at least one token");
      check_ids(request.ids, request.sequence->size());
      seen_.push_back(request.sequence);
    }
    std::ranges::sort(seen_);
    if (std::ranges::adjacent_find(seen_) != seen_.end()) fail<InvalidArgument>("a sequence appears twice in one step");
  }

  void require_pages(size_t pages) const {
    if (pages <= pool_->available()) return;
    fail<OutOfMemory>("the cache has room for ", pool_->available() * page_positions, " more of its ",
                      pool_->capacity() * page_positions, " positions, but ", pages * page_positions,
                      " are needed: use fewer or shorter sequences, or a larger cache");
  }

  [[nodiscard]] bool uses_long_rope(size_t length) const {
    return !model_.rope.long_frequencies.empty() && length > model_.rope.base_length;
  }

  /// The positions to compute. That is all of them again if the new length changes the rotary frequencies.
  [[nodiscard]] Range positions_of(const Request& request) const {
    const SequenceState& state = request.sequence->state_;
    const size_t length = state.ids.size() + request.ids.size();
    return {uses_long_rope(length) == state.long_rope ? state.ids.size() : 0, length};
  }

  static Range pages_of(Range positions) {
    return {positions.first / page_positions, divide_up(positions.last, page_positions)};
  }

  [[nodiscard]] size_t pages_needed(const Request& request) const {
    const std::vector<PageId>& pages = request.sequence->state_.pages;
    size_t count = 0;
    for (const size_t index : indices(pages_of(positions_of(request)))) {
      count += index >= pages.size() || pool_->shared(pages[index]) ? 1 : 0;
    }
    return count;
  }

  /// Gives the sequence a page of its own for each of `positions`.
  void claim_pages(std::vector<PageId>& pages, Range positions) {
    for (const size_t index : indices(pages_of(positions))) {
      if (index == pages.size()) pages.push_back(pool_->acquire());
      if (!pool_->shared(pages[index])) continue;
      const PageId shared = std::exchange(pages[index], pool_->acquire());
      pool_->release(shared);
      if (index * page_positions < positions.first) plan_.copies.push_back({shared, pages[index]});
    }
  }

  void add(const Request& request) {
    SequenceState& state = request.sequence->state_;
    const Range positions = positions_of(request);
    const size_t known = state.ids.size();
    append(state, request.ids);
    claim_pages(state.pages, positions);
    state.long_rope = uses_long_rope(positions.last);

    size_t first_key = model_.document_end ? document_start(state.ids, positions.first, *model_.document_end) : 0;
    for (const size_t position : indices(positions)) {
      const bool full = plan_.pass_count == 0 || plan_.passes[plan_.pass_count - 1].tokens.size() == chunk_;
      Pass& pass = full ? new_pass() : plan_.passes[plan_.pass_count - 1];
      const size_t row = pass.tokens.size();
      if (full || position == positions.first)
        pass.runs.push_back({{row, row}, state.source_pages.data(), state.source_length});
      ++pass.runs.back().rows.last;
      pass.tokens.push_back({state.ids[position], position, first_key, state.pages.data(), state.long_rope});
      if (state.ids[position] == model_.document_end) first_key = position + 1;

      const auto want = [&](Rows rows, PassOutput& output, size_t& total) {
        if (position < known || positions.last - position > result_rows(rows, request.ids.size())) return;
        output.rows.push_back(static_cast<std::uint32_t>(row));
        ++total;
      };
      want(request.logits, pass.logits, plan_.logit_rows);
      want(request.hidden, pass.hidden, plan_.hidden_rows);
    }
  }

  /// Grows by leaps, so that decoding seldom allocates.
  void append(SequenceState& state, std::span<const TokenId> ids) {
    if (const size_t length = state.ids.size() + ids.size(); length > state.ids.capacity()) {
      std::vector<TokenId>& outgrown = outgrown_.emplace_back();
      outgrown.reserve(2 * length + 2048);
      outgrown.assign(state.ids.begin(), state.ids.end());
      outgrown.swap(state.ids);
    }
    state.pages.reserve(divide_up(state.ids.capacity(), page_positions));
    for (const TokenId id : ids) state.ids.push_back(id);
  }

  static size_t document_start(const std::vector<TokenId>& ids, size_t position, TokenId end) {
    while (position > 0 && ids[position - 1] != end) --position;
    return position;
  }

  void clear_plan() {
    plan_.copies.clear();
    plan_.pass_count = plan_.logit_rows = plan_.hidden_rows = 0;
  }

  Pass& new_pass() {
    if (plan_.pass_count == plan_.passes.size()) plan_.passes.emplace_back();
    Pass& pass = plan_.passes[plan_.pass_count++];
    pass.encodes = false;
    pass.tokens.clear();
    pass.runs.clear();
    pass.logits.rows.clear();
    pass.hidden.rows.clear();
    pass.logits.first_result = plan_.logit_rows;
    pass.hidden.first_result = plan_.hidden_rows;
    return pass;
  }

  const Architecture& model_;
  std::shared_ptr<PagePool> pool_;
  size_t chunk_;
  StepPlan plan_;
  std::vector<const Sequence*> seen_;
  std::vector<std::vector<TokenId>> outgrown_;  // Kept until all are admitted, for a request may be a view of them.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

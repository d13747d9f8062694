// From requests to passes: checks them, reserves their cache, and cuts them into chunks. It does no arithmetic.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/execute/pass.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// All that a step needs the ranks to do. Its vectors keep their room from step to step.
struct StepPlan {
  std::vector<Pass> passes;  ///< The first `pass_count` of them.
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
  /// `budget` is in the prices of `model_plan.cache`.
  Scheduler(const Architecture& model, const ModelPlan& model_plan, std::uint64_t budget, size_t chunk)
      : model_(model),
        graph_(model_plan.graph),
        kinds_(graph_.cache_kinds),
        decoder_page_bytes_(model_plan.cache.decoder_page_bytes),
        recurrent_(std::ranges::count(kinds_, true, &CacheKind::recurrent) > 0),
        pool_(std::make_shared<PagePool>(model_plan.cache.page_bytes, budget)),
        chunk_(chunk) {}

  [[nodiscard]] const StepPlan& plan() const { return plan_; }

  /// If the model has an encoder, `plan` is then its pass over `source`.
  Sequence open(std::span<const TokenId> source) {
    if (source.empty() == (model_.encoder_layers > 0)) {
      fail<InvalidArgument>(model_.name, source.empty() ? " needs source tokens for its encoder"
                                                        : " has no encoder to take source tokens");
    }
    check_ids(source, 0);
    const auto kind = static_cast<size_t>(std::ranges::find(kinds_, true, &CacheKind::source) - kinds_.begin());
    Sequence sequence({pool_, std::vector<PageTable>(kinds_.size()), kind, source.size()});
    if (source.empty()) return sequence;
    require_room(divide_up(source.size(), page_positions) * pool_->page_bytes(kind));

    clear_plan();
    Pass& pass = new_pass();
    std::vector<PageTable>& tables = sequence.state_.tables;
    claim_pages(kind, tables[kind], {0, source.size()}, pass);
    pass.encodes = true;
    pass.runs.push_back({{0, source.size()}, source.size()});
    for (const TokenId id : source) pass.tokens.push_back({id, pass.tokens.size(), 0, tables.data()});
    return sequence;
  }

  /// Appends the requests' tokens to their sequences, and plans the step. A refusal changes nothing.
  void admit(std::span<const Request> requests) {
    check(requests);
    std::uint64_t bytes = 0;
    for (const Request& request : requests) bytes += bytes_needed(request);
    require_room(bytes);

    clear_plan();
    for (const Request& request : requests) add(request);
    free_behind_windows();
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

  void require_room(std::uint64_t bytes) const {
    if (bytes <= pool_->available()) return;
    fail<OutOfMemory>("the cache has room for ", pool_->available() / decoder_page_bytes_ * page_positions,
                      " more of its ", pool_->budget() / decoder_page_bytes_ * page_positions, " positions, but ",
                      divide_up(bytes, decoder_page_bytes_) * page_positions,
                      " are needed: use fewer or shorter sequences, or a larger cache");
  }

  /// The positions to compute: the new ones, and before them any whose cache is of no use.
  [[nodiscard]] Range positions_of(const Request& request) const {
    const SequenceState& state = request.sequence->state_;
    const size_t length = state.ids.size() + request.ids.size();
    if (graph_.uses_long_rope(length) != state.long_rope) return {0, length};
    // After a cut, a recurrence goes back to the snapshot at the end of the page before.
    const bool rewinds = recurrent_ && state.computed != state.ids.size();
    const size_t start = rewinds ? round_down(state.ids.size(), page_positions) : state.ids.size();
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (kinds_[kind].first_read(start) < state.tables[kind].first) return {0, length};
    }
    return {start, length};
  }

  /// What a window keeps behind a sequence's end. It is more than the next token reads, so that taking back up to a
  /// page of tokens never means computing the whole sequence again, even if a recurrence goes back a further page.
  [[nodiscard]] size_t kept_positions(size_t kind) const {
    return kinds_[kind].lookback.value_or(0) + (recurrent_ ? 2 : 1) * page_positions;
  }

  static Range pages_of(Range positions) {
    return {positions.first / page_positions, divide_up(positions.last, page_positions)};
  }

  /// The most that a request adds at any one time. The pages that a window frees after one pass serve the next.
  [[nodiscard]] std::uint64_t bytes_needed(const Request& request) const {
    const Range written = pages_of(positions_of(request));
    std::uint64_t bytes = 0;
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (kinds_[kind].source) continue;
      const PageTable& table = request.sequence->state_.tables[kind];
      const auto unshared = [&](Range pages) {
        size_t count = 0;
        for (const size_t index : indices(intersect(pages, {table.first, table.pages.size()}))) {
          count += pool_->shared(kind, table.pages[index]) ? 0 : 1;
        }
        return count;
      };
      size_t pages = written.size() - unshared(written);
      if (kinds_[kind].lookback && pages > 1) {
        const size_t pass = std::min(chunk_, written.size() * page_positions);
        const size_t most = divide_up(kept_positions(kind) + pass, page_positions) + 1;
        pages = std::min(pages, most - std::min(most, unshared({0, table.pages.size()})));
      }
      bytes += pages * pool_->page_bytes(kind);
    }
    return bytes;
  }

  /// Gives a sequence a page of its own for each of `positions`.
  void claim_pages(size_t kind, PageTable& table, Range positions, Pass& pass) {
    std::vector<PageId>& pages = table.pages;
    for (const size_t index : indices(pages_of(positions))) {
      if (index == pages.size()) pages.push_back(pool_->acquire(kind, pass.moves));
      if (!pool_->shared(kind, pages[index])) continue;
      const PageId shared = std::exchange(pages[index], pool_->acquire(kind, pass.moves));
      pool_->release(kind, shared);
      if (index * page_positions < positions.first) pass.moves.push_back({kind, shared, pages[index]});
    }
  }

  /// Ends the planning of a pass. The pages that its sequences have left behind can then serve later passes.
  void free_behind_windows() {
    for (SequenceState* state : in_pass_) {
      for (size_t kind = 0; kind < kinds_.size(); ++kind) {
        if (!kinds_[kind].lookback) continue;
        PageTable& table = state->tables[kind];
        const size_t oldest = state->computed - std::min(state->computed, kept_positions(kind));
        while (table.first < oldest / page_positions) pool_->release(kind, table.pages[table.first++]);
      }
    }
    in_pass_.clear();
  }

  void add(const Request& request) {
    SequenceState& state = request.sequence->state_;
    const Range positions = positions_of(request);
    append(state, request.ids);
    state.long_rope = graph_.uses_long_rope(positions.last);
    for (size_t kind = 0; positions.first == 0 && kind < kinds_.size(); ++kind) {
      if (kinds_[kind].lookback) pool_->truncate(kind, state.tables[kind], 0);
    }
    for (state.computed = positions.first; state.computed < positions.last;) {
      const bool full = plan_.pass_count == 0 || plan_.passes[plan_.pass_count - 1].tokens.size() == chunk_;
      if (full) free_behind_windows();
      add_run(request, full ? new_pass() : plan_.passes[plan_.pass_count - 1]);
    }
  }

  /// Adds as many of the positions that remain as the pass has room for.
  void add_run(const Request& request, Pass& pass) {
    SequenceState& state = request.sequence->state_;
    const size_t length = state.ids.size();
    const Range positions =
        shifted({0, std::min(length - state.computed, chunk_ - pass.tokens.size())}, state.computed);
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (!kinds_[kind].source) claim_pages(kind, state.tables[kind], positions, pass);
    }
    pass.runs.push_back({shifted({0, positions.size()}, pass.tokens.size()), state.source_length});
    state.computed = positions.last;
    in_pass_.push_back(&state);

    size_t start = model_.document_end ? document_start(state.ids, positions.first, *model_.document_end) : 0;
    for (const size_t position : indices(positions)) {
      const size_t row = pass.tokens.size();
      pass.tokens.push_back({state.ids[position], position, start, state.tables.data(), state.long_rope});
      if (state.ids[position] == model_.document_end) start = position + 1;

      const auto want = [&](Rows rows, PassOutput& output, size_t& total) {
        if (length - position > result_rows(rows, request.ids.size())) return;
        output.rows.push_back(static_cast<std::uint32_t>(row));
        ++total;
      };
      want(request.logits, pass.logits, plan_.logit_rows);
      want(request.hidden, pass.hidden, plan_.hidden_rows);
    }
  }

  /// Reserves far more than it needs, so that decoding seldom allocates.
  void append(SequenceState& state, std::span<const TokenId> ids) {
    if (const size_t length = state.ids.size() + ids.size(); length > state.ids.capacity()) {
      std::vector<TokenId>& outgrown = outgrown_.emplace_back();
      outgrown.reserve(2 * length + 2048);
      outgrown.assign(state.ids.begin(), state.ids.end());
      outgrown.swap(state.ids);
    }
    for (PageTable& table : state.tables) table.pages.reserve(divide_up(state.ids.capacity(), page_positions));
    for (const TokenId id : ids) state.ids.push_back(id);
  }

  static size_t document_start(const std::vector<TokenId>& ids, size_t position, TokenId end) {
    while (position > 0 && ids[position - 1] != end) --position;
    return position;
  }

  void clear_plan() {
    in_pass_.clear();
    plan_.pass_count = plan_.logit_rows = plan_.hidden_rows = 0;
  }

  Pass& new_pass() {
    if (plan_.pass_count == plan_.passes.size()) plan_.passes.emplace_back();
    Pass& pass = plan_.passes[plan_.pass_count++];
    pass.encodes = false;
    pass.moves.clear();
    pass.tokens.clear();
    pass.runs.clear();
    pass.logits.rows.clear();
    pass.hidden.rows.clear();
    pass.logits.first_result = plan_.logit_rows;
    pass.hidden.first_result = plan_.hidden_rows;
    return pass;
  }

  const Architecture& model_;
  const Graph& graph_;
  const std::vector<CacheKind>& kinds_;
  size_t decoder_page_bytes_;
  bool recurrent_;
  std::shared_ptr<PagePool> pool_;
  size_t chunk_;
  StepPlan plan_;
  std::vector<const Sequence*> seen_;
  std::vector<SequenceState*> in_pass_;         // The one that is being planned.
  std::vector<std::vector<TokenId>> outgrown_;  // Kept until all are admitted, for a request may be a view of them.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// From requests to passes: checks them, reserves their cache, and cuts them into chunks. It does no arithmetic.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/state_planner.hpp"
#include "tensorshard/runtime/text_planner.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

constexpr size_t result_rows(Rows rows, size_t tokens) {
  return rows == Rows::all ? tokens : rows == Rows::last ? 1 : 0;
}

class StepPlanner {
 public:
  /// `budget` is in the prices of `model_plan.cache`.
  StepPlanner(const Architecture& model, const ModelPlan& model_plan, std::uint64_t budget, size_t chunk)
      : model_(model),
        graph_(model_plan.graph),
        kinds_(graph_.cache_kinds),
        decoder_page_bytes_(model_plan.cache.decoder_page_bytes),
        adapters_(std::max<size_t>(model_plan.adapters.size(), 1)),
        pool_(std::make_shared<PagePool>(model_plan.cache.page_bytes, budget)),
        states_(*pool_, kinds_, model_plan.cache),
        texts_(model, graph_, *pool_),
        plan_{.chunk = chunk} {}

  [[nodiscard]] const StepPlan& plan() const { return plan_; }

  [[nodiscard]] Room room() const {
    const auto lock = pool_->lock();
    return {.cache_bytes = pool_->budget(),
            .free_cache_bytes = pool_->available(),
            .cache_positions = positions_in(pool_->budget() - states_.bytes()),
            .chunk = plan_.chunk,
            .short_rope_length = graph_.short_rope_length(),
            .state_bytes = states_.bytes()};
  }

  [[nodiscard]] std::uint64_t bytes_for(const Request& request) const {
    const auto lock = pool_->lock();
    return bytes_needed(request.sequence->state_, request.ids.size()) +
           std::min(request.tentative, request.ids.size()) * states_.bytes();
  }

  [[nodiscard]] std::uint64_t bytes_for_new(size_t source_tokens, size_t tokens) const {
    return bytes_for_source(source_tokens) + bytes_needed({{}, std::vector<PageTable>(kinds_.size())}, tokens);
  }

  [[nodiscard]] std::uint64_t bytes_freed_by(const std::list<Sequence>& sequences) const {
    const auto lock = pool_->lock();
    return page_bytes_freed_by(sequences) + state_bytes_freed_by(sequences);
  }

  /// A state may be as large as the keys and values of thousands of positions. It counts as a few pages at most, or a
  /// limit that suits other models would hold hardly two conversations.
  [[nodiscard]] size_t positions_freed_by(const std::list<Sequence>& sequences) const {
    const auto lock = pool_->lock();
    const std::uint64_t states = state_bytes_freed_by(sequences) / std::max<std::uint64_t>(states_.bytes(), 1);
    const std::uint64_t price = std::min<std::uint64_t>(states_.bytes(), 4 * decoder_page_bytes_);
    return divide_up((page_bytes_freed_by(sequences) + states * price) * page_positions, decoder_page_bytes_);
  }

  [[nodiscard]] size_t reusable_tokens(const Sequence& sequence, size_t kept, size_t length) const {
    return first_computed(sequence.state_, kept, length);
  }

  /// If the model has an encoder, `plan` is then its pass over `source`.
  Sequence open(std::span<const TokenId> source, AdapterId adapter) {
    if (!model_.has_decoder()) model_.refuse_generating();
    if (model_.hears())
      fail<InvalidArgument>(model_.name, " takes audio for its encoder, not text or tokens: use transcribe");
    if (source.empty() == (model_.encoder_layers > 0)) {
      fail<InvalidArgument>(model_.name, source.empty() ? " needs source tokens for its encoder"
                                                        : " has no encoder to take source tokens");
    }
    check_ids(source, 0);
    return open_checked(source, adapter);
  }

  /// The same for an encoder that hears. `frames` must last until the plan has run.
  Sequence open_audio(MatrixView<const float> frames, AdapterId adapter) {
    if (!model_.hears()) fail<InvalidArgument>(model_.name, " takes no audio");
    const EncoderParts& parts = model_.encoder_parts;
    if (frames.rows != parts.audio_frames || frames.columns != parts.mel_bins) {
      fail<InvalidArgument>("this ", model_.name, " takes ", parts.audio_frames, " frames of ", parts.mel_bins,
                            " bins, not ", frames.rows, " of ", frames.columns);
    }
    Sequence sequence = open_checked(std::vector<TokenId>(frames.rows / op::Frames::stride), adapter);
    plan_.passes[0].frames = frames;
    return sequence;
  }

  /// Appends the requests' tokens to their sequences, and plans the step. A refusal changes nothing.
  void admit(std::span<const Request> requests) {
    check(requests);
    if (states_.bytes() > 0) shed_if_need_be(requests);
    const auto lock = pool_->lock();
    const std::uint64_t bytes = bytes_needed(requests);
    require_room(bytes);

    clear_plan();
    states_.begin_step(pool_->available() - bytes);
    for (const Request& request : requests) add(request);
    end_pass();
    outgrown_.clear();
  }

  /// Plans passes of whole texts, for a model with no decoder.
  void admit(std::span<const EncoderInput> texts, size_t pass_tokens) {
    if (model_.has_decoder()) fail<InvalidArgument>("this ", model_.name, " was loaded to generate: set Options::task");
    for (const EncoderInput& text : texts) {
      check_ids(text.ids, 0);
      texts_.check(text);
    }
    const auto lock = pool_->lock();
    for (const EncoderInput& text : texts) require_room(bytes_for_source(text.ids.size()));

    clear_plan();
    texts_.pack(texts, std::min(plan_.chunk, pass_tokens), plan_);
  }

  /// Takes back an admitted step whose results are of no use.
  static void withdraw(std::span<const Request> requests) {
    for (const Request& request : requests) request.sequence->truncate(request.sequence->size() - request.ids.size());
  }

  void check_sequence(const Sequence* sequence) const {
    if (sequence == nullptr || sequence->state_.pool != pool_)
      fail<InvalidArgument>("a request needs a sequence from this engine's new_sequence()");
  }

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

 private:
  Sequence open_checked(std::span<const TokenId> source, AdapterId adapter) {
    if (adapter >= adapters_) fail<InvalidArgument>("the sequence is from another engine, which has other adapters");
    const size_t kind = source_kind();
    Sequence sequence({pool_, std::vector<PageTable>(kinds_.size()), kind, source.size(), adapter});
    sequence.state_.snapshots.kind = states_.kind();
    if (source.empty()) return sequence;
    const auto lock = pool_->lock();
    require_room(bytes_for_source(source.size()));

    clear_plan();
    Pass& pass = plan_.new_pass();
    std::vector<PageTable>& tables = sequence.state_.tables;
    claim_pages(kind, tables[kind], {0, source.size()}, pass);
    pass.encodes = true;
    pass.runs.push_back({{0, source.size()}, source.size()});
    for (const TokenId id : source) pass.tokens.push_back({id, pass.tokens.size(), 0, tables.data(), false, adapter});
    return sequence;
  }

  [[nodiscard]] size_t source_kind() const {
    return static_cast<size_t>(std::ranges::find(kinds_, true, &CacheKind::source) - kinds_.begin());
  }

  [[nodiscard]] std::uint64_t bytes_for_source(size_t tokens) const {
    return tokens == 0 || kinds_.empty() ? 0 : divide_up(tokens, page_positions) * pool_->page_bytes(source_kind());
  }

  [[nodiscard]] size_t positions_in(std::uint64_t bytes) const { return bytes / decoder_page_bytes_ * page_positions; }

  [[nodiscard]] std::uint64_t page_bytes_freed_by(const std::list<Sequence>& sequences) const {
    return pool_->freed_by([&](const auto& visit) {
      for (const Sequence& sequence : sequences) {
        for (size_t kind = 0; kind < kinds_.size(); ++kind) {
          for (const PageId page : sequence.state_.tables[kind].held()) visit(kind, page);
        }
      }
    });
  }

  [[nodiscard]] std::uint64_t state_bytes_freed_by(const std::list<Sequence>& sequences) const {
    return pool_->freed_by([&](const auto& visit) {
      for (const Sequence& sequence : sequences) {
        for (const Snapshot& each : sequence.state_.snapshots.list) visit(states_.kind(), each.page);
      }
    });
  }

  void check(std::span<const Request> requests) {
    seen_.clear();
    for (const Request& request : requests) {
      check_sequence(request.sequence);
      if (request.ids.empty()) fail<InvalidArgument>("a request needs at least one token");
      check_ids(request.ids, request.sequence->size());
      seen_.push_back(request.sequence);
    }
    std::ranges::sort(seen_);
    if (std::ranges::adjacent_find(seen_) != seen_.end()) fail<InvalidArgument>("a sequence appears twice in one step");
  }

  /// No step is refused for the snapshots that its own sequences can do without.
  void shed_if_need_be(std::span<const Request> requests) {
    const auto fits = [&] {
      const auto lock = pool_->lock();
      return bytes_needed(requests) <= pool_->available();
    };
    if (fits()) return;
    for (const Request& request : requests) shed_snapshots(*request.sequence);
  }

  void require_room(std::uint64_t bytes) const {
    if (bytes <= pool_->available()) return;
    constexpr const char* remedy = " are needed: use fewer or shorter sequences, or a larger cache";
    if (states_.bytes() > 0) {
      fail<OutOfMemory>("the cache has ", pool_->available(), " of its ", pool_->budget(),
                        " bytes free, and each sequence's state takes ", states_.bytes(), ", but ", bytes, remedy);
    }
    fail<OutOfMemory>("the cache has room for ", positions_in(pool_->available()), " more of its ",
                      positions_in(pool_->budget()), " positions, but ",
                      positions_in(round_up(bytes, decoder_page_bytes_)), remedy);
  }

  /// The first position whose cache is of no use, if the sequence is cut to `kept` tokens and grows to `length`.
  [[nodiscard]] size_t first_computed(const SequenceState& state, size_t kept, size_t length) const {
    if (graph_.uses_long_rope(length) != state.long_rope) return 0;
    const size_t start = states_.bytes() > 0 ? state.snapshots.last_within(kept) : kept;
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (kinds_[kind].first_read(start) < state.tables[kind].first) return 0;
    }
    return start;
  }

  /// The positions to compute for `added` more tokens.
  [[nodiscard]] Range positions_of(const SequenceState& state, size_t added) const {
    const size_t length = state.ids.size() + added;
    return {first_computed(state, state.ids.size(), length), length};
  }

  /// What a window keeps behind a sequence's end. It is more than the next token reads, so that taking back up to a
  /// page of tokens never means computing the whole sequence again, even if a recurrence goes back a further page.
  [[nodiscard]] size_t kept_positions(size_t kind) const {
    return kinds_[kind].lookback.value_or(0) + (states_.bytes() > 0 ? 2 : 1) * page_positions;
  }

  static Range pages_of(Range positions) {
    return {positions.first / page_positions, divide_up(positions.last, page_positions)};
  }

  /// The most that a request adds at any one time. The pages that a window frees after one pass serve the next.
  [[nodiscard]] std::uint64_t bytes_needed(const SequenceState& state, size_t added) const {
    const Range positions = positions_of(state, added), written = pages_of(positions);
    std::uint64_t bytes = states_.bytes_needed(state.snapshots, positions.first);
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (!kinds_[kind].grows()) continue;
      const PageTable& table = state.tables[kind];
      const auto unshared = [&](Range pages) {
        size_t count = 0;
        for (const size_t index : indices(intersect(pages, {table.first, table.pages.size()}))) {
          count += pool_->shared(kind, table.pages[index]) ? 0 : 1;
        }
        return count;
      };
      size_t pages = written.size() - unshared(written);
      if (kinds_[kind].lookback && pages > 1) {
        const size_t pass = std::min(plan_.chunk, written.size() * page_positions);
        const size_t most = divide_up(kept_positions(kind) + pass, page_positions) + 1;
        pages = std::min(pages, most - std::min(most, unshared({0, table.pages.size()})));
      }
      bytes += pages * pool_->page_bytes(kind);
    }
    return bytes;
  }

  [[nodiscard]] std::uint64_t bytes_needed(std::span<const Request> requests) const {
    std::uint64_t bytes = 0;
    for (const Request& request : requests) bytes += bytes_needed(request.sequence->state_, request.ids.size());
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
  void end_pass() {
    states_.end_pass();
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
    const Range positions = positions_of(state, request.ids.size());
    append(state, request.ids);
    state.long_rope = graph_.uses_long_rope(positions.last);
    for (size_t kind = 0; positions.first == 0 && kind < kinds_.size(); ++kind) {
      if (kinds_[kind].lookback) pool_->truncate(kind, state.tables[kind], 0);
    }
    if (request.ids.size() - 1 > request.tentative) state.prompt_end = positions.last;
    states_.resume(state.snapshots, positions.first, rule_of(request));
    for (state.computed = positions.first; state.computed < positions.last;) {
      const bool full = plan_.pass_count == 0 || plan_.passes[plan_.pass_count - 1].tokens.size() == plan_.chunk;
      if (full) end_pass();
      add_run(request, full ? plan_.new_pass() : plan_.passes[plan_.pass_count - 1]);
    }
  }

  /// Once the request's tokens have been appended.
  [[nodiscard]] SnapshotRule rule_of(const Request& request) const {
    const SequenceState& state = request.sequence->state_;
    return {state.ids.size(), request.tentative, state.prompt_end, states_.spacing()};
  }

  /// Adds as many of the positions that remain as the pass has room for.
  void add_run(const Request& request, Pass& pass) {
    SequenceState& state = request.sequence->state_;
    const size_t length = state.ids.size();
    const Range positions =
        shifted({0, std::min(length - state.computed, plan_.chunk - pass.tokens.size())}, state.computed);
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (kinds_[kind].grows()) claim_pages(kind, state.tables[kind], positions, pass);
    }
    pass.runs.push_back({shifted({0, positions.size()}, pass.tokens.size()), state.source_length});
    if (states_.bytes() > 0) states_.add_legs(state.snapshots, rule_of(request), positions, pass);
    state.computed = positions.last;
    in_pass_.push_back(&state);

    size_t start = model_.document_end ? document_start(state.ids, positions.first, *model_.document_end) : 0;
    for (const size_t position : indices(positions)) {
      const size_t row = pass.tokens.size();
      pass.tokens.push_back(
          {state.ids[position], position, start, state.tables.data(), state.long_rope, state.adapter});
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
    if (states_.bytes() > 0) state.snapshots.list.reserve(states_.most_snapshots(state.ids.capacity()));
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

  const Architecture& model_;
  const Graph& graph_;
  const std::vector<CacheKind>& kinds_;
  size_t decoder_page_bytes_;
  size_t adapters_;
  std::shared_ptr<PagePool> pool_;
  StatePlanner states_;
  TextPlanner texts_;
  StepPlan plan_;
  std::vector<const Sequence*> seen_;
  std::vector<SequenceState*> in_pass_;         // The one that is being planned.
  std::vector<std::vector<TokenId>> outgrown_;  // Kept until all are admitted, for a request may be a view of them.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

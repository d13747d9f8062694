// What the kernels need to know of a pass's tokens, in one buffer of words. The host works it out by the operations'
// own rules, so that no kernel repeats them.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorshard/device/step_needs.hpp"
#include "tensorshard/runtime/execute/pass.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

class PassTables {
 public:
  [[gnu::cold]] PassTables(const ModelPlan& plan, Queue& queue) : graph_(plan.graph), queue_(queue) {
    words_.reserve(size_t{1} << 16U);
    sights_.reserve(graph_.cache_entries.size() + 1);
    places_.resize(std::max(plan.encoder.steps.size(), plan.decoder.steps.size()));
  }

  void upload(const Program& program, const Pass& pass) {
    words_.assign(pass.logits.rows.begin(), pass.logits.rows.end());
    sights_.clear();
    for (size_t index = 0; index < program.steps.size(); ++index) {
      const Step& step = program.steps[index];
      if (!step.on_device) continue;
      if (const auto* attention = operation_of<op::Attend>(step)) places_[index] = find_sight(*attention, pass);
      if (const auto* scale = operation_of<op::QueryScale>(step)) {
        places_[index] = words_.size();
        for (const PassToken& token : pass.tokens)
          words_.push_back(std::bit_cast<std::uint32_t>(scale->at(token.position)));
      }
    }
    if (words_.capacity() > room_) {
      memory_ = queue_.allocate(words_.capacity() * sizeof(std::uint32_t));
      room_ = words_.capacity();
    }
    queue_.write(memory_.get(), std::as_bytes(std::span(words_)));
  }

  /// It starts with the rows that want logits.
  [[nodiscard]] cl_mem memory() const { return memory_.get(); }
  /// For a step of an `op::Attend`.
  [[nodiscard]] const TokenTable& tokens(size_t step) const { return sights_[places_[step]].table; }
  /// For a step of an `op::QueryScale`: each row's factor, in every column.
  [[nodiscard]] DeviceView factors(size_t step) const { return DeviceView{memory(), places_[step], 1}.spread(); }

 private:
  /// Serves all the layers whose tokens see the same keys in the same pages.
  struct Sight {
    op::Attend::Mask mask;
    size_t window;
    size_t kind;
    TokenTable table;
  };

  size_t find_sight(const op::Attend& attention, const Pass& pass) {
    const size_t kind = graph_.cache_entries[attention.cache].kind;
    for (size_t index = 0; index < sights_.size(); ++index) {
      const Sight& known = sights_[index];
      if (known.mask == attention.mask && known.window == attention.window && known.kind == kind) return index;
    }
    TokenTableWriter writer(words_, pass.tokens.size());
    for (const PassRun& run : pass.runs) {
      const auto position_of = [&](size_t row) { return pass.tokens[row].position; };
      const auto keys_of = [&](size_t row) {
        return attention.visible_keys(position_of(row), pass.tokens[row].document_start, run.source_length);
      };
      writer.add(run.rows, pass.tokens[run.rows.first].tables[kind].pages, position_of, keys_of);
    }
    sights_.push_back({attention.mask, attention.window, kind, writer.table});
    return sights_.size() - 1;
  }

  const Graph& graph_;
  Queue& queue_;
  std::vector<std::uint32_t> words_;
  std::vector<Sight> sights_;
  std::vector<size_t> places_;  // For each step: among the sights, or the words.
  DeviceMemory memory_;
  size_t room_ = 0;  // In words.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

// The parts of a model that go to a device whole or not at all: each layer, its routed experts, and the head.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/device/step_needs.hpp"
#include "tensorshard/runtime/execute/accelerator.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// The stages are the layers, an encoder's first, and then the head with all else that follows a layer. What comes
/// before the first layer stays with the embedding, on the host.
class Stages {
 public:
  [[gnu::cold]] Stages(ModelPlan& plan, std::uint64_t largest_buffer) : plan_(plan) {
    size_t layers = 0;
    for (const Node& node : plan.graph.nodes) layers = std::max(layers, node.layer ? *node.layer + 1 : 0);
    stages_.resize(layers + 1);
    for (Program* program : {&plan.encoder, &plan.decoder}) {
      bool after_layer = false;
      for (Step& step : program->steps) {
        if (stays_on_host(step)) continue;
        after_layer = after_layer || step.node->layer.has_value();
        if (after_layer) add(step, stages_[step.node->layer.value_or(layers)], obstacle_of(step, plan, largest_buffer));
      }
    }
  }

  [[nodiscard]] size_t count() const { return stages_.size(); }

  /// Puts on the device whatever it can run of the first `wanted` stages. Returns whether that is anything.
  [[gnu::cold]] bool mark(size_t wanted, bool with_experts) {
    for (size_t index = 0; index < count(); ++index) stages_[index].dense.decide(index < wanted);
    keep_caches_together();
    for (Stage& stage : stages_) {
      stage.experts.decide(with_experts && stage.dense.on_device);
      for (const Part* part : {&stage.dense, &stage.experts}) {
        for (Step* step : part->steps) step->on_device = part->on_device;
      }
    }
    return std::ranges::any_of(stages_, [](const Stage& stage) { return stage.dense.on_device; });
  }

  /// Once the marks are final: tells the host what it need not hold, and `result` what went where.
  [[gnu::cold]] void settle(DevicePlan& result) const {
    release_host_matrices();
    release_host_cache();
    bool experts_on_host = false;
    for (size_t layer = 0; layer + 1 < count(); ++layer) {
      const Stage& stage = stages_[layer];
      if (stage.dense.on_device) result.layers.push_back(layer);
      if (stage.experts.on_device) result.expert_layers.push_back(layer);
      experts_on_host =
          experts_on_host || (stage.dense.on_device && !stage.experts.on_device && stage.experts.exists());
    }
    result.head = stages_.back().dense.on_device;
    const char* without = result.expert_layers.empty() ? " (without experts)" : " (without some experts)";
    result.summary = in_words(result.layers, result.head, experts_on_host ? without : "");
    list_fallbacks(&Stage::dense, "", result.notes);
    list_fallbacks(&Stage::experts, "the experts of ", result.notes);
    if (count() == 1) result.notes.emplace_back("the CPU runs the whole model: no device kernel runs its layers");
  }

 private:
  struct Part {
    std::vector<Step*> steps;
    std::string obstacle;
    bool on_device = false;
    std::string fallback;  // Why not, if it was wanted there.

    [[nodiscard]] bool exists() const { return !steps.empty(); }
    void decide(bool wanted) {
      fallback = wanted ? obstacle : "";
      on_device = wanted && exists() && obstacle.empty();
    }
  };

  struct Stage {
    Part dense, experts;
    std::vector<CacheId> caches;
  };

  static void add(Step& step, Stage& stage, std::string obstacle) {
    Part& part = is_step_of<op::Experts>(step) ? stage.experts : stage.dense;
    part.steps.push_back(&step);
    if (part.obstacle.empty()) part.obstacle = std::move(obstacle);
    if (const auto* attention = operation_of<op::Attend>(step)) stage.caches.push_back(attention->cache);
  }

  /// Some layers read the keys and values of an earlier one, so all that use a cache entry must be in one place.
  void keep_caches_together() {
    std::vector<bool> on_host(plan_.graph.cache_entries.size());
    for (bool changed = true; std::exchange(changed, false);) {
      for (const Stage& stage : stages_) {
        for (const CacheId entry : stage.caches) on_host[entry] = on_host[entry] || !stage.dense.on_device;
      }
      for (Stage& stage : stages_) {
        if (!stage.dense.on_device || std::ranges::none_of(stage.caches, [&](CacheId id) { return on_host[id]; }))
          continue;
        stage.dense.on_device = false;
        stage.dense.fallback = "a layer on the CPU shares the same keys and values";
        changed = true;
      }
    }
  }

  /// A matrix that both use, such as a tied embedding, is on both.
  void release_host_matrices() const {
    for (const bool on_host : {false, true}) {
      for (const Program* program : {&plan_.encoder, &plan_.decoder}) {
        for (const Step& step : program->steps) {
          if (step.on_device != on_host) set_on_host(step, on_host);
        }
      }
    }
  }

  /// The host's pages lose the device's entries, but keep their prices.
  void release_host_cache() const {
    std::vector<CacheEntry> entries = plan_.graph.cache_entries;
    for_device_steps(plan_, [&](const Step& step) {
      if (const auto* attention = operation_of<op::Attend>(step)) entries[attention->cache].split.width = 0;
    });
    plan_.cache.layouts = CacheCosts(plan_.graph.cache_kinds, entries, plan_.attention, plan_.partition).layouts;
  }

  void set_on_host(const Step& step, bool on_host) const {
    for (const Stack& stack : stacks_of(step, plan_.graph)) {
      for (size_t index = 0; index < stack.count; ++index) plan_.graph.table.matrices[stack[index]].on_host = on_host;
    }
  }

  /// "layers 0-2, 4 and the head"
  static std::string in_words(const std::vector<size_t>& layers, bool head, const char* remark = "") {
    if (layers.empty()) return head ? "the head" : "nothing";
    std::string words = layers.size() == 1 ? "layer " : "layers ";
    for (Range run; run.last < layers.size();) {
      run = {run.last, run.last + 1};
      while (run.last < layers.size() && layers[run.last] == layers[run.last - 1] + 1) ++run.last;
      words += concat(run.first > 0 ? ", " : "", layers[run.first]);
      if (run.size() > 1) words += concat("-", layers[run.last - 1]);
    }
    return concat(words, remark, head ? " and the head" : "");
  }

  /// One sentence for each reason.
  void list_fallbacks(Part Stage::* part, const char* prefix, std::vector<std::string>& sentences) const {
    std::vector<std::string> seen{""};
    for (const Stage& first : stages_) {
      const std::string& reason = (first.*part).fallback;
      if (std::ranges::count(seen, reason) > 0) continue;
      seen.push_back(reason);
      std::vector<size_t> layers;
      for (size_t layer = 0; layer + 1 < count(); ++layer) {
        if ((stages_[layer].*part).fallback == reason) layers.push_back(layer);
      }
      const bool head = (stages_.back().*part).fallback == reason;
      sentences.push_back(concat("the CPU runs ", prefix, in_words(layers, head), ": ", reason));
    }
  }

  ModelPlan& plan_;
  std::vector<Stage> stages_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

// The adapter that a run learns: which modules have a term of low rank, and what each starts from.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/runtime/adapters/binding.hpp"
#include "tensorshard/train/roster.hpp"
#include "tensorshard/train/saves/starting_values.hpp"
#include "tensorshard/train/student.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class LearntAdapter {
 public:
  /// Adds the terms to `roster`, in which all is frozen, and thaws a classifier's head.
  [[gnu::cold]] LearntAdapter(const Student& student, const Graph& graph, const TrainOptions& options, Roster& roster)
      : modules(student.module_names(graph)) {
    for (ParameterId id = 0; id < modules.size(); ++id)
      roster.entries[id].frozen =
          !student.is_in_head(roster.parameters[id]) || roster.parameters[id].name.starts_with("pooler");
    const std::vector<ParameterId> linear = linear_layers(student, graph);
    if (!options.lora.start.empty()) {
      continue_from(options.lora.start, student, graph, linear, roster);
      return;
    }
    const LoraOptions& lora = options.lora;
    const auto rank = static_cast<double>(lora.rank);
    for (const ParameterId id : chosen(lora.targets, linear)) {
      const LowRankTerm term =
          add_term(id, lora.rank, static_cast<float>(lora.alpha > 0 ? lora.alpha / rank : 2), roster);
      first_values[term.a] = uniform(roster.parameters[term.a], options.seed);
      first_values[term.b] = filled(roster.parameters[term.b], 0);
    }
  }

  std::vector<std::string> modules;  ///< By the `ParameterId`s of the graph.
  std::vector<ParameterId> targets;
  std::map<ParameterId, TensorPointer> first_values;

 private:
  static constexpr size_t most_rank = 4096;

  /// Those that take an adapter at run time, without the head.
  static std::vector<ParameterId> linear_layers(const Student& student, const Graph& graph) {
    std::vector<ParameterId> ids;
    for (const Node& node : graph.nodes) {
      const auto* projection = std::get_if<op::Project>(&node.operation);
      if (projection == nullptr) continue;
      for (const Module& module : graph.table.modules_in(projection->modules)) {
        const Parameter& parameter = graph.table.parameters[module.weight];
        if (parameter.role == Parameter::Role::matrix && parameter.shape.size() == 2 && !student.is_in_head(parameter))
          ids.push_back(module.weight);
      }
    }
    return ids;
  }

  [[nodiscard]] std::vector<ParameterId> chosen(const std::vector<std::string>& ends,
                                                const std::vector<ParameterId>& linear) const {
    std::vector<ParameterId> ids = ends.empty() ? linear : std::vector<ParameterId>();
    for (const std::string& end : ends) {
      const size_t before = ids.size();
      std::vector<std::string> known;
      for (const ParameterId id : linear) {
        if (end == "all-linear" || concat(".", modules[id]).ends_with(concat(".", end))) ids.push_back(id);
        intern(known, modules[id].substr(modules[id].rfind('.') + 1));
      }
      if (ids.size() == before) {
        fail<InvalidArgument>("the LoRA target \"", end,
                              "\" is none of this model's linear layers: ", comma_list(known),
                              ". The embedding, the head, routers and routed experts stay frozen");
      }
    }
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

  LowRankTerm add_term(ParameterId id, size_t rank, float scale, Roster& roster) {
    if (rank > most_rank) fail<InvalidArgument>("a LoRA rank may be at most ", most_rank, ", not ", rank);
    const Parameter weight = roster.parameters[id];
    const std::string module = weight.name.substr(0, weight.name.rfind('.'));
    const size_t outputs = weight.shape[weight.transposed ? 1 : 0], inputs = weight.shape[weight.transposed ? 0 : 1];
    const LowRankTerm term{roster.add(id, {module + ".lora_A.weight", {rank, inputs}}),
                           roster.add(id, {module + ".lora_B.weight", {outputs, rank}}), scale};
    targets.push_back(id);
    return roster.entries[id].term = term;
  }

  [[noreturn]] static void refuse(const std::filesystem::path& folder, const TensorChange& change) {
    fail<Unsupported>(
        folder, " has ", change.lora && !change.lora->magnitudes.empty() ? change.lora->magnitudes : change.example(),
        ", but only plain LoRA on linear layers can be trained further: merge the adapter, and train that model");
  }

  void continue_from(const std::filesystem::path& folder, const Student& student, const Graph& graph,
                     const std::vector<ParameterId>& linear, Roster& roster) {
    const auto bound = std::make_shared<const BoundAdapter>(folder, student.model, graph.table);
    const std::shared_ptr<const Checkpoint> weights(bound, bound->file.weights.get());
    if (!bound->file.changes.empty()) refuse(folder, bound->file.changes.begin()->second);
    for (ParameterId id = 0; id < modules.size(); ++id) {
      const TensorChange& change = bound->of(id).any() ? bound->of(id) : bound->of_multiplied(id);
      if (!change.any()) continue;
      if (!change.lora && !roster.entries[id].frozen) {
        first_values[id] = make_tensor<TensorOfCheckpoint>(weights, change.saved);
        continue;
      }
      if (!change.lora || !change.saved.empty() || !change.lora->magnitudes.empty() ||
          std::ranges::count(linear, id) == 0)
        refuse(folder, change);
      const LowRankTerm term = add_term(id, change.lora->rank, change.lora->scale, roster);
      first_values[term.a] = make_tensor<TensorOfCheckpoint>(weights, change.lora->a);
      first_values[term.b] = make_tensor<TensorOfCheckpoint>(weights, change.lora->b);
    }
    if (targets.empty()) fail<Unsupported>(folder, " has no LoRA on a linear layer, so there is no adapter to train");
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

// What a compression config asks of each parameter of one model.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/checkpoint/adapter/module_pattern.hpp"
#include "tensorshard/checkpoint/packed/quantization.hpp"
#include "tensorshard/checkpoint/sharded/manifest.hpp"
#include "tensorshard/runtime/sensitive_matrices.hpp"
#include "tensorshard/train/compress/config.hpp"
#include "tensorshard/train/compress/masks.hpp"
#include "tensorshard/train/compress/quantizers.hpp"
#include "tensorshard/train/roster.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

struct Treatment {
  size_t outputs = 0, inputs = 0;
  std::optional<WeightQuantizer> weights{};
  std::optional<InputQuantizer> activations{};
  std::vector<Pruning> prunings{};  ///< A bias shares that of its module's rows.

  [[nodiscard]] bool has_own_format() const { return weights && weights->scheme == WeightQuantizer::Scheme::own; }
  /// Whether a saved model has other values than the masters. Loading rounds to our own formats by itself.
  [[nodiscard]] bool changes_saved_weights() const { return !prunings.empty() || (weights && !has_own_format()); }
};

class CompressionPlan {
 public:
  /// Adds the scores and masks to `roster`. `modules` has transformers' name for the module of each of the graph's
  /// parameters.
  [[gnu::cold]] CompressionPlan(const CompressionConfig& config, const Graph& graph,
                                const std::vector<std::string>& modules, Roster& roster, size_t steps,
                                const WarningCallback& warn) {
    const Planner planner{graph, modules, roster, *this};
    for (const std::string_view name :
         {"weight_quantization", "activation_quantization", "sparse_pruning", "row_pruning", "head_pruning"}) {
      const std::optional<Technique> technique = config.technique(name);
      if (!technique) continue;
      planner.add(name, *technique);
      if (technique->first_step >= steps)
        report(warn, concat(name, " has a schedule_offset of ", technique->first_step, ", so none of the ", steps,
                            " steps learns with it"));
    }
    const auto falls_short = [&](const auto& entry) {
      const std::optional<WeightQuantizer>& own = entry.second.weights;
      return own && own->bits_after(steps) > own->target_bits;
    };
    if (std::ranges::any_of(treatments, falls_short))
      report(warn,
             concat("weight_quantization does not reach its target_bits in ", steps, " steps: shorten its period"));
  }

  std::map<ParameterId, Treatment> treatments;
  std::string own_dtype;  ///< The one of ours that the weights are trained for, if any.
  bool prunes_rows = false;

 private:
  struct Planner {
    void add(std::string_view name, const Technique& technique) const {
      const Config& shared = technique.shared;
      const bool of_weights = name == "weight_quantization";
      const size_t type =
          of_weights ? require_choice(shared, "quantization_type", {"symmetric", "asymmetric", "int4", "int8"}) : 0;
      if (type >= 2) return add_own_format(technique, type == 2 ? 4 : 8);
      if (technique.groups.empty()) shared.refuse("enabled", "it needs \"different_groups\", which name its modules");
      std::vector<bool> taken(modules.size());
      for (const Config& group : technique.groups) {
        for (const Module& module : matches(group, of_weights, taken)) {
          const Config parameters = group.child("params");
          if (of_weights) {
            add_weight_quantizer(technique, parameters, module.weight, /*symmetric=*/type == 0);
          } else if (name == "activation_quantization") {
            add_input_quantizer(technique, parameters, module.weight);
          } else {
            add_pruning(name, technique, parameters, module);
          }
        }
      }
    }

    [[nodiscard]] bool is_table(ParameterId id) const {
      return graph.table.parameters[id].role == Parameter::Role::floats ||
             id == graph.table.matrices[0].parts[0][0].weight;
    }

    /// The linear layers, and perhaps the embeddings, in whose names one of the group's patterns is found.
    [[nodiscard]] std::vector<Module> matches(const Config& group, bool tables, std::vector<bool>& taken) const {
      std::vector<Module> all = graph.table.modules, found;
      for (const Node& node : graph.nodes) {
        const auto* positions = std::get_if<op::Positions>(&node.operation);
        if (positions != nullptr && std::ranges::count(all, positions->table, &Module::weight) == 0)
          all.push_back({positions->table});
      }
      for (const std::string& pattern : group.get<std::vector<std::string>>("modules", {"*"})) {
        const size_t before = found.size();
        for (const Module& module : all) {
          const auto fits =
              ModulePattern::matches(pattern == "*" ? ".*" : concat(".*(", pattern, ").*"), modules[module.weight]);
          if (!fits)
            group.refuse("modules", concat("\"", pattern, "\" is malformed or too complex: list the modules by name"));
          if (!*fits || (!tables && is_table(module.weight))) continue;
          if (taken[module.weight])
            group.refuse("modules", concat(modules[module.weight], " is named twice for one technique"));
          taken[module.weight] = true;
          found.push_back(module);
        }
        if (found.size() == before) {
          group.refuse("modules", concat("\"", pattern, "\" is in the name of no linear layer, such as ",
                                         modules[graph.table.modules[graph.table.modules.size() / 2].weight]));
        }
      }
      if (found.empty()) group.refuse("modules", "it names no module");
      return found;
    }

    [[nodiscard]] Treatment& treatment(ParameterId id) const {
      const Parameter& parameter = graph.table.parameters[id];
      Treatment& own = plan.treatments[id];
      own.outputs = parameter.transposed ? parameter.columns() : parameter.rows();
      own.inputs = parameter.transposed ? parameter.rows() : parameter.columns();
      return own;
    }

    void add_weight_quantizer(const Technique& technique, const Config& parameters, ParameterId id,
                              bool symmetric) const {
      using Scheme = WeightQuantizer::Scheme;
      const Config& shared = technique.shared;
      if (const Config mixed = shared.child("fp16_mixed_quantize"); mixed.get("enabled", false))
        mixed.refuse("enabled", "blending quantised and plain weights is not supported");
      Treatment& own = treatment(id);
      const bool in_forward = shared.get("quantize_weight_in_forward", false);
      const size_t target = parameters.count("target_bits");
      const WeightQuantizer& made = own.weights.emplace(
          WeightQuantizer{symmetric ? Scheme::symmetric : Scheme::asymmetric, technique.first_step,
                          parameters.count("start_bits", target), target,
                          in_forward ? std::nullopt : std::optional(parameters.get<size_t>("quantization_period", 1)),
                          in_forward && is_table(id) ? own.outputs : shared.count("quantize_groups", 1),
                          require_choice(shared, "rounding", {"nearest", "stochastic"}) == 1 && !in_forward});
      if (made.start_bits < target || made.start_bits > 16)
        parameters.refuse("start_bits", "it must be from target_bits to 16");
      if (target <= 2 && (!symmetric || made.stochastic))
        parameters.refuse("target_bits", "one or two bits are symmetric, and round to the nearest");
      if (own.outputs * own.inputs % made.groups != 0)
        shared.refuse("quantize_groups",
                      concat("they do not divide the ", own.outputs * own.inputs, " weights of ", modules[id]));
    }

    /// Each matrix gets the bits that loading gives it.
    void add_own_format(const Technique& technique, size_t bits) const {
      for (const std::string& key : technique.shared.keys()) {
        if (!is_listed(key, "enabled schedule_offset quantization_type"))
          technique.shared.refuse(key, "int4 and int8 have their own groups and rounding");
      }
      if (!technique.groups.empty())
        technique.shared.refuse("quantization_type", "it takes all matrices, so leave out \"different_groups\"");
      plan.own_dtype = concat("int", bits);
      const std::vector<bool> sensitive = sensitive_matrices(graph);
      for (MatrixId id = 0; id < sensitive.size(); ++id) {
        const MatrixSpec& matrix = graph.table.matrices[id];
        const size_t own_bits = bits == 4 && (matrix.vocabulary || sensitive[id]) ? 6 : bits;
        WeightQuantizer quantizer{WeightQuantizer::Scheme::own, technique.first_step, own_bits, own_bits};
        if (matrix.head && matrix.split.inputs.width >= outlier_columns)
          quantizer.outlier_gain = matrix.head->input_gain;
        for (const std::vector<RowRun>& part : matrix.parts) {
          for (const RowRun& run : part) treatment(run.weight).weights = quantizer;
        }
      }
    }

    void add_input_quantizer(const Technique& technique, const Config& parameters, ParameterId id) const {
      const size_t bits = parameters.count("bits");
      if (bits != 4 && bits != 8) parameters.refuse("bits", "activations have 4 or 8");
      treatment(id).activations = {
          technique.first_step, bits,
          require_choice(technique.shared, "quantization_type", {"symmetric", "asymmetric"}) == 0,
          require_choice(technique.shared, "range_calibration", {"dynamic", "static"}) == 1};
    }

    void add_pruning(std::string_view name, const Technique& technique, const Config& parameters,
                     const Module& module) const {
      using enum Pruning::Unit;
      const Config& shared = technique.shared;
      Treatment& own = treatment(module.weight);
      Pruning pruning{weight, own.outputs, own.inputs, parameters.get<double>("dense_ratio"), technique.first_step};
      if (pruning.ratio <= 0 || pruning.ratio > 1) parameters.refuse("dense_ratio", "it must be above 0 and at most 1");
      if (name == "head_pruning") {
        require_choice(shared, "method", {"topk"});
        pruning = {head, 1, shared.count("num_heads"), pruning.ratio, pruning.first_step, true};
        if (own.inputs % pruning.columns != 0)
          shared.refuse("num_heads",
                        concat("they do not divide the ", own.inputs, " inputs of ", modules[module.weight]));
      } else {
        pruning.learnt = require_choice(shared, "method", {"l1", "topk"}) == 1;
      }
      for (const char* key : {"schedule_offset_stride", "block_pattern", "dense_ratio", "excluded_modules"}) {
        if (shared.has(key)) shared.refuse(key, "here it is for the method snip_momentum, which is not supported");
      }
      if (name == "row_pruning") {
        pruning.unit = row;
        pruning.columns = 1;
        plan.prunes_rows = true;
      }
      const std::string role = concat(name.substr(0, name.find('_')), pruning.learnt ? "_scores" : "_mask");
      pruning.tensor =
          roster.add(module.weight, {.name = companion_name(graph.table.parameters[module.weight].name, role),
                                     .shape = pruning.tensor_shape(),
                                     .trained = pruning.learnt});
      own.prunings.push_back(pruning);
      if (pruning.unit == row && module.bias != no_parameter) treatment(module.bias).prunings.push_back(pruning);
    }

    const Graph& graph;
    const std::vector<std::string>& modules;
    Roster& roster;
    CompressionPlan& plan;
  };
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

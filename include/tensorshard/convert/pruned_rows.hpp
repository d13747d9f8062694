// Narrowing the MLPs of a model in which pruning has left whole rows zero.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/convert/described.hpp"
#include "tensorshard/convert/published_form.hpp"
#include "tensorshard/runtime/model_folder.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Some rows, or some columns, of a matrix or a vector.
class Selection final : public ComputedTensor {
 public:
  Selection(TensorPointer source, size_t axis, std::vector<size_t> kept)
      : ComputedTensor(narrowed(source->info(), axis, kept.size())),
        source_(std::move(source)),
        axis_(axis),
        kept_(std::move(kept)) {}

 private:
  static TensorInfo narrowed(TensorInfo info, size_t axis, size_t count) {
    info.shape[axis] = count;
    return info;
  }

  void compute(Block slice, MatrixView<float> out) const override {
    std::vector<float> whole(source_->info().columns());
    for (size_t row = 0; row < out.rows; ++row) {
      const size_t from = axis_ == 0 ? kept_[slice.rows.first + row] : slice.rows.first + row;
      source_->read({{from, from + 1}, {0, whole.size()}},
                    Destination::floats({whole.data(), 1, whole.size(), whole.size()}));
      for (const size_t column : indices(slice.columns))
        out[row][column - slice.columns.first] = whole[axis_ == 1 ? kept_[column] : column];
    }
  }

  TensorPointer source_;
  size_t axis_;
  std::vector<size_t> kept_;
};

/// A config has one width for all its dense MLPs, so each keeps as many features as the one that has most left.
class NarrowedModel {
 public:
  /// `all` are float32. If the config cannot say the new width, they stay, and `narrowed` is false.
  [[gnu::cold]] NarrowedModel(std::unique_ptr<Checkpoint> all, Config given, const std::vector<Family>& families)
      : config(std::move(given)), source_(std::move(all)) {
    for (const auto& entry : source_->tensors())
      tensors_[entry.first] = make_tensor<TensorOfCheckpoint>(source_, entry.first);
    const Graph graph = graph_of(config, families);
    const std::vector<Mlp> mlps = mlps_of(graph);
    for (const Mlp& mlp : mlps) {
      old_width = std::max(old_width, mlp.dead.size());
      width = std::max<size_t>(width, static_cast<size_t>(std::ranges::count(mlp.dead, false)));
    }
    if (width == 0 || width == old_width) return;
    NamedTensors narrow = tensors_;
    for (const Mlp& mlp : mlps) cut(graph, mlp, narrow);
    const bool nested = config.is_object("text_config");
    for (const char* key : {"intermediate_size", "intermediate_size_mlp", "n_inner", "ffn_dim", "ffn_hidden_size",
                            "hidden_dim", "d_ff", "decoder_ffn_dim"}) {
      Config own = (nested ? config.child("text_config") : config).with(key, concat(width));
      if (key == std::string_view("decoder_ffn_dim")) own = own.with("encoder_ffn_dim", concat(width));
      if (nested) own = with_child(config, "text_config", own);
      if (!describes(graph_of(own, families), narrow)) continue;
      config = own;
      tensors_ = std::move(narrow);
      narrowed = true;
      return;
    }
  }

  [[nodiscard]] std::unique_ptr<Checkpoint> weights() const {
    return std::make_unique<TensorTable>(tensors_, source_->file_count());
  }

  Config config;
  size_t old_width = 0, width = 0;
  bool narrowed = false;

 private:
  struct Mlp {
    const MatrixSpec* up;
    ParameterId down;
    std::vector<bool> dead;  // For each feature.
  };

  Graph graph_of(const Config& own, const std::vector<Family>& families) {
    Architecture model = recognize(families, own);
    if (model.has_decoder() && source_->has("score.weight")) model.fit_to(Task::classify);
    model.tied = ties_head(model, *source_);
    prefix_ = model.names.prefix;
    return Transformer::graph_of(model);
  }

  [[nodiscard]] std::string name_of(const Graph& graph, ParameterId id) const {
    return stored_name(*source_, prefix_, graph.table.parameters[id]);
  }

  [[nodiscard]] bool describes(const Graph& graph, const NamedTensors& tensors) const {
    return std::ranges::all_of(indices({0, graph.table.parameters.size()}), [&](ParameterId id) {
      const auto found = tensors.find(name_of(graph, id));
      return found != tensors.end() && found->second->info().shape == graph.table.parameters[id].shape;
    });
  }

  /// Each activated projection in a layer that only one other projection reads. A layer that is repeated counts once.
  [[nodiscard]] std::vector<Mlp> mlps_of(const Graph& graph) const {
    std::vector<std::vector<const Node*>> readers(graph.value_count());
    for (const Node& node : graph.nodes) {
      for (const Value& input : node.inputs) readers[input.id].push_back(&node);
    }
    std::vector<Mlp> mlps;
    for (const Node& node : graph.nodes) {
      const auto* up = std::get_if<op::Project>(&node.operation);
      if (up == nullptr || !node.layer || up->matrices.size() != 1 || readers[node.outputs[0].id].size() != 1) continue;
      const auto* down = std::get_if<op::Project>(&readers[node.outputs[0].id][0]->operation);
      const MatrixSpec& matrix = graph.table.matrices[up->matrices.first];
      if (down == nullptr || down->modules.size() != 1 || !matrix.split.activated ||
          std::ranges::count(mlps, &matrix, &Mlp::up) > 0)
        continue;
      mlps.push_back({&matrix, graph.table.modules[down->modules.first].weight, dead_features(graph, matrix)});
    }
    return mlps;
  }

  /// Those whose gate or whose up row gives zero for any input.
  [[nodiscard]] std::vector<bool> dead_features(const Graph& graph, const MatrixSpec& matrix) const {
    std::vector<bool> dead(matrix.split.outputs.width);
    for (size_t part = 0; part < matrix.parts.size(); ++part) {
      if (part == 0 ? matrix.activation == Activation::sigmoid : matrix.clamp.limit > 0) continue;
      for (const RowRun& run : matrix.parts[part]) {
        const std::vector<bool> weights = zero_outputs(graph, run.weight);
        const std::vector<bool> biases = run.bias == no_parameter ? weights : zero_outputs(graph, run.bias);
        for (const size_t row : indices(run.rows)) {
          if (weights[row] && biases[row]) dead[run.place + row - run.rows.first] = true;
        }
      }
    }
    return dead;
  }

  [[nodiscard]] std::vector<bool> zero_outputs(const Graph& graph, ParameterId id) const {
    const Parameter& parameter = graph.table.parameters[id];
    const std::string name = name_of(graph, id);
    std::vector<bool> zero(parameter.transposed ? parameter.columns() : parameter.rows(), true);
    std::vector<float> values(parameter.columns());
    for (size_t row = 0; row < parameter.rows(); ++row) {
      source_->read(name, {{row, row + 1}, {0, values.size()}}, {values.data(), 1, values.size(), values.size()});
      for (size_t column = 0; column < values.size(); ++column) {
        if (values[column] != 0) zero[parameter.transposed ? column : row] = false;
      }
    }
    return zero;
  }

  void cut(const Graph& graph, const Mlp& mlp, NamedTensors& tensors) const {
    size_t spare = width - static_cast<size_t>(std::ranges::count(mlp.dead, false));
    std::vector<size_t> features;
    for (size_t feature = 0; feature < mlp.dead.size(); ++feature) {
      if (mlp.dead[feature] && spare == 0) continue;
      spare -= mlp.dead[feature] ? 1 : 0;
      features.push_back(feature);
    }
    std::map<ParameterId, std::vector<size_t>> kept;
    for (const std::vector<RowRun>& part : mlp.up->parts) {
      for (const size_t feature : features) {
        for_runs(part, {feature, feature + 1}, [&](const RowRun& run, Range row, Range /*place*/) {
          for (const ParameterId id : {run.weight, run.bias}) kept[id].push_back(row.first);
        });
      }
    }
    kept.erase(no_parameter);
    kept[mlp.down] = features;
    for (auto& [id, places] : kept) {
      std::ranges::sort(places);
      TensorPointer& tensor = tensors.at(name_of(graph, id));
      tensor = make_tensor<Selection>(tensor, graph.table.parameters[id].transposed != (id == mlp.down) ? 1 : 0,
                                      std::move(places));
    }
  }

  std::shared_ptr<const Checkpoint> source_;
  NamedTensors tensors_;
  std::string_view prefix_;
};

/// For merging a training checkpoint whose `details` say that it was compressed. Changes `config` to fit the result.
[[gnu::cold]] inline void finish_compression(const Config& details, DescribedCheckpoint& source, Config& config,
                                             const std::vector<Family>& families, const WarningCallback& warn) {
  if (details.get("quantizes_activations", false))
    report(warn, "no config can say that activations are quantised, so the merged model runs without that");
  if (details.has("trained_for")) source.kind += concat(" for the dtype ", details.get<std::string>("trained_for"));
  if (!details.get("prunes_rows", false)) return;
  if (details.has("trained_for"))
    return report(warn, "pruned rows stay as zeros, since removing them would regroup the quantised weights");
  const NarrowedModel model(std::move(source.weights), config, families);
  source.weights = model.weights();
  config = model.config;
  if (model.narrowed) {
    source.kind += concat(" with MLPs narrowed from ", model.old_width, " to ", model.width);
  } else {
    report(warn, "pruned rows stay as zeros: a config can say only that all dense MLPs are narrower");
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

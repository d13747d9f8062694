// The sharding rules: from an architecture and a partition to one rank's weights and the list that loads them.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/core/scalar.hpp"
#include "tensorshard/layers/positions.hpp"
#include "tensorshard/layers/rank_layout.hpp"
#include "tensorshard/layers/weights.hpp"
#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

enum class QkvRole : std::uint8_t { query, key, value };

/// Which head-sized block of rows of a fused matrix holds `head` of `role`.
inline size_t fused_block(const Architecture& model, QkvRole role, size_t head) {
  const size_t group = model.group(), quarter = model.heads / 4;
  switch (model.qkv_layout) {
    case QkvLayout::blocks:
      return head + (role == QkvRole::query ? 0 : model.heads) + (role == QkvRole::value ? model.kv_heads : 0);
    case QkvLayout::per_head:
      if (role == QkvRole::query) return head / group * (group + 2) + head % group;
      return head * (group + 2) + group + (role == QkvRole::value ? 1 : 0);
    case QkvLayout::quarters:
      break;
  }
  const size_t third = role == QkvRole::query ? 0 : role == QkvRole::value ? 1 : 2;
  return (head / quarter * 3 + third) * quarter + head % quarter;
}

/// Does no I/O. Weights are laid out in `memory` in the order in which they are used; if that is null, only their size
/// and the list's slices mean anything. Matrices get no room there if they are flagged in `streamed`.
class WeightMap {
 public:
  WeightMap(const Architecture& model, const Partition& partition, size_t rank, const Kernels& kernels,
            std::byte* memory, std::vector<bool> streamed = {})
      : model_(model),
        partition_(partition),
        layout_(model, partition, rank, kernels.attention),
        kernels_(kernels),
        memory_(memory),
        streamed_(std::move(streamed)) {
    const TensorNames& names = model.names;
    weights.embedding = vocabulary_matrix(names.embedding, model.tied ? names.head : "", model.tied);
    if (!model.tied) list.matrices.back().use = MatrixUse::looked_up;
    if (model.position == PositionKind::learned) {
      const Range rows = shifted({0, model.positions}, model.position_offset);
      weights.positions =
          floats(concat(names.positions, ".weight"), {rows.last, model.hidden}, {rows, {0, model.hidden}});
    }
    if (!names.embedding_norm.empty()) weights.embedding_norm = norm(names.embedding_norm, model.hidden);
    if (model.embedding_width != model.hidden) {
      weights.project_in =
          by_rows(module(names.project_in, model.hidden, model.embedding_width, false), {0, model.hidden});
      weights.project_out =
          by_rows(module(names.project_out, model.embedding_width, model.hidden, false), {0, model.embedding_width});
    }
    if (model.encoder_layers > 0) weights.encoder = stack(model.encoder_names, model.encoder_layers, true);
    weights.decoder = stack(names, model.layers, false);
    weights.head = model.tied ? weights.embedding : vocabulary_matrix(names.head, "", true);
    keep_outliers(weights.head, model.tied ? list.matrices.front() : list.matrices.back());
  }

  ModelWeights weights;
  LoadList list;

 private:
  /// A linear layer as it is stored.
  struct Module {
    TensorId weight = no_tensor;
    TensorId bias = no_tensor;
    size_t outputs = 0;
    size_t inputs = 0;

    [[nodiscard]] RowRun run(Range rows, size_t place = 0) const { return {weight, bias, rows, place}; }
  };

  template <class T>
  T* take(size_t count) {
    const size_t start = std::exchange(list.bytes, list.bytes + round_up(count * sizeof(T), cache_line_bytes));
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  TensorId tensor(TensorSpec spec) {
    list.tensors.push_back(std::move(spec));
    return list.tensors.size() - 1;
  }

  TensorId bias_of(std::string_view name, size_t outputs) { return tensor({concat(name, ".bias"), {outputs}}); }

  Module module(std::string_view name, size_t outputs, size_t inputs, bool bias) {
    TensorSpec weight{concat(name, ".weight"), {outputs, inputs}, model_.transposed};
    if (weight.transposed) std::ranges::reverse(weight.shape);
    return {tensor(std::move(weight)), bias ? bias_of(name, outputs) : no_tensor, outputs, inputs};
  }

  float* floats(std::string name, std::vector<size_t> shape, Block slice) {
    auto* out = take<float>(slice.rows.size() * slice.columns.size());
    list.floats.push_back({tensor({std::move(name), std::move(shape)}), slice, out});
    return out;
  }

  const float* whole_matrix(std::string_view name, size_t rows) {
    return floats(concat(name, ".weight"), {rows, model_.hidden}, {{0, rows}, {0, model_.hidden}});
  }

  NormWeights norm(std::string_view name, size_t width) {
    NormWeights result{.epsilon = model_.norm_epsilon, .centred = model_.norm == NormKind::layer};
    if (!model_.norm_gain) return result;
    const Block all{{0, width}, {0, 1}};
    result.gain = floats(concat(name, ".weight"), {width}, all);
    if (result.centred && model_.biases.norm) result.bias = floats(concat(name, ".bias"), {width}, all);
    return result;
  }

  /// `parts` yield the output features `rows` from the features `inputs`, of the `depth` that the matrix has.
  Linear pack(const MatmulKernel& kernel, std::vector<std::vector<RowRun>> parts, Range rows, Range inputs,
              size_t depth) {
    const size_t group = kernel.group_columns();
    if (inputs.empty()) inputs = {};
    MatrixLoad load{.kernel = &kernel,
                    .parts = std::move(parts),
                    .part_panels = divide_up(rows.size(), panel_rows),
                    .columns = {round_down(inputs.first, group), std::min(round_up(inputs.last, group), depth)},
                    .layer = layer_};
    const size_t panels = load.parts.size() * load.part_panels, index = list.matrices.size();
    const bool streamed = !streamed_.empty() && streamed_[index];
    if (!streamed) load.weights = take<std::byte>(load.bytes());
    if (!load.parts[0].empty() && load.parts[0][0].bias != no_tensor) load.bias = take<float>(panels * panel_rows);
    Linear linear{&kernel, load.weights, panels, rows, inputs, load.columns, load.bias};
    if (streamed) linear.streamed = index;
    list.matrices.push_back(std::move(load));
    return linear;
  }

  Linear by_rows(const Module& module, Range rows) {
    return pack(kernels_.linear, {{module.run(rows)}}, rows, {0, module.inputs}, module.inputs);
  }

  /// The projection that ends a branch: `rows` of it under exact sharding, and else the columns for `inputs`.
  Linear closing(Module module, Range rows, Range inputs) {
    if (partition_.exact()) return by_rows(module, rows);
    if (layout_.rank != 0) module.bias = no_tensor;  // The partial sums are added up, so only one may have it.
    const Range all{0, module.outputs};
    return pack(kernels_.linear, {{module.run(all)}}, all, inputs, module.inputs);
  }

  [[nodiscard]] Range slice(size_t width) const { return partition_.slice(width, layout_.rank); }

  Linear vocabulary_matrix(std::string_view name, std::string_view twin, bool is_head) {
    const size_t width = model_.embedding_width;
    const Range rows = slice(model_.vocabulary);
    const Module table{
        tensor(
            {concat(name, ".weight"), {model_.vocabulary, width}, false, twin.empty() ? "" : concat(twin, ".weight")}),
        is_head && model_.biases.head ? bias_of(model_.names.head, model_.vocabulary) : no_tensor};
    Linear linear = pack(kernels_.vocabulary, {{table.run(rows)}}, rows, {0, width}, width);
    if (!is_head || (!model_.normalize_head && model_.logit_scale == 1)) return linear;

    // Row scales stay apart from the weights, which a tied embedding also reads.
    auto* scales = take<float>(linear.panels * panel_rows);
    linear.scale = scales;
    list.matrices.back().measured = model_.normalize_head;
    if (model_.normalize_head) list.matrices.back().row_lengths = scales;
    list.afterwards.emplace_back(
        [scales, count = rows.size(), scale = model_.logit_scale, divide = model_.normalize_head] {
          for (float& value : std::span(scales, count)) value = divide ? scale / std::max(value, 1e-12F) : scale;
        });
    return linear;
  }

  /// A final norm may blow a few features up to hundreds of times the rest. Through quantised or
  /// bfloat16 columns they would drown the logits in noise.
  void keep_outliers(Linear& head, MatrixLoad& load) {
    const bool follows_gain = model_.final_norm && model_.norm_gain && model_.embedding_width == model_.hidden;
    if (kernels_.dtype == "f32" || !follows_gain || model_.hidden < outlier_columns) return;
    const auto gain = std::ranges::find(list.tensors, concat(model_.names.final_norm, ".weight"), &TensorSpec::name);
    load.input_gain = static_cast<TensorId>(gain - list.tensors.begin());
    head.outlier_features = load.outlier_features = take<std::uint32_t>(outlier_columns);
    head.outlier_weights = load.outlier_weights = take<Float16>(head.panels * outlier_columns * panel_rows);
  }

  /// `stored(role, head)` gives the module that holds a head, and its block of rows there.
  template <class Stored>
  Linear qkv_matrix(const Stored& stored) {
    const size_t size = model_.head_size;
    std::vector<RowRun> runs;
    const auto add = [&](QkvRole role, Range heads, size_t place) {
      for (const size_t head : indices(heads)) {
        const auto [module, block] = stored(role, head);
        runs.push_back(module.run(scaled({block, block + 1}, size), place + (head - heads.first) * size));
      }
    };
    add(QkvRole::query, layout_.heads, layout_.queries.first);
    add(QkvRole::key, layout_.kv_heads, layout_.keys.first);
    add(QkvRole::value, layout_.kv_heads, layout_.values.first);
    return pack(kernels_.linear, {std::move(runs)}, {0, layout_.values.last}, {0, model_.hidden}, model_.hidden);
  }

  Linear separate_qkv(const std::string& layer, std::string_view query, std::string_view key, std::string_view value) {
    const auto of_heads = [&](std::string_view name, size_t heads) {
      return module(concat(layer, name), heads * model_.head_size, model_.hidden, model_.biases.qkv);
    };
    const std::array modules{of_heads(query, model_.heads), of_heads(key, model_.kv_heads),
                             of_heads(value, model_.kv_heads)};
    return qkv_matrix([&](QkvRole role, size_t head) {
      const auto index = static_cast<size_t>(role);
      if (model_.qkv != QkvKind::filtered || role == QkvRole::value) return std::pair(modules[index], head);
      const size_t block = 2 * head + index;  // In the query and key matrices, one above the other.
      return std::pair(modules[block / model_.heads], block % model_.heads);
    });
  }

  Linear attention_output(const std::string& name) {
    return closing(module(name, model_.hidden, model_.heads * model_.head_size, model_.biases.output),
                   slice(model_.hidden), scaled(layout_.heads, model_.head_size));
  }

  Linear convolution(const std::string& name, size_t outputs, size_t inputs) {
    return by_rows({tensor({name + ".weight", {outputs, inputs, 2, 1}}), bias_of(name, outputs), outputs, 2 * inputs},
                   slice(outputs));
  }

  AttentionWeights self_attention(const TensorNames& names, const std::string& layer) {
    const size_t hidden = model_.hidden;
    AttentionWeights result{.norm = norm(concat(layer, names.attention_norm), hidden)};
    if (model_.qkv == QkvKind::filtered) {
      result.filter = {convolution(concat(layer, names.filter_first), hidden / 2, hidden),
                       convolution(concat(layer, names.filter_second), hidden, hidden / 2),
                       norm(concat(layer, names.filter_norm), hidden)};
      result.filter->norm.epsilon = 1e-6F;  // Fixed in the model's code.
    }
    if (model_.qkv == QkvKind::fused) {
      const size_t rows = (model_.heads + 2 * model_.kv_heads) * model_.head_size;
      const Module fused = module(concat(layer, names.qkv), rows, hidden, model_.biases.qkv);
      result.qkv =
          qkv_matrix([&](QkvRole role, size_t head) { return std::pair(fused, fused_block(model_, role, head)); });
    } else {
      result.qkv = separate_qkv(layer, names.query, names.key, names.value);
    }
    if (model_.scores.normalize_heads) {
      result.query_norm = norm(concat(layer, names.query_norm), model_.head_size);
      result.key_norm = norm(concat(layer, names.key_norm), model_.head_size);
    }
    result.output = attention_output(concat(layer, names.output));
    return result;
  }

  /// The modules of an MLP, each with the row at which its `width` rows start.
  struct StoredMlp {
    std::vector<std::pair<Module, size_t>> widening;
    Module down;
  };

  StoredMlp stored_mlp(const std::string& prefix, std::string_view gate, std::string_view up, std::string_view down,
                       MlpKind kind, size_t width) {
    const auto widening = [&](std::string_view name, size_t rows) {
      return module(concat(prefix, name), rows, model_.hidden, model_.biases.mlp);
    };
    StoredMlp stored;
    if (kind == MlpKind::gated) stored.widening.emplace_back(widening(gate, width), 0);
    stored.widening.emplace_back(widening(up, kind == MlpKind::fused_gated ? 2 * width : width), 0);
    if (kind == MlpKind::fused_gated) stored.widening.emplace_back(stored.widening[0].first, width);
    stored.down = module(concat(prefix, down), model_.hidden, width, model_.biases.mlp);
    return stored;
  }

  MlpWeights mlp(const StoredMlp& stored, Range inner, Range outer) {
    std::vector<std::vector<RowRun>> parts;
    parts.reserve(stored.widening.size());
    for (const auto& [module, first_row] : stored.widening) parts.push_back({module.run(shifted(inner, first_row))});
    Linear up = pack(kernels_.linear, std::move(parts), inner, {0, model_.hidden}, model_.hidden);
    up.activation = model_.mlp_activation();
    up.gated = stored.widening.size() == 2;
    return {stored.down.inputs, up, closing(stored.down, outer, inner)};
  }

  void add_feed_forward(const TensorNames& names, const std::string& layer, bool sparse, LayerWeights& result) {
    const auto dense = [&](const StoredMlp& stored) {
      return mlp(stored, slice(stored.down.inputs), slice(model_.hidden));
    };
    if (!sparse) {
      result.mlp = dense(stored_mlp(layer, names.gate, names.up, names.down, model_.mlp, model_.intermediate));
      return;
    }
    const Mixture& mixture = model_.mixture;
    const auto expert = [&](std::string_view name, size_t width) {
      return stored_mlp(concat(layer, name), names.expert_gate, names.expert_up, names.expert_down, MlpKind::gated,
                        width);
    };
    MixtureWeights& routed =
        result.mixture.emplace(MixtureWeights{whole_matrix(concat(layer, names.router), mixture.experts)});
    for (size_t index = 0; index < mixture.experts; ++index) {
      const StoredMlp stored = expert(indexed(names.expert, index), mixture.width);
      if (!partition_.experts(mixture.experts, layout_.rank).contains(index)) continue;
      routed.experts.push_back(mlp(stored, partition_.expert_slice(mixture.width, layout_.rank),
                                   partition_.expert_slice(model_.hidden, layout_.rank)));
      for (MatrixLoad& matrix : std::span(list.matrices).last(2)) matrix.use = MatrixUse::routed;
    }
    if (mixture.shared_width > 0) {
      routed.shared_gate = whole_matrix(concat(layer, names.shared_expert_gate), 1);
      result.mlp = dense(expert(names.shared_expert, mixture.shared_width));
    }
  }

  /// Spreads each head's buckets into a table by distance.
  std::vector<PositionBias> bucketed_bias(const TensorNames& names, bool both_ways) {
    const Scores& scores = model_.scores;
    const size_t heads = layout_.heads.size(), entries = 2 * scores.bucket_distance + 1;
    const float* buckets = floats(concat(indexed(names.layer, 0), names.position_bias, ".weight"),
                                  {scores.buckets, model_.heads}, {{0, scores.buckets}, layout_.heads});
    std::vector<PositionBias> biases;
    for (size_t head = 0; head < heads; ++head) {
      auto* table = take<float>(entries);
      biases.push_back({.kind = PositionBias::Kind::table, .table = {table, table == nullptr ? 0 : entries}});
      list.afterwards.emplace_back([=] {
        for (size_t entry = 0; entry < entries; ++entry) {
          const auto distance = static_cast<std::ptrdiff_t>(entry - scores.bucket_distance);
          table[entry] = buckets[position_bucket(distance, scores, both_ways) * heads + head];
        }
      });
    }
    return biases;
  }

  [[nodiscard]] std::vector<PositionBias> alibi() const {
    std::vector<PositionBias> biases;
    for (const size_t head : indices(layout_.heads)) {
      const float slope = alibi_slope(head, model_.heads, model_.scores.alibi_maximum);
      biases.push_back(model_.position == PositionKind::alibi
                           ? PositionBias{PositionBias::Kind::linear, slope}
                           : PositionBias{PositionBias::Kind::linear_bf16, static_cast<float>(BFloat16(slope))});
    }
    return biases;
  }

  StackWeights stack(const TensorNames& names, size_t layers, bool encoder) {
    StackWeights result;
    if (model_.position == PositionKind::buckets) result.position_bias = bucketed_bias(names, encoder);
    if (model_.position == PositionKind::alibi || model_.position == PositionKind::alibi_bf16)
      result.position_bias = alibi();
    for (size_t index = 0; index < layers; ++index) {
      layer_ = encoder ? index : model_.encoder_layers + index;
      const std::string prefix = indexed(names.layer, index);
      LayerWeights layer{.attention = self_attention(names, prefix)};
      if (!encoder && model_.encoder_layers > 0) {
        layer.cross_attention = {norm(concat(prefix, names.cross_norm), model_.hidden),
                                 separate_qkv(prefix, names.cross_query, names.cross_key, names.cross_value),
                                 attention_output(concat(prefix, names.cross_output))};
      }
      if (model_.block != BlockKind::parallel_one_norm)
        layer.mlp_norm = norm(concat(prefix, names.mlp_norm), model_.hidden);
      add_feed_forward(names, prefix, model_.has_experts(index), layer);
      result.layers.push_back(std::move(layer));
    }
    layer_.reset();
    if (model_.final_norm) result.final_norm = norm(names.final_norm, model_.hidden);
    return result;
  }

  const Architecture& model_;
  const Partition& partition_;
  RankLayout layout_;
  const Kernels& kernels_;
  std::byte* memory_;
  std::vector<bool> streamed_;
  std::optional<size_t> layer_;  // The one being laid out.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

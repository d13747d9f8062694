// From an architecture to its parameters, in the order in which the forward pass uses them, and to their names.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/shard/partition.hpp"
#include "tensorshard/train/zero/layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A linear layer, as the checkpoint stores it.
struct Module {
  ParameterId weight = 0;
  std::optional<ParameterId> bias{};
  size_t outputs = 0;
  bool transposed = false;  ///< The weight is [in, out].
};

/// Modules that read one input, and whose outputs lie side by side.
using Projection = std::vector<Module>;

struct Norm {
  std::optional<ParameterId> gain;
  std::optional<ParameterId> bias;
};

struct SelfAttention {
  Projection qkv;
  Norm query_norm;
  Norm key_norm;
  Projection output;
};

struct FeedForward {
  Projection up;  ///< Gate, then up, if it is gated.
  Projection down;
};

struct Layer {
  Norm attention_norm;
  SelfAttention attention;
  Norm mlp_norm{};
  Projection router{};                 ///< Empty in a dense layer.
  std::vector<FeedForward> experts{};  ///< This rank's. Places past its last expert keep it in step with the others.
  Projection shared_gate{};
  FeedForward mlp{};  ///< The dense one, or the shared expert, or empty.
};

/// A tensor of the whole model.
struct NamedParameter {
  std::string name;  ///< Without the family's prefix.
  std::vector<size_t> shape;
  ParameterId id;  ///< On the ranks that hold it.
  Range holders;
};

/// Which ranks hold which experts: as in inference, but the ranks of a group each have all of its experts.
class ExpertPlacement {
 public:
  ExpertPlacement(size_t experts, size_t ranks, size_t groups)
      : partition_(ranks, Sharding::exact, groups, {}), experts_(experts) {}

  [[nodiscard]] bool spread() const { return partition_.expert_groups() > 1; }
  [[nodiscard]] Range experts_of(size_t rank) const { return partition_.experts(experts_, rank); }
  /// Dealing the ranks themselves like experts gives each group its own members.
  [[nodiscard]] Range replicas_of(size_t rank) const { return partition_.experts(partition_.ranks(), rank); }

  /// The experts whose tokens `sender` sends to `receiver`. The ranks of a group take the senders in turn.
  [[nodiscard]] Range served(size_t sender, size_t receiver) const {
    const size_t members = replicas_of(receiver).size();
    return sender % members == receiver % members ? experts_of(receiver) : Range{};
  }

 private:
  Partition partition_;
  size_t experts_;
};

/// Refuses a model that needs a layer which exists only for inference.
inline void require_trainable(const Architecture& model) {
  const char* obstacle = model.encoder_layers > 0                    ? "an encoder"
                         : model.qkv == QkvKind::filtered            ? "convolutions before its queries and keys"
                         : model.position == PositionKind::buckets   ? "a learned position bias"
                         : model.document_end                        ? "masks between documents"
                         : model.normalize_head && model.biases.head ? "a bias on a normalised head"
                                                                     : nullptr;
  if (obstacle == nullptr) return;
  fail<Unsupported>("the family ", model.name, " cannot be trained: it has ", obstacle, ", which only inference runs");
}

class Network {
 public:
  /// The layout grows with the weights, so it stops at `most_elements` of them, before a run can count its bytes.
  Network(const Architecture& model, const Peers& peers, size_t expert_groups, bool sharded, size_t group_elements,
          size_t most_elements)
      : layout(peers, sharded, group_elements),
        placement(model.mixture.experts, peers.size, expert_groups),
        model_(model),
        peers_(peers),
        most_elements_(most_elements) {
    if (expert_groups > 1 && model.mixture.experts == 0) {
      fail<InvalidArgument>("this ", model.name, " has no experts to deal to ", expert_groups, " groups");
    }
    const TensorNames& names = model.names;
    const size_t width = model.embedding_width;
    embedding = parameter(concat(names.embedding, ".weight"), {model.vocabulary, width});
    if (width != model.hidden) project_in = {module(names.project_in, model.hidden, width, false)};
    if (model.position == PositionKind::learned) {
      positions =
          parameter(concat(names.positions, ".weight"), {model.positions + model.position_offset, model.hidden});
    }
    if (!names.embedding_norm.empty()) embedding_norm = norm(names.embedding_norm, model.hidden);
    for (size_t index = 0; index < model.layers; ++index) layers.push_back(layer(index));
    if (model.final_norm) final_norm = norm(names.final_norm, model.hidden);
    if (width != model.hidden) project_out = {module(names.project_out, width, model.hidden, false)};
    head.outputs = model.vocabulary;
    head.weight = model.tied ? embedding : parameter(concat(names.head, ".weight"), {model.vocabulary, width});
    if (model.biases.head) head.bias = parameter(concat(names.head, ".bias"), {model.vocabulary});
  }

  Layout layout;
  ExpertPlacement placement;
  std::vector<NamedParameter> tensors;

  ParameterId embedding = 0;
  Projection project_in;
  std::optional<ParameterId> positions;
  std::optional<Norm> embedding_norm;
  std::vector<Layer> layers;
  std::optional<Norm> final_norm;
  Projection project_out;
  Module head;

 private:
  /// Matrices and embeddings decay, and vectors do not.
  ParameterId parameter(std::string name, std::vector<size_t> shape) {
    const bool matrix = shape.size() == 2;
    const size_t columns = matrix ? shape[1] : 1;
    if (layout.held_elements() + shape[0] * columns > most_elements_) {
      fail<OutOfMemory>("a rank has memory for ", most_elements_, " weights, and this ", model_.name,
                        " has more: check its config.json, or use bf16 or fewer ranks on a host");
    }
    const ParameterId id = layout.add(shape[0], columns, /*decays=*/matrix);
    tensors.push_back({std::move(name), std::move(shape), id, {0, peers_.size}});
    return id;
  }

  Module module(std::string_view name, size_t outputs, size_t inputs, bool bias, bool transposed) {
    Module result{.outputs = outputs, .transposed = transposed};
    result.weight = parameter(concat(name, ".weight"), {transposed ? inputs : outputs, transposed ? outputs : inputs});
    if (bias) result.bias = parameter(concat(name, ".bias"), {outputs});
    return result;
  }
  Module module(std::string_view name, size_t outputs, size_t inputs, bool bias) {
    return module(name, outputs, inputs, bias, model_.transposed);
  }

  Norm norm(std::string_view name, size_t width) {
    Norm result;
    if (!model_.norm_gain) return result;
    result.gain = parameter(concat(name, ".weight"), {width});
    if (model_.norm == NormKind::layer && model_.biases.norm) result.bias = parameter(concat(name, ".bias"), {width});
    return result;
  }

  SelfAttention attention(const std::string& prefix) {
    const TensorNames& names = model_.names;
    const auto of_heads = [&](std::string_view name, size_t heads) {
      return module(concat(prefix, name), heads * model_.head_size, model_.hidden, model_.biases.qkv);
    };
    SelfAttention result;
    if (model_.qkv == QkvKind::fused) {
      result.qkv = {of_heads(names.qkv, model_.heads + 2 * model_.kv_heads)};
    } else {
      result.qkv = {of_heads(names.query, model_.heads), of_heads(names.key, model_.kv_heads),
                    of_heads(names.value, model_.kv_heads)};
    }
    if (model_.scores.normalize_heads) {
      result.query_norm = norm(concat(prefix, names.query_norm), model_.head_size);
      result.key_norm = norm(concat(prefix, names.key_norm), model_.head_size);
    }
    result.output = {
        module(concat(prefix, names.output), model_.hidden, model_.heads * model_.head_size, model_.biases.output)};
    return result;
  }

  FeedForward feed_forward(const std::string& prefix, std::string_view gate, std::string_view up, std::string_view down,
                           MlpKind kind, size_t width) {
    const bool bias = model_.biases.mlp;
    FeedForward result;
    if (kind == MlpKind::gated) result.up.push_back(module(concat(prefix, gate), width, model_.hidden, bias));
    result.up.push_back(
        module(concat(prefix, up), kind == MlpKind::fused_gated ? 2 * width : width, model_.hidden, bias));
    result.down = {module(concat(prefix, down), model_.hidden, width, bias)};
    return result;
  }

  FeedForward expert(const std::string& prefix, size_t width) {
    const TensorNames& names = model_.names;
    return feed_forward(prefix, names.expert_gate, names.expert_up, names.expert_down, MlpKind::gated, width);
  }

  /// Place i holds the i-th expert of every group of ranks, so one parameter bears a name for each.
  std::vector<FeedForward> experts(const std::string& prefix) {
    size_t places = 0, widest = 1;
    for (size_t rank = 0; rank < peers_.size; ++rank) {
      places = std::max(places, placement.experts_of(rank).size());
      widest = std::max(widest, placement.replicas_of(rank).size());
    }
    std::vector<FeedForward> result;
    for (size_t place = 0; place < places; ++place) {
      const bool held = place < placement.experts_of(peers_.rank).size();
      layout.begin({held ? placement.replicas_of(peers_.rank) : Range{}, widest});
      std::vector<NamedParameter> named = std::exchange(tensors, {});
      result.push_back(expert("", model_.mixture.width));
      for (size_t rank = 0; rank < peers_.size; rank = placement.replicas_of(rank).last) {
        const size_t number = placement.experts_of(rank).first + place;
        if (!placement.experts_of(rank).contains(number)) continue;
        for (const NamedParameter& tensor : tensors) {
          named.push_back({concat(prefix, indexed(model_.names.expert, number), tensor.name), tensor.shape, tensor.id,
                           placement.replicas_of(rank)});
        }
      }
      tensors = std::move(named);
    }
    layout.begin(peers_.everyone());
    return result;
  }

  Layer layer(size_t index) {
    const TensorNames& names = model_.names;
    const std::string prefix = indexed(names.layer, index);
    Layer result{norm(concat(prefix, names.attention_norm), model_.hidden), attention(prefix)};
    if (model_.block != BlockKind::parallel_one_norm)
      result.mlp_norm = norm(concat(prefix, names.mlp_norm), model_.hidden);
    if (!model_.has_experts(index)) {
      result.mlp = feed_forward(prefix, names.gate, names.up, names.down, model_.mlp, model_.intermediate);
      return result;
    }
    result.router = {module(concat(prefix, names.router), model_.mixture.experts, model_.hidden, false, false)};
    result.experts = experts(prefix);
    if (model_.mixture.shared_width > 0) {
      result.shared_gate = {module(concat(prefix, names.shared_expert_gate), 1, model_.hidden, false, false)};
      result.mlp = expert(concat(prefix, names.shared_expert), model_.mixture.shared_width);
    }
    return result;
  }

  const Architecture& model_;
  const Peers& peers_;
  size_t most_elements_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

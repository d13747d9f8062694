// A family whose mixer uses every public operation, and its plain twin.
#pragma once

#include <Eigen/Dense>
#include <cmath>
#include <string>

#include "support/samples.hpp"
#include "tensorshard/models/family.hpp"

namespace layers_test {

namespace ts = tensorshard;

/// With "scans" it has a recurrence, and without it can train.
struct Busy : ts::DecoderDefaults {
  static constexpr std::string_view name = "Busy";

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"busy"}); }
  static ts::Dimensions read(const ts::Config& config) { return ts::read_sizes(config); }

  static void describe_layer(const ts::Config& config, const ts::Dimensions& /*model*/, ts::LayerSpec& spec) {
    spec.intermediate += 7 * spec.index;
    spec.mixer = [scans = config.get<bool>("scans")](ts::Ops& ops, ts::Value x, const ts::LayerSpec& layer) {
      const ts::Split heads = layer.query_split();
      ops.linear(x, "unread", heads);
      const ts::Value convolved =
          ops.linear(ops.recent(x, 3), "conv", heads, {.bias = true, .activation = ts::Activation::silu});
      ts::Value y = ops.multiply(convolved, ops.parameter("skip", heads));
      if (scans)
        y = ops.scan({y, ops.linear(x, "shared", ts::Split::heads(1, 2, layer.heads)), x}, heads, layer.head_size,
                     decay);
      y = ops.normalize(y, "head_norm", {.centred = true, .bias = true}, layer.head_size);
      y = ops.add(ops.normalize(y, "all_norm", layer.norm),
                  ops.scale(ops.activate(convolved, ts::Activation::gelu_tanh), 0.5F), -2);
      const ts::Value gate = ops.sigmoid(ops.linear(x, "gate", ts::Split::features(1)));
      return ops.multiply(ops.linear(y, "out", ts::Split::features(layer.hidden), {.bias = true}), gate);
    };
  }

  /// It forgets slowly, so a state that was lost pages ago would still show.
  static void decay(const ts::ScanStep& step) {
    for (size_t index = 0; index < step.state.size(); ++index) {
      step.state[index] = 0.98F * step.state[index] + step.inputs[0][index] * step.inputs[1][index % 2];
      step.output[index] =
          step.state[index] + step.inputs[2][step.head] + static_cast<float>(step.position % 3 * index) / 8;
    }
  }
};

struct Sizes {
  size_t hidden = 20, heads = 3, head_size = 6, layers = 2, vocabulary = 37, intermediate = 30;
  bool scans = true;
};

inline support::Sample busy_model(const Sizes& sizes, std::uint64_t seed = 1) {
  const auto [hidden, heads, head_size, layers, vocabulary, intermediate, scans] = sizes;
  support::Sample model{.ids = {}};
  model.config = {{"model_type", "busy"},
                  {"vocab_size", vocabulary},
                  {"hidden_size", hidden},
                  {"num_attention_heads", heads},
                  {"head_dim", head_size},
                  {"num_hidden_layers", layers},
                  {"intermediate_size", intermediate},
                  {"scans", scans}};
  const auto add = [&](const std::string& name, const std::vector<size_t>& shape) {
    model.tensors[name] =
        support::seeded_tensor(seed, name, shape.size() == 1 ? 1 : std::sqrt(3.0 / double(shape[1])), shape);
  };
  add("embed_tokens.weight", {vocabulary, hidden});
  add("norm.weight", {hidden});
  add("lm_head.weight", {vocabulary, hidden});
  for (size_t index = 0; index < layers; ++index) {
    const std::string layer = "layers." + std::to_string(index) + ".";
    const size_t width = heads * head_size, inner = intermediate + 7 * index;
    for (const char* name : {"input_layernorm.weight", "post_attention_layernorm.weight", "out.bias"})
      add(layer + name, {hidden});
    for (const char* name : {"conv.bias", "skip", "all_norm.weight"}) add(layer + name, {width});
    for (const char* name : {"head_norm.weight", "head_norm.bias"}) add(layer + name, {head_size});
    for (const char* name : {"mlp.gate_proj.weight", "mlp.up_proj.weight"}) add(layer + name, {inner, hidden});
    add(layer + "mlp.down_proj.weight", {hidden, inner});
    add(layer + "unread.weight", {width, hidden});
    add(layer + "conv.weight", {width, 3 * hidden});
    add(layer + "gate.weight", {1, hidden});
    add(layer + "out.weight", {hidden, width});
    if (scans) add(layer + "shared.weight", {2, hidden});
  }
  return model;
}

/// The same model in float64, with a column for each token.
class Twin {
 public:
  using Matrix = Eigen::MatrixXd;

  Twin(const support::Sample& model, const Sizes& sizes) : sizes_(sizes) {
    for (const auto& [name, tensor] : model.tensors) {
      const auto rows = static_cast<Eigen::Index>(tensor.shape[0]);
      const auto columns = static_cast<Eigen::Index>(tensor.values.size()) / rows;
      weights[name] = Eigen::Map<const Eigen::MatrixXf>(tensor.values.data(), columns, rows).transpose().cast<double>();
    }
  }

  [[nodiscard]] Matrix logits(const support::Sample::Ids& ids) const {
    Matrix x = weights.at("embed_tokens.weight")(ids, Eigen::all).transpose();
    for (size_t index = 0; index < sizes_.layers; ++index) {
      const std::string layer = "layers." + std::to_string(index) + ".";
      x += mix(rms_norm(x, layer + "input_layernorm"), layer);
      const Matrix normed = rms_norm(x, layer + "post_attention_layernorm");
      x += linear(silu(linear(normed, layer + "mlp.gate_proj")).cwiseProduct(linear(normed, layer + "mlp.up_proj")),
                  layer + "mlp.down_proj");
    }
    return linear(rms_norm(x, "norm"), "lm_head");
  }

  /// The mean over the predicted tokens of all `sequences`.
  [[nodiscard]] double loss(const std::vector<support::Sample::Ids>& sequences) const {
    double sum = 0, tokens = 0;
    for (const auto& ids : sequences) {
      const Matrix all = logits(ids);
      for (Eigen::Index token = 0; token + 1 < all.cols(); ++token, ++tokens) {
        sum += std::log(all.col(token).array().exp().sum()) - all(ids[token + 1], token);
      }
    }
    return sum / tokens;
  }

  std::map<std::string, Matrix> weights;

 private:
  static Matrix sigmoid(const Matrix& x) {
    return x.unaryExpr([](double v) { return 1 / (1 + std::exp(-v)); });
  }
  static Matrix silu(const Matrix& x) { return x.cwiseProduct(sigmoid(x)); }
  static double gelu(double v) { return v / 2 * (1 + std::tanh(0.7978845608028654 * (v + 0.044715 * v * v * v))); }

  [[nodiscard]] Matrix biased(Matrix x, const std::string& name) const {
    if (weights.contains(name + ".bias")) x.colwise() += weights.at(name + ".bias").col(0);
    return x;
  }
  [[nodiscard]] Matrix linear(const Matrix& x, const std::string& name) const {
    return biased(weights.at(name + ".weight") * x, name);
  }

  [[nodiscard]] Matrix rms_norm(Matrix x, const std::string& name, double epsilon = 1e-6) const {
    for (auto column : x.colwise()) column /= std::sqrt(column.squaredNorm() / double(x.rows()) + epsilon);
    return biased(weights.at(name + ".weight").asDiagonal() * x, name);
  }

  [[nodiscard]] Matrix mix(const Matrix& x, const std::string& layer) const {
    const auto size = static_cast<Eigen::Index>(sizes_.head_size);
    Matrix recent = Matrix::Zero(3 * x.rows(), x.cols());
    for (Eigen::Index token = 0; token < x.cols(); ++token) {
      for (Eigen::Index back = 0; back < 3 && back <= token; ++back)
        recent(Eigen::seqN(2 - back, x.rows(), 3), token) = x.col(token - back);
    }
    const Matrix convolved = silu(linear(recent, layer + "conv"));
    Matrix y = weights.at(layer + "skip").asDiagonal() * convolved;
    if (sizes_.scans) {
      const Matrix shared = linear(x, layer + "shared");
      for (Eigen::Index row = 0; row < y.rows(); ++row) {
        double state = 0;
        for (Eigen::Index token = 0; token < y.cols(); ++token) {
          state = double{0.98F} * state + y(row, token) * shared(row % size % 2, token);
          y(row, token) = state + x(row / size, token) + double(token % 3 * (row % size)) / 8;
        }
      }
    }
    for (Eigen::Index top = 0; top < y.rows(); top += size) {
      const Matrix head = y.middleRows(top, size);
      y.middleRows(top, size) = rms_norm(head.rowwise() - head.colwise().mean(), layer + "head_norm", 1e-5);
    }
    y = rms_norm(y, layer + "all_norm") - convolved.unaryExpr(&gelu);
    return linear(y, layer + "out") * sigmoid(linear(x, layer + "gate")).row(0).asDiagonal();
  }

  Sizes sizes_;
};

}  // namespace layers_test

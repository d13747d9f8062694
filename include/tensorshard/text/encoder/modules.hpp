// The modules of sentence-transformers that turn one vector into another.
#pragma once

#include <cmath>
#include <filesystem>
#include <functional>
#include <numbers>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/open.hpp"
#include "tensorshard/text/encoder/pooling.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::sentence {

using Vector = std::vector<float>;
using VectorModule = std::function<void(Vector&)>;
using ScalarFunction = float (*)(float);

/// "torch.nn.modules.activation.Tanh" gives "Tanh".
inline std::string_view class_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

inline float logistic(float value) { return 1 / (1 + std::exp(-value)); }

/// The function of the PyTorch class that `key` names.
[[gnu::cold]] inline ScalarFunction read_activation(const Config& config, std::string_view key, const char* fallback) {
  const std::string path = config.get(key, concat("torch.nn.", fallback));
  const std::string_view name = path.starts_with("torch.") ? class_name(path) : "";
  if (name == "Identity") return [](float value) { return value; };
  if (name == "Tanh") return [](float value) { return std::tanh(value); };
  if (name == "Sigmoid") return logistic;
  if (name == "ReLU") return [](float value) { return std::max(value, 0.0F); };
  if (name == "SiLU") return [](float value) { return value * logistic(value); };
  if (name == "GELU") return [](float value) { return value * std::erfc(-value / std::numbers::sqrt2_v<float>) / 2; };
  config.refuse(key, "only PyTorch's Identity, Tanh, Sigmoid, ReLU, SiLU and GELU are supported");
}

class ModuleWeights {
 public:
  [[gnu::cold]] explicit ModuleWeights(std::filesystem::path folder) : folder_(std::move(folder)) {
    for (const WeightFormat& format : weight_formats) {
      if (!is_present(folder_ / format.single_name())) continue;
      tensors_ = format.read(folder_ / format.single_name());
      return;
    }
    fail<FileError>(folder_, " has no weights: expected model.safetensors or pytorch_model.bin");
  }

  /// A matrix [out, in] comes as [in, out], so that a product is a sum of rows.
  [[nodiscard, gnu::cold]] Vector read(std::string_view name, const std::vector<size_t>& shape) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second->info().shape != shape)
      fail<FileError>(folder_, " needs a tensor ", name, " of the shape ", shape_text(shape));
    const size_t rows = shape[0], columns = found->second->info().columns();
    Vector stored(rows * columns), turned(stored.size());
    const MatrixView<float> matrix{stored.data(), rows, columns, columns};
    found->second->read({{0, rows}, {0, columns}}, Destination::floats(matrix));
    transpose(matrix, {turned.data(), columns, rows, rows});
    return turned;
  }

 private:
  std::filesystem::path folder_;
  NamedTensors tensors_;
};

inline void require_width(const Vector& vector, size_t width, const std::filesystem::path& folder) {
  if (vector.size() != width) fail<FileError>(folder, " takes vectors of ", width, " values, but gets ", vector.size());
}

class Dense {
 public:
  [[gnu::cold]] Dense(const std::filesystem::path& folder, const Config& config)
      : folder_(folder),
        inputs_(config.count("in_features")),
        activation_(read_activation(config, "activation_function", "Tanh")),
        residual_(config.get("use_residual", false)) {
    const size_t outputs = config.count("out_features");
    const ModuleWeights weights(folder);
    matrix_ = weights.read("linear.weight", {outputs, inputs_});
    bias_ = config.get("bias", true) ? weights.read("linear.bias", {outputs}) : Vector(outputs);
    if (residual_ && outputs != inputs_) residual_matrix_ = weights.read("residual.weight", {outputs, inputs_});
  }

  void operator()(Vector& vector) const {
    require_width(vector, inputs_, folder_);
    Vector out = bias_;
    add_product(out, matrix_, vector);
    for (float& value : out) value = activation_(value);
    if (residual_)
      residual_matrix_.empty() ? add_scaled(out, vector.data(), 1) : add_product(out, residual_matrix_, vector);
    vector = std::move(out);
  }

 private:
  static void add_product(Vector& out, const Vector& matrix, const Vector& in) {
    for (size_t row = 0; row < in.size(); ++row) add_scaled(out, &matrix[row * out.size()], in[row]);
  }

  std::filesystem::path folder_;
  size_t inputs_;
  ScalarFunction activation_;
  bool residual_;
  Vector matrix_, bias_, residual_matrix_;
};

[[gnu::cold]] inline VectorModule layer_norm(const std::filesystem::path& folder, const Config& config) {
  const ModuleWeights weights(folder);
  const size_t width = config.count("dimension");
  return [folder, scale = weights.read("norm.weight", {width}),
          bias = weights.read("norm.bias", {width})](Vector& vector) {
    require_width(vector, scale.size(), folder);
    const auto count = static_cast<double>(vector.size());
    const double mean = std::accumulate(vector.begin(), vector.end(), 0.0) / count;
    double squares = 0;
    for (const float value : vector) squares += (value - mean) * (value - mean);
    const double spread = std::sqrt(squares / count + 1e-5);
    for (size_t at = 0; at < vector.size(); ++at)
      vector[at] = static_cast<float>((vector[at] - mean) / spread) * scale[at] + bias[at];
  };
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::sentence

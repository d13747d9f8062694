// The dtype of an export: rounding the tensors to it, and stating it in the config.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/checkpoint.hpp"
#include "tensorshard/checkpoint/config.hpp"
#include "tensorshard/checkpoint/packed/quantization.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline ScalarType export_type(std::string_view dtype) {
  if (dtype == "f32") return ScalarType::f32;
  if (dtype == "bf16") return ScalarType::bf16;
  if (dtype == "f16") return ScalarType::f16;
  fail<InvalidArgument>("an export takes the dtype f32, bf16 or f16, not ", dtype);
}

/// Another checkpoint with its floats in one type.
class CastCheckpoint final : public Checkpoint {
 public:
  CastCheckpoint(std::unique_ptr<Checkpoint> source, ScalarType type)
      : source_(std::move(source)), infos_(source_->tensors()) {
    for (auto& [name, info] : infos_) {
      if (is_plain_float(info.type)) info.type = type;
    }
  }

  [[nodiscard]] const Tensors& tensors() const override { return infos_; }
  [[nodiscard]] size_t file_count() const override { return source_->file_count(); }

  void read(std::string_view name, Block slice, MatrixView<float> out) const override {
    source_->read(name, slice, out);
  }

  void read_stored(std::string_view name, Range rows, std::byte* out) const override {
    const TensorInfo& tensor = info(name);
    if (tensor.type == source_->info(name).type) return source_->read_stored(name, rows, out);
    const size_t columns = tensor.columns();
    std::vector<float> values(rows.size() * columns), rounded(values.size());
    read(name, {rows, {0, columns}}, {values.data(), rows.size(), columns, columns});
    narrow_to(tensor.type, values, out);
    if (name.ends_with("masked_bias")) return;  // A large number that stands for minus infinity.
    traits_of(tensor.type).widen(out, rounded.size(), rounded.data());
    for (size_t index = 0; index < values.size(); ++index) {
      if (!std::isinf(rounded[index]) || std::isinf(values[index])) continue;
      fail<InvalidArgument>("tensor ", name, " holds ", values[index], ", which is too large for ",
                            traits_of(tensor.type).torch_name, ": choose another dtype");
    }
  }

 private:
  std::unique_ptr<Checkpoint> source_;
  Tensors infos_;
};

/// The type of all the floats, or float32 if they differ, so that loading as stated rounds none of them.
inline std::optional<ScalarType> common_float_type(const Checkpoint& checkpoint) {
  std::optional<ScalarType> common;
  for (const auto& [name, info] : checkpoint.tensors()) {
    if (is_plain_float(info.type)) common = common.value_or(info.type) == info.type ? info.type : ScalarType::f32;
  }
  return common;
}

/// Under both of its names, and in nested configs such as "text_config".
inline void restate_dtype(nlohmann::json& config, const std::string& dtype) {
  for (auto& [key, value] : config.get_ref<nlohmann::json::object_t&>()) {
    if (key == "dtype" || key == "torch_dtype") value = dtype;
    if (key.ends_with("_config") && value.is_object()) restate_dtype(value, dtype);
  }
}

/// For weights that are decoded as they are read.
inline Config without_quantization(const Config& config) {
  nlohmann::json json = json_of(config);
  for (const std::string_view key : quantization_keys) json.erase(std::string(key));
  Config plain = config_from(std::move(json), config.name());
  if (!config.is_object("text_config")) return plain;
  return with_child(plain, "text_config", without_quantization(config.child("text_config")));
}

/// transformers casts the weights to the config's dtype, and looks for them where "transformers_weights" says.
inline nlohmann::json export_config(const Config& config, const Checkpoint& weights) {
  nlohmann::json json = json_of(config);
  json.erase("transformers_weights");
  const std::optional<ScalarType> type = common_float_type(weights);
  if (!type || config.has("quantization_config")) return json;  // There, the dtype is that of the activations.
  if (!json.contains("torch_dtype")) json["dtype"] = nullptr;
  restate_dtype(json, std::string(traits_of(*type).torch_name));
  return json;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

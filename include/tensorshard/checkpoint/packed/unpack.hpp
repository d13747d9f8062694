// From the tensors of a quantised checkpoint to those of the model that it was made from.
#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/bitsandbytes.hpp"
#include "tensorshard/checkpoint/packed/by_columns.hpp"
#include "tensorshard/checkpoint/packed/by_rows.hpp"
#include "tensorshard/checkpoint/packed/mxfp4.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Any module may have been left plain, so each is known by a tensor that only a quantised one has.
class Unpacker {
 public:
  [[gnu::cold]] static NamedTensors unpack(const NamedTensors& stored, const Quantization& quantization) {
    Unpacker unpacker(stored, quantization);
    for (const auto& [name, tensor] : stored) {
      if (quantization.method == mxfp4) unpacker.add_stack(name, "_blocks");
      if (quantization.method == fp8) unpacker.add_stack(name, "_scale_inv");
      for (const std::string_view mark : unpacker.marks()) {
        if (name.ends_with(concat(".", mark)))
          unpacker.add(name.substr(0, name.size() - mark.size() - 1), *tensor, mark);
      }
    }
    for (const auto& [name, tensor] : stored) {
      if (unpacker.used_.contains(name) || serves_activations(name)) continue;
      if (quantization.method == awq && name.ends_with(".scales")) {
        require_no_division(name, *tensor);
      } else if (!unpacker.result_.emplace(name, tensor).second) {
        fail<FileError>(tensor->info().file, " has ", name, " both plain and quantised");
      }
    }
    return std::move(unpacker.result_);
  }

 private:
  using enum Quantization::Method;

  Unpacker(const NamedTensors& stored, const Quantization& quantization)
      : stored_(stored), quantization_(quantization), block_(block_size(quantization)) {}

  [[nodiscard]] std::vector<std::string_view> marks() const {
    if (quantization_.method == gptq || quantization_.method == awq) return {"qweight"};
    if (quantization_.method == bitsandbytes) return {nf4_state};
    if (quantization_.method == mlx) return {"scales"};
    if (quantization_.method == mxfp4) return {};
    return {"weight_scale", "weight_scale_inv"};
  }

  /// How other engines round activations and the cache. We have our own ways.
  static bool serves_activations(std::string_view name) {
    constexpr std::array ends{".input_scale",       ".input_zero_point", "activation_scale", ".output_scale",
                              ".output_zero_point", ".k_scale",          ".v_scale",         ".q_scale",
                              ".kv_scale",          ".prob_scale"};
    return std::ranges::any_of(ends, [&](std::string_view end) { return name.ends_with(end); });
  }

  /// Where no gate can take AWQ's scales, as in Falcon, it divides the activation function's results by them.
  [[gnu::cold]] static void require_no_division(const std::string& name, const Tensor& scales) {
    if (std::ranges::all_of(read_all<float>(scales), [](float scale) { return scale == 1; })) return;
    fail<Unsupported>(scales.info().file, " has ", name, ", but AWQ's scaled activation functions are not supported");
  }

  static std::vector<size_t> block_size(const Quantization& quantization) {
    const Config groups = quantization.settings.child("config_groups");
    for (const std::string& name : groups.keys()) {
      const Config weights = groups.is_object(name) ? groups.child(name).child("weights") : groups;
      if (weights.has("block_structure")) return weights.get<std::vector<size_t>>("block_structure");
    }
    return quantization.settings.get<std::vector<size_t>>("weight_block_size", {128, 128});
  }

  [[gnu::cold]] void add(const std::string& name, const Tensor& marked, std::string_view mark) {
    constexpr std::string_view stack = ".switch_mlp.";
    const size_t at = name.find(stack);
    if (at == std::string::npos) return add(name, read({stored_, name, used_}, mark));

    // MLX stacks a layer's experts, and gives Mixtral's the usual names.
    const std::string layer = name.substr(0, at);
    std::string own = name.substr(at + stack.size());
    if (layer.ends_with("block_sparse_moe")) own = own == "gate_proj" ? "w1" : own == "down_proj" ? "w2" : "w3";
    require_at_most(result_.size() + marked.info().rows(), max_tensors, marked.info().file, "tensors");
    for (size_t expert = 0; expert < marked.info().rows(); ++expert) {
      add(concat(layer, ".experts.", expert, ".", own), read({stored_, name, used_, expert}, mark));
    }
  }

  /// A stack of experts is no module, so its tensors have names such as experts.down_proj_blocks.
  [[gnu::cold]] void add_stack(const std::string& marked, std::string_view mark) {
    const size_t dot = marked.rfind('.');
    if (dot == std::string::npos || !marked.ends_with(concat("_proj", mark))) return;
    const std::string name = marked.substr(0, marked.size() - mark.size()), module = name.substr(0, dot),
                      stack = name.substr(dot + 1);
    const TensorInfo& info = stored_.at(marked)->info();
    require_at_most(stacked_ += info.rows(), max_tensors, info.file, "tensors");
    if (quantization_.method == mxfp4) {
      result_[name] = read_mxfp4({stored_, module, used_}, stack);
      return;
    }
    TensorList experts;
    for (size_t expert = 0; expert < std::max<size_t>(info.rows(), 1); ++expert)
      experts.push_back(read_scaled_bytes({stored_, module, used_, expert}, concat(stack, mark), block_, stack));
    result_[name] = make_tensor<Stack>(name, std::move(experts));
  }

  void add(const std::string& name, TensorPointer weight) { result_[name + ".weight"] = std::move(weight); }

  [[nodiscard]] TensorPointer read(const PackedModule& module, std::string_view mark) const {
    if (mark == "qweight") return read_gptq_or_awq(module, quantization_);
    if (mark == nf4_state) return read_nf4(module);
    if (mark == "scales") return read_mlx(module, quantization_.settings);
    return module.has("weight_packed") ? read_pack_quantized(module, block_) : read_scaled_bytes(module, mark, block_);
  }

  const NamedTensors& stored_;
  const Quantization& quantization_;
  std::vector<size_t> block_;
  std::set<std::string> used_;
  NamedTensors result_;
  size_t stacked_ = 0;  // The matrices in its stacks.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// Quantisers know only plain linear layers, and save other ones as if they were such. This undoes that.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/rearranged.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// For a checkpoint with a `Quantization`. GPT-2's matrices become [in, out] again, and Phi-3's gate and up one tensor.
[[gnu::cold]] inline std::unique_ptr<Checkpoint> as_published(std::unique_ptr<Checkpoint> stored,
                                                              const Architecture& model) {
  const auto* table = dynamic_cast<const TensorTable*>(stored.get());
  if (table == nullptr || (!model.transposed && model.mlp != MlpKind::fused_gated)) return stored;
  NamedTensors tensors = table->named();
  const auto is_table = [&](const std::string& name) {
    return std::ranges::any_of(
        std::array{model.names.embedding, model.names.head, model.names.positions},
        [&](std::string_view own) { return !own.empty() && name.ends_with(concat(own, ".weight")); });
  };
  constexpr std::string_view gate = "mlp.gate_proj.weight";
  for (const auto& [name, tensor] : table->named()) {
    if (!tensor->packing().quantized) continue;
    if (model.transposed && !is_table(name)) tensors[name] = make_tensor<Transposed>(tensor);
    if (model.transposed || !name.ends_with(gate)) continue;
    const std::string layer = name.substr(0, name.size() - gate.size()),
                      fused = concat(layer, model.names.up, ".weight");
    const auto up = tensors.find(layer + "mlp.up_proj.weight");
    if (up == tensors.end() || tensors.contains(fused)) continue;
    tensors[fused] = join_packed(fused, {tensor, up->second});
    tensors.erase(up);
    tensors.erase(name);
  }
  return std::make_unique<TensorTable>(std::move(tensors), table->file_count());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

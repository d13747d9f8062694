// Quantisers know only plain linear layers, and save other ones as if they were such. This undoes that.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/kernels/packed/layout.hpp"
#include "tensorshard/layers/architecture.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Gate above up. They stay packed if they are packed alike.
class GateAndUp final : public Tensor {
 public:
  GateAndUp(const TensorPointer& joined, TensorPointer gate, TensorPointer up)
      : Tensor(joined->info()), joined_(joined), gate_(std::move(gate)), up_(std::move(up)) {
    const Packing first = gate_->packing(), second = up_->packing();
    if (first.encoding == second.encoding && std::ranges::equal(first.order, second.order))
      layout_ = PackedLayout::named(first.encoding);
  }

  void read(Block slice, Destination out) const override { joined_->read(slice, out); }
  [[nodiscard]] Packing packing() const override { return layout_ ? gate_->packing() : Tensor::packing(); }

  void read_encoded(Block block, std::byte* out) const override {
    if (!layout_) return Tensor::read_encoded(block, out);
    const size_t half = gate_->info().rows();
    const Range upper = intersect(block.rows, {0, half}), lower = intersect(block.rows, {half, info().rows()});
    if (!upper.empty()) gate_->read_encoded({upper, block.columns}, out);
    out += upper.size() * layout_->row_bytes(block.columns.size());
    if (!lower.empty()) up_->read_encoded({{lower.first - half, lower.last - half}, block.columns}, out);
  }

 private:
  TensorPointer joined_, gate_, up_;
  std::optional<PackedLayout> layout_;
};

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
    tensors[fused] = make_tensor<GateAndUp>(join(fused, {tensor, up->second}, 0), tensor, up->second);
    tensors.erase(up);
    tensors.erase(name);
  }
  return std::make_unique<TensorTable>(std::move(tensors), table->file_count());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

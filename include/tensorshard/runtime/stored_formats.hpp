// The formats that keep matrices as their checkpoint has them.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/kernels/packed/kernel.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class StoredFormats {
 public:
  StoredFormats(ParameterTable& table, const Checkpoint& checkpoint, std::string_view prefix)
      : table_(table), checkpoint_(checkpoint), prefix_(prefix) {}

  /// `matrices` are multiplied together, so they get one encoding. They keep their formats if `dtype` has none that
  /// holds them all.
  [[gnu::cold]] void choose(const std::vector<MatrixId>& matrices, const Kernels& dtype) {
    std::vector<Packing> firsts;
    std::optional<PackedLayout> layout;
    bool alike = true, quantized = false;
    for (const MatrixId matrix : matrices) {
      const std::vector<Packing> parts = packings_of(table_.matrices[matrix]);
      if (parts.empty()) return;
      if (firsts.empty()) layout = PackedLayout::named(parts[0].encoding);
      firsts.push_back(parts[0]);
      for (const Packing& part : parts) {
        const std::optional<PackedLayout> own = PackedLayout::named(part.encoding);
        const bool joins = layout && own && std::ranges::equal(part.order, parts[0].order);
        layout = joins ? common_layout(*layout, *own) : std::nullopt;
        alike = alike && part.encoding == firsts[0].encoding;
        quantized = quantized || part.quantized;
      }
    }
    const MatmulKernel* common = alike ? dtype.for_encoding(firsts[0].encoding) : nullptr;
    const bool packed = layout && dtype.packed_tiles != nullptr;
    if (common == nullptr && !packed) {
      if (quantized && dtype.packed_tiles != nullptr) widened_.push_back(matrices[0]);
      return;
    }
    // An order makes operands longer, and those of a set must be equally long.
    std::vector<std::uint32_t> unchanged(
        std::ranges::max(firsts, {}, [](const Packing& each) { return each.order.size(); }).order.size());
    std::iota(unchanged.begin(), unchanged.end(), 0);
    for (size_t index = 0; index < matrices.size(); ++index) {
      const std::span<const std::uint32_t> own = firsts[index].order;
      table_.matrices[matrices[index]].format =
          packed ? &kernel_for(dtype, *layout, own.empty() ? unchanged : own) : common;
    }
  }

  [[gnu::cold]] void warn_of_widened(const WarningCallback& on_warning) const {
    if (widened_.empty()) return;
    report(on_warning, concat(table_.parameters[table_.matrices[widened_[0]].parts[0][0].weight].name,
                              widened_.size() > 1 ? concat(" and ", widened_.size() - 1, " more are") : " is",
                              " held in float32, as matrices that are multiplied together are quantised too ",
                              "differently: the dtype int8 would take less memory"));
  }

 private:
  /// Empty if a tensor is missing, which is reported later, along with all that is.
  [[nodiscard]] std::vector<Packing> packings_of(const MatrixSpec& matrix) const {
    std::vector<Packing> packings;
    for (const std::vector<RowRun>& part : matrix.parts) {
      for (const RowRun& run : part) {
        const std::string name = stored_name(checkpoint_, prefix_, table_.parameters[run.weight]);
        if (name.empty()) return {};
        packings.push_back(checkpoint_.packing(name));
      }
    }
    return packings;
  }

  /// Matrices with the same kernel share their operands.
  const MatmulKernel& kernel_for(const Kernels& dtype, const PackedLayout& layout,
                                 std::span<const std::uint32_t> order) {
    for (const PackedKernel* kernel : kernels_) {
      if (kernel->layout() == layout && std::ranges::equal(kernel->order(), order)) return *kernel;
    }
    auto kernel = std::make_shared<const PackedKernel>(dtype.packed_tiles(layout), layout,
                                                       std::vector(order.begin(), order.end()));
    table_.own_format_bytes += order.size_bytes();
    kernels_.push_back(kernel.get());
    return *table_.own_formats.emplace_back(std::move(kernel));
  }

  ParameterTable& table_;
  const Checkpoint& checkpoint_;
  std::string_view prefix_;
  std::vector<const PackedKernel*> kernels_;
  std::vector<MatrixId> widened_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

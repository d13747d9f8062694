// All that the ranks of an engine have in common. It holds no weights, and making it takes no I/O.
#pragma once

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/cache/layout.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/runtime/execute/program.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What an adapter does to one matrix.
struct MatrixChange {
  size_t rank = 0;                       ///< Of the term that it adds to each part.
  const MatmulKernel* format = nullptr;  ///< If it brings weights of its own.
  bool scales = false;                   ///< Whether it has a factor for each output,
  bool biases = false;                   ///< and a bias of its own.

  [[nodiscard]] bool any() const { return rank > 0 || format != nullptr || biases; }
};

struct AdapterPlan {
  std::vector<MatrixChange> matrices;  ///< By `MatrixId`, as they are multiplied.
  MatrixChange embedding{};            ///< The first matrix, as it is looked up.
  bool embeds_with_head = false;       ///< Both bring the same weights.
  std::vector<ParameterId> floats{};   ///< Those that it changes.
};

struct ModelPlan {
  /// Every matrix of `model_graph` has its format.
  [[gnu::cold]] ModelPlan(Graph model_graph, Partition ranks, const Kernels& dtype_kernels,
                          const CacheDtype& cache_dtype = {}, std::vector<AdapterPlan> adapter_plans = {})
      : graph(std::move(model_graph)),
        partition(std::move(ranks)),
        kernels(dtype_kernels),
        attention(cache_dtype.kernel != nullptr ? *cache_dtype.kernel : kernels.attention),
        encoder(Lowering::lower(graph, partition, /*encoder=*/true)),
        decoder(Lowering::lower(graph, partition, /*encoder=*/false)),
        cache(graph.cache_kinds, graph.cache_entries, attention, partition),
        adapters(std::move(adapter_plans)) {
    if (!adapters.empty() && std::ranges::max(graph.table_rows) > 0)
      fail<Unsupported>("an adapter cannot run on a model with tables of relative positions: merge it first");
    for_formats([&](const MatrixSpec& spec, const MatmulKernel& format) {
      product_scratch_bytes = std::max(product_scratch_bytes, format.scratch_bytes(spec.split.inputs.width));
    });
  }
  ModelPlan(const ModelPlan&) = delete;  // The steps point into the graph.
  ModelPlan& operator=(const ModelPlan&) = delete;

  [[nodiscard]] size_t vocabulary() const { return graph.nodes.back().outputs[0].width(); }
  [[nodiscard]] bool has_int8_cache() const { return &attention != &kernels.attention; }
  /// Of the states that the head reads.
  [[nodiscard]] size_t hidden_width() const { return graph.nodes.back().inputs[0].width(); }

  /// Visits each matrix with its own format, and with those of the adapters that replace it.
  [[gnu::cold]] void for_formats(FunctionRef<void(const MatrixSpec&, const MatmulKernel&)> visit) const {
    for (MatrixId id = 0; id < graph.table.matrices.size(); ++id) {
      const MatrixSpec& spec = graph.table.matrices[id];
      visit(spec, *spec.format);
      for (const AdapterPlan& adapter : adapters) {
        if (adapter.matrices[id].format != nullptr) visit(spec, *adapter.matrices[id].format);
      }
    }
  }

  Graph graph;
  Partition partition;
  const Kernels& kernels;
  const AttentionKernel& attention;  ///< That of the cache's dtype.
  Program encoder;
  Program decoder;
  CacheCosts cache;
  std::vector<AdapterPlan> adapters;  ///< None, or the default and then those with names.
  size_t product_scratch_bytes = 0;   ///< For each thread.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

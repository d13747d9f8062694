// All that the ranks of an engine have in common. It holds no weights, and making it takes no I/O.
#pragma once

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "tensorshard/cache/layout.hpp"
#include "tensorshard/runtime/execute/program.hpp"
#include "tensorshard/runtime/options.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct ModelPlan {
  /// Every matrix of `model_graph` has its format.
  [[gnu::cold]] ModelPlan(Graph model_graph, Partition ranks, const Kernels& dtype_kernels,
                          const CacheDtype& cache_dtype = {})
      : graph(std::move(model_graph)),
        partition(std::move(ranks)),
        kernels(dtype_kernels),
        attention(cache_dtype.kernel != nullptr ? *cache_dtype.kernel : kernels.attention),
        encoder(Lowering::lower(graph, partition, /*encoder=*/true)),
        decoder(Lowering::lower(graph, partition, /*encoder=*/false)),
        cache(graph.cache_kinds, graph.cache_entries, attention, partition) {
    for (const MatrixSpec& spec : graph.table.matrices) {
      product_scratch_bytes = std::max(product_scratch_bytes, spec.format->scratch_bytes(spec.split.inputs.width));
    }
  }
  ModelPlan(const ModelPlan&) = delete;  // The steps point into the graph.
  ModelPlan& operator=(const ModelPlan&) = delete;

  [[nodiscard]] size_t vocabulary() const { return graph.nodes.back().outputs[0].width(); }
  /// Of the states that the head reads.
  [[nodiscard]] size_t hidden_width() const { return graph.nodes.back().inputs[0].width(); }

  Graph graph;
  Partition partition;
  const Kernels& kernels;
  const AttentionKernel& attention;  ///< That of the cache's dtype.
  Program encoder;
  Program decoder;
  CacheCosts cache;
  size_t product_scratch_bytes = 0;  ///< For each thread.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

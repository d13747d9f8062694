// From an adapter's changes to parameters, to its changes to the matrices that a rank multiplies. It reads no weight.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "tensorshard/runtime/adapters/binding.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"
#include "tensorshard/runtime/formats.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class AdapterPlanner {
 public:
  /// `dtypes` has one for each parameter.
  AdapterPlanner(const BoundAdapter& adapter, const Graph& graph, const std::vector<const Kernels*>& dtypes)
      : adapter_(adapter), graph_(graph), dtypes_(dtypes) {}

  [[nodiscard, gnu::cold]] AdapterPlan plan() const {
    AdapterPlan plan;
    for (const MatrixSpec& spec : graph_.table.matrices) plan.matrices.push_back(change_of(spec));

    const MatrixSpec& first = graph_.table.matrices[0];
    const ParameterId table = first.parts[0][0].weight;
    const TensorChange& embedding = adapter_.of(table);
    plan.embeds_with_head = !embedding.saved.empty() && embedding.saved == adapter_.of_multiplied(table).saved;
    if (!embedding.saved.empty() && !plan.embeds_with_head) plan.embedding.format = format_of(first, embedding);
    if (embedding.lora) {
      if (!embedding.lora->of_embedding) refuse(embedding, "the embedding, as if that were a linear layer", false);
      plan.embedding.rank = embedding.lora->rank;
      plan.embedding.scales = !embedding.lora->magnitudes.empty();
    }

    for (ParameterId id = 0; id < graph_.table.parameters.size(); ++id) {
      if (graph_.table.parameters[id].role != Parameter::Role::floats || !adapter_.of(id).any()) continue;
      if (std::ranges::count(graph_.biases, id, &BiasSpec::table) > 0) refuse(adapter_.of(id), "the bias of positions");
      plan.floats.push_back(id);
    }
    return plan;
  }

 private:
  [[noreturn]] void refuse(const TensorChange& change, std::string_view what, bool merges = true) const {
    fail<Unsupported>(adapter_.file.folder, ": tensor ", change.example(), " changes ", what,
                      ", which is not supported",
                      merges ? " at run time: fold the adapter into the weights with merge" : "");
  }

  /// Saved weights get the dtype that was asked for, whatever became of those that they replace.
  [[nodiscard]] const MatmulKernel* format_of(const MatrixSpec& spec, const TensorChange& change) const {
    const Kernels& dtype = *dtypes_[spec.parts[0][0].weight];
    const MatmulKernel* as_stored = dtype.packed_tiles != nullptr
                                        ? dtype.for_encoding(adapter_.file.weights->packing(change.saved).encoding)
                                        : nullptr;
    return as_stored != nullptr ? as_stored : spec.vocabulary ? &dtype.vocabulary : &dtype.linear;
  }

  [[nodiscard, gnu::cold]] MatrixChange change_of(const MatrixSpec& spec) const {
    MatrixChange result;
    const TensorChange& first = adapter_.of_multiplied(spec.parts[0][0].weight);
    const bool normalized = spec.head && spec.head->normalized;
    if (!first.saved.empty()) result = {.format = format_of(spec, first), .scales = normalized};
    for (const std::vector<RowRun>& part : spec.parts) {
      size_t rank = 0;
      for (const RowRun& run : modules_of(part)) {
        const TensorChange& change = adapter_.of_multiplied(run.weight);
        if (change.any() && spec.use == MatrixUse::routed) refuse(change, "a routed expert");
        if (change.any() && spec.by_head) refuse(change, "latent attention's matrices");
        if (change.any() && spec.use == MatrixUse::looked_up && &spec != graph_.table.matrices.data())
          refuse(change, "the embeddings for each layer");
        if (change.saved.empty() != first.saved.empty())
          refuse(first.saved.empty() ? change : first, "only one of the matrices that are multiplied together");
        if (run.bias != no_parameter && adapter_.of(run.bias).any()) {
          if (spec.use == MatrixUse::routed) refuse(adapter_.of(run.bias), "a routed expert");
          result.biases = true;
        }
        if (!change.lora) continue;
        if (change.lora->of_embedding) refuse(change, "a linear layer, as if that were an embedding", false);
        if (normalized) refuse(change, "a head whose rows are normalised");
        rank += change.lora->rank;
        result.scales = result.scales || !change.lora->magnitudes.empty();
      }
      result.rank = std::max(result.rank, rank);
    }
    return result;
  }

  const BoundAdapter& adapter_;
  const Graph& graph_;
  const std::vector<const Kernels*>& dtypes_;
};

/// For `ModelPlan`. Refuses what cannot be applied at run time.
[[gnu::cold]] inline std::vector<AdapterPlan> plan_adapters(const BoundAdapters& adapters, const Architecture& model,
                                                            const Graph& graph, const Kernels& kernels,
                                                            const Options& options) {
  std::vector<const Kernels*> dtypes = apply_exceptions(graph.table, model.names.prefix, options.matrix_dtypes);
  std::ranges::replace(dtypes, nullptr, &kernels);
  std::vector<AdapterPlan> plans;
  plans.reserve(adapters.list.size());
  for (const std::optional<BoundAdapter>& adapter : adapters.list) {
    plans.push_back(adapter ? AdapterPlanner(*adapter, graph, dtypes).plan()
                            : AdapterPlan{std::vector<MatrixChange>(graph.table.matrices.size())});
  }
  return plans;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

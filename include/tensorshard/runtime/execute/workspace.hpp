// One rank's activations. They are sized for the largest pass so far, so a steady step allocates nothing.
#pragma once

#include <algorithm>
#include <memory>
#include <variant>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/runtime/execute/model_plan.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A float32 matrix with room in each row for a whole last panel, wherever that starts.
class Activations : public MatrixView<float> {
 public:
  Activations() = default;

  /// With an exchange, the matrix can be gathered, and every rank must make it at the same time.
  [[gnu::noinline]] Activations(size_t row_count, size_t column_count, Exchange* exchange = nullptr) {
    const size_t bytes = bytes_for(row_count, column_count);
    buffer_ = exchange != nullptr ? exchange->allocate(bytes) : std::make_shared<Buffer>(bytes);
    static_cast<MatrixView&>(*this) = {buffer_->as<float>(), row_count, column_count,
                                       bytes_for(1, column_count) / sizeof(float)};
  }

  static size_t bytes_for(size_t row_count, size_t column_count) {
    return column_count == 0 ? 0 : row_count * spread_pitch((column_count + panel_rows - 1) * sizeof(float));
  }

 private:
  std::shared_ptr<Buffer> buffer_;
};

/// Matrices have a row for each token, unless they say otherwise.
struct Workspace {
  Workspace() = default;

  /// Collective. Without an exchange it serves only to be measured, which costs no memory.
  [[gnu::cold]] Workspace(const ModelPlan& plan, Exchange* exchange, size_t token_count) : tokens(token_count) {
    const auto matrix = [&](size_t rows, size_t columns, bool gathered) {
      (gathered ? gathered_bytes : private_bytes) += Activations::bytes_for(rows, columns);
      return Activations(rows, columns, gathered ? exchange : nullptr);
    };
    size_t table_rows = 0;
    for (const BufferSpec& spec : plan.encoder.buffers) {
      encoder.push_back(matrix(spec.table_rows > 0 ? spec.table_rows : tokens, spec.width, spec.gathered));
      table_rows = std::max(table_rows, spec.table_rows);
    }
    for (const BufferSpec& spec : plan.decoder.buffers) decoder.push_back(matrix(tokens, spec.width, spec.gathered));
    for (const Rope& rope : plan.graph.ropes) angles.push_back(matrix(tokens, 2 * rope.frequencies.size(), false));

    size_t routed = 0, experts = 0, weighed = 0;
    for (const Node& node : plan.graph.nodes) {
      if (const auto* mixture = std::get_if<op::Experts>(&node.operation)) {
        routed = std::max(routed, tokens * mixture->chosen);
        experts = std::max(experts, mixture->count);
        if (mixture->weighs_inputs) weighed = std::max(weighed, node.inputs[0].width());
      }
    }
    size_t operand_bytes = 0, expert_width = 0, expert_outputs = 0;
    bool gathers_experts = false;
    plan.for_formats([&](const MatrixSpec& spec, const MatmulKernel& format) {
      const bool of_routes = spec.use == MatrixUse::routed && !is_whole(spec.split.inputs);
      const size_t depth = spec.split.inputs.width;
      const size_t rows = of_routes || spec.own_operands ? routed : std::max(tokens, table_rows);
      const size_t heads = spec.by_head ? head_count(spec.split.outputs) : 1;
      operand_bytes = std::max(operand_bytes, rows * heads * spread_pitch(format.operand_bytes(depth)));
      if (!of_routes) return;
      expert_width = std::max(expert_width, depth);
      expert_outputs = std::max(expert_outputs, spec.split.outputs.width);
      gathers_experts = !cuts_inputs(spec.split, plan.partition);
    });
    operands = Buffer(operand_bytes);
    private_bytes += operand_bytes;
    expert_inner = matrix(routed, expert_width, gathers_experts);
    expert_out = matrix(routed, expert_outputs, gathers_experts);
    expert_scores = matrix(tokens, experts, false);
    weighed_inputs = matrix(routed, weighed, false);
    outlier_inputs.resize(tokens * outlier_columns);
    routes.resize(routed);
    routed_tokens.resize(routed);
    expert_starts.resize(experts + 1);
    busy_experts.reserve(experts);
    routed_matrices.reserve(2 * experts);

    size_t together = 1, rank = 0;
    for (const Program* program : {&plan.encoder, &plan.decoder}) {
      for (const Step& step : program->steps) together = std::max(together, step.matrices.size());
    }
    for (const AdapterPlan& adapter : plan.adapters) {
      for (const MatrixChange& change : adapter.matrices) rank = std::max(rank, change.rank);
    }
    adaptations.resize(plan.adapters.empty() ? 0 : together * tokens);
    private_bytes += adaptations.size() * sizeof(Adaptation);
    low_rank = matrix(adaptations.size(), 2 * rank, false);
  }

  size_t tokens = 0;
  bool has_tables = false;  // A pass has made all that comes of them.
  size_t private_bytes = 0;
  size_t gathered_bytes = 0;  // The ranks of a process share these.

  std::vector<Activations> encoder;  // The buffers of each program.
  std::vector<Activations> decoder;
  std::vector<Activations> angles;  // For each rope: cosines, then sines.
  Buffer operands;                  // The input of the product at hand.
  std::vector<float> outlier_inputs;
  std::vector<Adaptation> adaptations;  // [matrices of the step at hand, tokens]
  Activations low_rank;                 // The inputs of each of those.

  Activations expert_scores;
  Activations expert_inner;  // A row for each route, sorted by expert.
  Activations expert_out;
  Activations weighed_inputs;
  std::vector<Route> routes;                 // [tokens, chosen]
  std::vector<std::uint32_t> routed_tokens;  // The token of each sorted row.
  std::vector<size_t> expert_starts;         // The first sorted row of each expert, and the end.
  std::vector<size_t> busy_experts;          // Those of the rank that got a token.
  std::vector<size_t> routed_matrices;       // Those that must come from disk.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

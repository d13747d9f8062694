// One rank's activations. They are sized for the largest pass so far, so a steady step allocates nothing.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/layers/rank_layout.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A float32 matrix with room in each row for a whole last panel.
class Activations : public MatrixView<float> {
 public:
  Activations() = default;

  /// With an exchange, the matrix can be gathered, and every rank must make it at the same time.
  Activations(size_t row_count, size_t column_count, Exchange* exchange = nullptr) {
    const size_t pitch = spread_pitch(column_count * sizeof(float));
    const size_t bytes = column_count == 0 ? 0 : row_count * pitch;
    buffer_ = exchange != nullptr ? exchange->allocate(bytes) : std::make_shared<Buffer>(bytes);
    static_cast<MatrixView&>(*this) = {buffer_->as<float>(), row_count, column_count,
                                       bytes == 0 ? 0 : pitch / sizeof(float)};
  }

 private:
  std::shared_ptr<Buffer> buffer_;
};

/// A token's choice of an expert.
struct Route {
  std::uint32_t expert;
  std::uint32_t row = 0;  ///< In the matrices that are sorted by expert.
  float weight;
};

/// Matrices have a row for each token, unless they say otherwise.
struct Workspace {
  Workspace() = default;

  /// Collective. Without an exchange it serves only to be measured, which costs no memory.
  Workspace(const Architecture& model, const Partition& partition, const RankLayout& layout, const Kernels& kernels,
            Exchange* exchange, size_t token_count)
      : tokens(token_count) {
    const Mixture& mixture = model.mixture;
    const size_t routed = tokens * mixture.chosen;
    const size_t widest_mlp = std::max(model.intermediate, mixture.shared_width);
    const size_t filtered = model.qkv == QkvKind::filtered ? model.hidden : 0;
    const auto matrix = [&](size_t rows, size_t columns, bool gathered = false) {
      Activations made(rows, columns, gathered ? exchange : nullptr);
      (gathered ? gathered_bytes : private_bytes) += rows * made.stride * sizeof(float);
      return made;
    };

    residual = matrix(tokens, model.hidden);
    normed = matrix(tokens, model.hidden);
    branch =
        matrix(tokens, std::max({model.hidden, model.embedding_width, 2 * filtered, model.rope.frequencies.size()}));
    angles = matrix(tokens, 2 * model.rope.frequencies.size());
    qkv = matrix(tokens, layout.values.last);
    attended = matrix(tokens, model.heads * model.head_size, partition.exact());
    inner = matrix(tokens, widest_mlp, partition.exact());
    delta = matrix(tokens, model.hidden, partition.exact());
    filter_inner = matrix(tokens, filtered / 2, true);
    filter_out = matrix(tokens, filtered, true);
    router = matrix(tokens, mixture.experts);
    expert_inner = matrix(routed, mixture.width, partition.exact());
    expert_out = matrix(routed, model.hidden, partition.exact());
    outlier_inputs.resize(tokens * outlier_columns);
    routes.resize(routed);
    routed_tokens.resize(routed);
    expert_starts.resize(mixture.experts + 1);
    routed_matrices.reserve(2 * mixture.experts);

    const auto pitch = [&](size_t depth) {
      return spread_pitch(std::max(kernels.linear.operand_bytes(depth), kernels.vocabulary.operand_bytes(depth)));
    };
    const size_t deepest = std::max({branch.columns, attended.columns, widest_mlp});
    operands = Buffer(std::max(tokens * pitch(deepest), routed * pitch(mixture.width)));
    private_bytes += operands.size();
  }

  size_t tokens = 0;
  size_t private_bytes = 0;
  size_t gathered_bytes = 0;  // The ranks of a process share these.

  // Whole on every rank.
  Activations residual;
  Activations normed;
  Activations angles;  // Cosines, then sines.
  Activations router;
  Buffer operands;  // The input of the matmul at hand.
  std::vector<float> outlier_inputs;

  // Only this rank's part.
  Activations qkv;
  Activations branch;  // Passing results.

  // Each rank writes its columns. Under exact sharding, they are then gathered.
  Activations attended;
  Activations inner;
  Activations delta;  // What a block adds to the residual.
  Activations filter_inner;
  Activations filter_out;
  Activations expert_inner;  // A row for each route, sorted by expert.
  Activations expert_out;

  std::vector<Route> routes;                 // [tokens, chosen]
  std::vector<std::uint32_t> routed_tokens;  // The token of each sorted row.
  std::vector<size_t> expert_starts;         // The first sorted row of each expert, and the end.
  std::vector<size_t> routed_matrices;       // Those that must come from disk.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

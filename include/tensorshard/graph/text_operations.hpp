// The operations that see a whole text at once. Only an encoder has them, since its passes never cut a text.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// How the states of a text's tokens become one.
enum class Pooling : std::uint8_t { none, mean, first, last };

namespace detail {

/// One head of one text. What is whole counts as one head.
struct TextHead {
  size_t head = 0;                                  ///< Counted over all ranks.
  std::span<const MatrixView<const float>> inputs;  ///< [tokens, the head's features]; a table has its own rows.
  MatrixView<float> output;                         ///< Zero at each call.
  FunctionRef<TokenId(size_t position)> id_at;
  const RowKernel& kernel;
};

/// Must depend on nothing but its argument. Many threads call it at once.
using Relation = std::function<void(const TextHead&)>;

namespace op {

/// For what few families do between tokens, and no faster kernel would repay.
struct Relate {
  static constexpr size_t max_inputs = 7;

  size_t relation;  ///< One of `Graph::relations`.
  std::string_view what;

  [[nodiscard]] std::string_view name() const { return what; }
};

/// Row i of the output is made of the rows of text i. Later operations have those rows alone.
struct Pool {
  Pooling pooling;
  TokenId padding = -1;  ///< The last token is the last that is not this one.

  [[nodiscard]] static std::string_view name() { return "pooling"; }
};

/// All the rows of a table. What is made of it alone has those rows rather than the tokens', and is computed once.
struct Table {
  size_t parameter;

  [[nodiscard]] static std::string_view name() { return "a table of relative positions"; }
};

}  // namespace op
}  // namespace detail

}}  // namespace tensorshard::TENSORSHARD_TARGET

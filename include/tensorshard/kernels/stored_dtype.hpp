// The dtype that keeps each matrix as its file has it.
#pragma once

#include <array>
#include <string_view>

#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/kernels/packed/tiles.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

/// For GGUF, GPTQ, AWQ and other quantised checkpoints. It compiles the kernels of all other dtypes too.
struct stored : detail::DtypeBase {
  static constexpr std::string_view name = "stored";

  template <class S>
  using Weights = f32::Weights<S>;
  template <class S>
  using Vocabulary = Weights<S>;
  template <class S>
  using Cache = int8::Cache<S>;
  template <class S>
  static constexpr auto encodings =
      detail::kernels_for<S, Weights<S>, bf16::Weights<S>, f16::Weights<S>, detail::IntegerFormat<S, 4>,
                          detail::IntegerFormat<S, 6>, detail::IntegerFormat<S, 8>>;
  template <class S>
  static constexpr auto packed_tiles = &detail::packed_tiles<S>;
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

// What a schema or a match may cost. docs/limits.md lists these.
#pragma once

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::grammar {

inline constexpr size_t max_schema_bytes = 1 << 20;
inline constexpr size_t max_schema_depth = 128;
inline constexpr size_t max_schema_members = 4096;  ///< Of one object: an ordered one is parsed in quadratic time.
inline constexpr size_t max_combinator_depth = 64;  ///< `$ref`, `allOf`, `anyOf` and `oneOf` on one value.
inline constexpr size_t max_pattern_bytes = 4096;
inline constexpr size_t max_pattern_depth = 64;
inline constexpr size_t max_term_height = 2048;  ///< Derivatives recurse this deep.
inline constexpr size_t max_compile_steps = 1 << 23;

inline constexpr size_t max_stack_depth = 1024;
inline constexpr size_t max_stacks = 1 << 14;  ///< Readings of the same text.
inline constexpr size_t max_match_steps = 1 << 24;

inline constexpr size_t remembered_languages = 16;
inline constexpr size_t remembered_mask_bytes = 8 << 20;  ///< For each language.

/// Thrown where the culprit is not known, for a caller to name it.
class TooComplex : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// Bounds time and memory together: a step is a few comparisons, or about ten bytes.
class Budget {
 public:
  static constexpr size_t allocation = 8;

  explicit Budget(size_t steps) : steps_(steps) {}

  void spend(size_t steps) {
    spent_ += steps;
    if (spent_ > steps_) fail<TooComplex>("the constraint is too complex: it needs over ", steps_, " steps");
  }

 private:
  size_t steps_;
  size_t spent_ = 0;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::grammar

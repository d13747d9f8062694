// A ragged batch of tokens on its way through the layers. All ranks see the same one.
#pragma once

#include <cstdint>
#include <vector>

#include "tensorshard/cache/page_pool.hpp"
#include "tensorshard/core/matrix_view.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

struct PassToken {
  TokenId id = 0;
  size_t position = 0;
  size_t document_start = 0;
  const PageTable* tables = nullptr;  ///< Its sequence's, for each kind of cache.
  bool long_rope = false;
  size_t adapter = 0;  ///< Among `ModelPlan::adapters`, if there are any.
  size_t type = 0;
};

/// The consecutive tokens of one sequence.
struct PassRun {
  Range rows;
  size_t source_length = 0;
};

/// A part of a run, over which the recurrent states go from one snapshot to the next. The two may be the same page.
struct StateLeg {
  size_t run = 0;
  Range rows;
  PageId from = no_page;  ///< None at the start of a sequence.
  PageId to = no_page;
};

/// The rows of the pass that give one kind of result, in rising order, and the first result row that they fill.
struct PassOutput {
  std::vector<std::uint32_t> rows;
  size_t first_result = 0;
};

struct Pass {
  bool encodes = false;
  std::vector<PageMove> moves;  ///< Made before anything is written.
  std::vector<PassToken> tokens;
  MatrixView<const float> frames;  ///< For an encoder that hears, whose tokens have only positions.
  std::vector<PassRun> runs;
  std::vector<StateLeg> legs;  ///< In the order of their rows.
  PassOutput logits;
  PassOutput hidden;

  [[nodiscard]] Range all_rows() const { return {0, tokens.size()}; }

  /// The rows that must reach the head. Of the others, only what they leave in the cache is ever read.
  [[nodiscard]] Range wanted_rows() const {
    Range wanted{tokens.size(), 0};
    for (const PassOutput* output : {&logits, &hidden}) {
      if (output->rows.empty()) continue;
      wanted = {std::min<size_t>(wanted.first, output->rows.front()),
                std::max<size_t>(wanted.last, output->rows.back() + 1)};
    }
    return wanted.last == 0 ? Range{} : wanted;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

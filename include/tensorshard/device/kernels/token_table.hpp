// How the attention kernels learn of a ragged batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// Where a pass's tokens are, and what they see, as places in a buffer of words.
struct TokenTable {
  size_t tokens_at = 0;  ///< For each row: its position, its keys, its tile's first span, and its pages.
  size_t tiles_at = 0;   ///< The first and last row of each tile: a few consecutive tokens of one sequence.
  size_t tiles = 0;
  size_t longest_tile = 0;
  size_t spans = 0;  ///< The most that a tile sees.
};

/// Appends a `TokenTable` to some words, a sequence at a time.
class TokenTableWriter {
 public:
  static constexpr size_t tile_rows = 8;

  TokenTableWriter(std::vector<std::uint32_t>& words, size_t rows) : words_(words) {
    table.tokens_at = words.size();
    table.tiles_at = table.tokens_at + record_words * rows;
    words.resize(table.tiles_at + 2 * rows);
  }

  /// `position_of` and `keys_of` take a row. Neither end of its keys comes before that of the row above.
  template <class PositionOf, class KeysOf>
  void add(Range rows, std::span<const PageId> pages, const PositionOf& position_of, const KeysOf& keys_of) {
    const size_t pages_at = words_.size();
    words_.insert(words_.end(), pages.begin(), pages.end());
    for_steps(rows, tile_rows, [&](Range tile) {
      const size_t first_span = keys_of(tile.first).first / span_positions;
      for (const size_t row : indices(tile)) {
        const Range keys = keys_of(row);
        put(table.tokens_at + record_words * row, {position_of(row), keys.first, keys.last, first_span, pages_at});
        table.spans = std::max(table.spans, divide_up(keys.last, span_positions) - first_span);
      }
      put(table.tiles_at + 2 * table.tiles++, {tile.first, tile.last});
      table.longest_tile = std::max(table.longest_tile, tile.size());
    });
  }

  TokenTable table;

 private:
  static constexpr size_t record_words = 5;

  void put(size_t place, std::initializer_list<size_t> numbers) {
    for (const size_t number : numbers) words_[place++] = static_cast<std::uint32_t>(number);
  }

  std::vector<std::uint32_t>& words_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

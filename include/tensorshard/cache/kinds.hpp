// What a model keeps of a sequence between steps.
#pragma once

#include <cstdint>
#include <optional>

#include "tensorshard/shard/split.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// A sequence has a page table for each kind, since the kinds keep their pages for different times.
struct CacheKind {
  std::optional<size_t> lookback{};  ///< How many earlier positions a token reads, if not all. Older pages are freed.
  bool recurrent = false;            ///< Its pages are not in a table. Each is a `Snapshot`.
  bool source = false;               ///< The positions are those of the encoder's input.

  /// Whether new tokens add pages to its table.
  [[nodiscard]] bool grows() const { return !recurrent && !source; }

  /// The first page that the token at `position` reads.
  [[nodiscard]] size_t first_read(size_t position) const {
    return lookback ? (position - std::min(position, *lookback)) / page_positions : 0;
  }

  friend bool operator==(const CacheKind&, const CacheKind&) = default;
};

/// What one operation keeps in each page of its kind.
struct CacheEntry {
  enum class Contents : std::uint8_t {
    keys_and_values,  ///< For each position and head.
    rows,             ///< `floats` for each position.
    state,            ///< `floats` for each head.
  };

  Contents contents;
  Split split;
  size_t floats = 0;
  bool transient = false;  ///< Read only by its writer, in the same pass. It may lie where others are written later.
  size_t latent = 0;       ///< As in `HeadShape`.
  size_t kind = 0;

  [[nodiscard]] HeadShape head() const { return {split.head_size, latent}; }
};

using CacheId = size_t;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

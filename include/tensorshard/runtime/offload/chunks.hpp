// The matrices that stay on disk, cut into the pieces in which they are read. Pure arithmetic.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Large enough to keep a disk busy, and small enough that a few of them are no burden on any budget.
inline constexpr size_t chunk_bytes = size_t{4} << 20U;
/// The chunks that one ring holds: the one in use, and those ahead of it.
inline constexpr size_t read_ahead_chunks = 8;
/// Offsets, sizes and addresses of direct I/O are multiples of this.
inline constexpr size_t disk_block_bytes = 4096;
inline constexpr size_t no_chunk = ~size_t{0};

struct Chunk {
  size_t matrix = 0;  ///< In the load list.
  Range panels;
  size_t panel_bytes = 0;
  std::uint64_t offset = 0;  ///< In the scratch file.
  MatrixUse use = MatrixUse::every_pass;

  [[nodiscard]] size_t bytes() const { return round_up(panels.size() * panel_bytes, disk_block_bytes); }
};

struct ChunkTable {
  /// `streamed` has a flag for each matrix of the list.
  [[gnu::cold]] ChunkTable(const LoadList& list, const std::vector<bool>& streamed) {
    // Hot experts lie in slots of one size, which the smallest of their matrices should fill.
    size_t expert_limit = chunk_bytes;
    for (const MatrixLoad& matrix : list.matrices) {
      if (matrix.use == MatrixUse::routed && matrix.bytes() > 0) expert_limit = std::min(expert_limit, matrix.bytes());
    }
    for (size_t index = 0; index < list.matrices.size(); ++index) {
      const MatrixLoad& matrix = list.matrices[index];
      const size_t first = chunks.size();
      if (streamed[index]) cut(matrix, index, matrix.use == MatrixUse::routed ? expert_limit : chunk_bytes);
      of_matrix.push_back({first, chunks.size()});
    }
  }

  /// The chunk that holds a panel of a streamed matrix.
  [[nodiscard]] size_t find(size_t matrix, size_t panel) const {
    const auto [first, last] = of_matrix[matrix];
    const Chunk* found = std::partition_point(chunks.data() + first, chunks.data() + last,
                                              [&](const Chunk& chunk) { return chunk.panels.last <= panel; });
    return static_cast<size_t>(found - chunks.data());
  }

  /// In bytes, among the chunks of one use; 0 if there are none.
  [[nodiscard]] size_t largest(MatrixUse use) const {
    size_t bytes = 0;
    for (const Chunk& chunk : chunks) bytes = std::max(bytes, chunk.use == use ? chunk.bytes() : 0);
    return bytes;
  }
  [[nodiscard]] size_t largest() const {
    return std::max({largest(MatrixUse::every_pass), largest(MatrixUse::routed), largest(MatrixUse::looked_up)});
  }

  /// The memory that reading ahead takes.
  [[nodiscard]] size_t buffer_bytes() const {
    return read_ahead_chunks * (largest(MatrixUse::every_pass) + largest(MatrixUse::routed));
  }

  std::vector<Chunk> chunks;
  std::vector<Range> of_matrix;  ///< Empty for a resident matrix.
  std::uint64_t file_bytes = 0;

 private:
  void cut(const MatrixLoad& matrix, size_t index, size_t limit) {
    const size_t count = divide_up(matrix.part_panels, std::max<size_t>(limit / matrix.step_bytes(), 1));
    for (size_t part = 0; part < count; ++part) {
      chunks.push_back({index, scaled(even_part(matrix.part_panels, count, part), matrix.parts.size()),
                        matrix.step_bytes() / matrix.parts.size(), file_bytes, matrix.use});
      file_bytes += chunks.back().bytes();
    }
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

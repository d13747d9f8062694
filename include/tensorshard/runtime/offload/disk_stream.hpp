// One rank's matrices that are not resident: packed once into a scratch file, and streamed from there.
#pragma once

#include <algorithm>
#include <filesystem>
#include <vector>

#include "tensorshard/runtime/execute/weight_stream.hpp"
#include "tensorshard/runtime/offload/hot_chunks.hpp"
#include "tensorshard/runtime/offload/read_ahead.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Experts have a ring of their own. They are known only once a layer has routed, and meanwhile the other ring is
/// already at the next layer.
class DiskStream final : public WeightStream {
 public:
  [[gnu::cold]] DiskStream(ChunkTable table, size_t hot_slots, const std::filesystem::path& folder, size_t threads)
      : table_(std::move(table)),
        file_(folder, table_.file_bytes),
        dense_(file_, table_.chunks, table_.largest(MatrixUse::every_pass)),
        routed_(file_, table_.chunks, table_.largest(MatrixUse::routed)),
        hot_(table_.chunks.size(), hot_slots, table_.largest(MatrixUse::routed)) {
    order_.reserve(table_.chunks.size());
    size_t panel_bytes = 0;
    for (const Chunk& chunk : table_.chunks) {
      // The first matrix is the embedding, even where it is the head too.
      if (chunk.matrix == 0 || chunk.use == MatrixUse::looked_up)
        panel_bytes = std::max(panel_bytes, chunk.panel_bytes);
    }
    lookup_bytes_ = round_up(panel_bytes, disk_block_bytes) + disk_block_bytes;
    lookups_ = Buffer(threads * lookup_bytes_);
  }

  [[nodiscard]] const ChunkTable& table() const { return table_; }

  /// Any number of threads may write at once.
  void write(const Chunk& chunk, const std::byte* panels) const { file_.write(chunk.offset, {panels, chunk.bytes()}); }

  /// After the last write. The first guess is the order of the load list, round and round.
  void start_reading() {
    for (size_t index = 0; index < table_.chunks.size(); ++index) {
      if (table_.chunks[index].use == MatrixUse::every_pass) order_.push_back(index);
    }
    if (!order_.empty()) dense_.expect(order_, order_.front());
  }

  Panels fetch(size_t matrix, size_t panel) override {
    const size_t index = table_.find(matrix, panel);
    const Chunk& chunk = table_.chunks[index];
    if (chunk.use != MatrixUse::routed) return {dense_.take(index), chunk.panels};
    if (const std::byte* kept = hot_.find(index)) return {kept, chunk.panels};
    const std::byte* panels = routed_.take(index);
    hot_.offer(index, {panels, chunk.bytes()});
    return {panels, chunk.panels};
  }

  void expect_routed(std::span<const size_t> matrices) override {
    hot_.begin_round();
    order_.clear();
    for (const size_t matrix : matrices) {
      for (const size_t index : indices(table_.of_matrix[matrix])) {
        hot_.want(index);
        if (hot_.find(index) == nullptr) order_.push_back(index);
      }
    }
    routed_.expect(order_, no_chunk);
  }

  const std::byte* look_up(size_t matrix, size_t panel, size_t thread) override {
    const Chunk& chunk = table_.chunks[table_.find(matrix, panel)];
    const std::uint64_t offset = chunk.offset + (panel - chunk.panels.first) * chunk.panel_bytes;
    const size_t lead = offset % disk_block_bytes;
    std::byte* blocks = lookups_.data() + thread * lookup_bytes_;
    file_.read(offset - lead, {blocks, round_up(lead + chunk.panel_bytes, disk_block_bytes)});
    return blocks + lead;
  }

 private:
  ChunkTable table_;
  ScratchFile file_;
  ReadAhead dense_;
  ReadAhead routed_;
  HotChunks hot_;
  std::vector<size_t> order_;
  size_t lookup_bytes_ = 0;
  Buffer lookups_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

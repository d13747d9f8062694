// From the rows of a checkpoint to panels, a slab at a time. Each thread has a packer of its own.
#pragma once

#include <algorithm>
#include <vector>

#include "tensorshard/core/memory.hpp"
#include "tensorshard/runtime/tensor_source.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

class Packer {
 public:
  explicit Packer(const TensorSource& source, Spill* spill = nullptr) : source_(source), spill_(spill) {}

  /// Packs `panels` of every part. The first of them goes to `out`.
  void pack(const MatrixLoad& matrix, Range panels, std::byte* out) {
    const size_t depth = matrix.columns.size(), panel_bytes = matrix.kernel->panel_bytes(depth);
    if (depth == 0) return;
    const bool encoded = source_.holds_encoded(matrix);
    for_steps(panels, slab_panels(matrix, encoded), [&](Range slab) {
      for (size_t part = 0; part < matrix.parts.size(); ++part) {
        const size_t pitch = read_slab(matrix, matrix.parts[part], scaled(slab, panel_rows), encoded);
        for (const size_t index : indices(slab)) {
          const std::byte* rows = slab_.data() + (index - slab.first) * panel_rows * pitch;
          const PanelPlace panel{out + ((index - panels.first) * matrix.parts.size() + part) * panel_bytes, spill_};
          if (encoded) {
            matrix.kernel->pack_encoded(rows, depth, panel);
          } else {
            matrix.kernel->pack({reinterpret_cast<const float*>(rows), panel_rows, depth, pitch / sizeof(float)},
                                panel);
          }
        }
      }
    });
  }

 private:
  /// A slab should stay in L2. One of scattered rows is wider, for it takes a read call for every few columns.
  [[nodiscard]] size_t slab_panels(const MatrixLoad& matrix, bool encoded) const {
    if (!matrix.parts[0].empty() && source_.scattered(matrix.parts[0][0].weight)) return encoded ? 64 : 16;
    const size_t depth = matrix.columns.size();
    const size_t bytes = encoded ? matrix.kernel->panel_bytes(depth) : panel_rows * depth * sizeof(float);
    return std::max<size_t>(1, (size_t{128} << 10U) / bytes);
  }

  /// Fills the slab with encoded rows or float32 ones, and with zeros where no run lies. Returns its pitch in bytes.
  size_t read_slab(const MatrixLoad& matrix, const std::vector<RowRun>& runs, Range rows, bool encoded) {
    const size_t depth = matrix.columns.size();
    const Encoding encoding = encoding_of(*matrix.kernel);
    const size_t pitch = encoded ? encoding.bytes(depth) : spread_pitch(depth * sizeof(float));
    slab_.resize(std::max(slab_.size(), rows.size() * pitch));
    size_t filled = 0;
    const auto pad_to = [&](size_t row) {
      std::fill_n(slab_.data() + filled * pitch, (row - filled) * pitch, std::byte{});
    };
    for_runs(runs, rows, [&](const RowRun& run, Range from, Range to) {
      pad_to(to.first);
      std::byte* start = slab_.data() + to.first * pitch;
      if (encoded) {
        source_.read_encoded(run.weight, {from, matrix.columns}, encoding, start);
      } else {
        source_.read_rows(run.weight, {from, matrix.columns},
                          {reinterpret_cast<float*>(start), to.size(), depth, pitch / sizeof(float)});
      }
      filled = to.last;
    });
    pad_to(rows.size());
    return pitch;
  }

  const TensorSource& source_;
  Spill* spill_;
  std::vector<std::byte> slab_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

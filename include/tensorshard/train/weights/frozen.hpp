// The weights that a run only reads: LoRA's base, and a teacher. Matrices have the formats of inference.
//
// The ranks of one process share one copy. Under ZeRO stage 3, ranks that are processes have a part of each matrix.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/kernels/matrix_unit.hpp"
#include "tensorshard/runtime/head_extras.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/packer.hpp"
#include "tensorshard/train/roster.hpp"
#include "tensorshard/train/thread_team.hpp"
#include "tensorshard/train/weights/views.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// A model's weights on disk, and the dtype to hold them in.
struct FrozenSource {
  const std::filesystem::path& folder;
  const Checkpoint& checkpoint;
  const Architecture& model;
  const detail::Kernels& dtype;
};

class FrozenWeights {
 public:
  /// Takes no memory yet. `source` must last until `load`.
  FrozenWeights(const FrozenSource& source, Graph graph, const Roster& roster, const RankResources& resources,
                bool zero_3, const WarningCallback& warn)
      : resources_(resources),
        sharded_(zero_3 && resources.neighbours.size() < resources.peers.size()),
        graph_(std::move(graph)),
        source_(&source.checkpoint, graph_.table.parameters, source.model.names.prefix, source.folder),
        entries_(graph_.table.parameters.size()) {
    choose_formats(graph_, source.model.names.prefix, source.dtype, {.on_warning = warn}, &source.checkpoint);
    warn_of_unused(source.checkpoint, source.model, source_.stored_names(), source.folder, warn);
    start_matrix_unit(source.dtype);
    for (const MatrixSpec& matrix : graph_.table.matrices) {
      for (const std::vector<RowRun>& part : matrix.parts) {
        for (const RowRun& run : part) describe(run.weight, matrix);
      }
    }
    for (ParameterId id = 0; id < entries_.size(); ++id) {
      Entry& entry = entries_[id];
      if (!roster.entries[id].frozen) continue;
      const Parameter& parameter = graph_.table.parameters[id];
      const size_t bytes = entry.is_packed()
                               ? kept_panels(entry, resources.peers.rank()).size() * entry.matrix.panel_bytes()
                               : parameter.rows() * parameter.columns() * sizeof(float);
      entry.offset = std::exchange(bytes_, bytes_ + round_up(bytes, cache_line_bytes));
      ids_.push_back(id);
    }
  }

  /// This rank's part of what its process holds.
  [[nodiscard]] size_t bytes() const { return bytes_ / resources_.neighbours.size() + window_.size(); }
  [[nodiscard]] bool sharded() const { return sharded_; }

  /// Collective within the process. Sets the views of all that is frozen.
  void load(Views& views, const ProgressCallback& on_progress) {
    LoadList list;
    for (const ParameterId id : ids_)
      entries_[id].is_packed() ? list.matrices.push_back(entries_[id].load) : list.floats.push_back(id);
    source_.require(list);
    memory_ = resources_.neighbours.allocate(bytes_);
    Progress progress{"loading", 0, bytes_, source_.checkpoint()->file_count()};
    for (const ParameterId id : ids_) {
      Entry& entry = entries_[id];
      progress.bytes_done = entry.offset;
      report(on_progress, progress);
      std::byte* const place = memory_->data() + entry.offset;
      views[id] = entry.is_packed() ? View{.packed = &entry.matrix} : View{place};
      entry.is_packed() ? pack(entry, place) : read_floats(id, reinterpret_cast<float*>(place));
    }
    resources_.neighbours.barrier();
    progress.bytes_done = bytes_;
    report(on_progress, progress);
  }

  /// Makes room to gather these.
  void reserve(std::span<const ParameterId> ids) {
    size_t bytes = 0;
    for (const Entry* entry : sharded_among(ids)) bytes += round_up(entry->load.bytes(), cache_line_bytes);
    if (bytes > window_.size()) window_ = Buffer(bytes);
  }

  /// Collective. Makes these matrices whole, in the place of those before. Other ids are passed over.
  void gather(std::span<const ParameterId> ids) {
    reserve(ids);
    std::byte* place = window_.data();
    for (Entry* entry : sharded_among(ids)) {
      const auto part = [&](size_t rank) { return scaled(kept_panels(*entry, rank), entry->matrix.panel_bytes()); };
      const Range own = part(resources_.peers.rank());
      std::memcpy(place + own.first, memory_->data() + entry->offset, own.size());
      resources_.peers.all_gather(std::span(place, entry->load.bytes()), part);
      entry->matrix.panels = std::exchange(place, place + round_up(entry->load.bytes(), cache_line_bytes));
    }
  }

 private:
  struct Entry {
    MatrixLoad load{};
    PackedMatrix matrix{};
    size_t offset = 0;

    [[nodiscard]] bool is_packed() const { return matrix.kernel != nullptr; }
  };

  std::vector<Entry*> sharded_among(std::span<const ParameterId> ids) {
    std::vector<Entry*> found;
    for (const ParameterId id : ids) {
      if (sharded_ && std::ranges::binary_search(ids_, id) && entries_[id].is_packed()) found.push_back(&entries_[id]);
    }
    return found;
  }

  /// Training multiplies a stored matrix whole, so a fused one has the format of its first part.
  void describe(ParameterId id, const MatrixSpec& spec) {
    Entry& entry = entries_[id];
    if (entry.is_packed()) return;
    const Parameter& parameter = graph_.table.parameters[id];
    const size_t depth = spec.split.inputs.width, rows = parameter.rows() * parameter.columns() / depth;
    entry.matrix = {spec.format, rows, depth};
    entry.load = {.kernel = spec.format,
                  .parts = {{{id, no_parameter, {0, rows}}}},
                  .part_panels = entry.matrix.panel_count(),
                  .columns = {0, depth}};
    if (spec.head && keeps_outliers(*spec.format, depth)) entry.load.spec = *spec.head;
  }

  [[nodiscard]] Range kept_panels(const Entry& entry, size_t rank) const {
    const size_t panels = entry.matrix.panel_count();
    return sharded_ ? even_part(panels, resources_.peers.size(), rank) : Range{0, panels};
  }

  [[nodiscard]] Range own_part(size_t count) const {
    return even_part(count, resources_.neighbours.size(), resources_.neighbours.rank());
  }

  void pack(Entry& entry, std::byte* place) const {
    PackedMatrix& matrix = entry.matrix;
    const Range kept = kept_panels(entry, resources_.peers.rank()), own = own_part(kept.size());
    resources_.team.split(own.size(), 1, [&](Range part) {
      part = shifted(part, own.first);
      Packer(source_).pack(entry.load, shifted(part, kept.first), place + part.first * matrix.panel_bytes());
    });
    matrix.panels = place;
    if (entry.load.spec.input_gain == no_parameter) return;
    const HeadExtras extras(source_, entry.load);
    std::vector<Float16> by_row(matrix.rows * outlier_columns);
    resources_.team.split(matrix.rows, panel_rows,
                          [&](Range rows) { extras.read_outliers(rows, &by_row[rows.first * outlier_columns]); });
    matrix.outlier_features = extras.features();
    matrix.outliers.resize(matrix.panel_count() * panel_rows * outlier_columns);
    for (size_t index = 0; index < by_row.size(); ++index)
      matrix.outliers[PackedMatrix::outlier_place(index / outlier_columns, index % outlier_columns)] = by_row[index];
  }

  void read_floats(ParameterId id, float* out) const {
    const size_t columns = graph_.table.parameters[id].columns();
    const Range rows = own_part(graph_.table.parameters[id].rows());
    if (rows.empty()) return;
    source_.checkpoint()->read(source_.name(id), {rows, {0, columns}},
                               {out + rows.first * columns, rows.size(), columns, columns});
  }

  RankResources resources_;
  bool sharded_;
  Graph graph_;  // With the formats, some of which it owns.
  TensorSource source_;
  std::vector<Entry> entries_;
  std::vector<ParameterId> ids_;  // Of those that are frozen, rising.
  size_t bytes_ = 0;
  std::shared_ptr<Buffer> memory_;
  Buffer window_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

// A checkpoint under other names.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorshard/checkpoint/checkpoint.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Each of its tensors is a stored one, or a part of one matrix in a stored stack of matrices. The stored checkpoint is
/// another program's, so it has no companions.
class RenamedCheckpoint final : public Checkpoint {
 public:
  struct Source {
    std::string name;
    std::optional<size_t> matrix{};  ///< Along the first of three axes,
    Range rows{};                    ///< and along the second.
  };
  using Sources = std::map<std::string, Source, std::less<>>;

  [[gnu::cold]] RenamedCheckpoint(std::unique_ptr<Checkpoint> stored, Sources sources)
      : stored_(std::move(stored)), sources_(std::move(sources)) {
    for (const auto& [name, source] : sources_) {
      TensorInfo& info = infos_[name] = stored_->info(source.name);
      if (source.matrix) info.shape = {source.rows.size(), info.shape[2]};
    }
  }

  [[nodiscard]] const Tensors& tensors() const override { return infos_; }
  [[nodiscard]] size_t file_count() const override { return stored_->file_count(); }

  void read(std::string_view name, Block slice, MatrixView<float> out) const override {
    const size_t width = info(name).columns();
    const Source& source = sources_.find(name)->second;
    if (!source.matrix) return stored_->read(source.name, slice, out);
    // To the stored checkpoint, a matrix of the stack is one long row.
    const size_t together = out.columns == width && out.stride == width ? out.rows : 1;
    for (size_t row = 0; row < out.rows; row += together) {
      const size_t first = (source.rows.first + slice.rows.first + row) * width + slice.columns.first;
      const size_t count = together * out.columns;
      stored_->read(source.name, {{*source.matrix, *source.matrix + 1}, {first, first + count}},
                    {out.data + row * out.stride, 1, count, count});
    }
  }

  void read_stored(std::string_view name, Range rows, std::byte* out) const override {
    const Source* source = whole_source(name);
    source != nullptr ? stored_->read_stored(source->name, rows, out) : Checkpoint::read_stored(name, rows, out);
  }

  [[nodiscard]] Packing packing(std::string_view name) const override {
    const Source* source = whole_source(name);
    return source != nullptr ? stored_->packing(source->name) : Checkpoint::packing(name);
  }

  void read_encoded(std::string_view name, Block block, std::byte* out) const override {
    const Source* source = whole_source(name);
    source != nullptr ? stored_->read_encoded(source->name, block, out) : Checkpoint::read_encoded(name, block, out);
  }

  void read_decoded(std::string_view name, Block block, MatrixView<float> out) const override {
    const Source* source = whole_source(name);
    source != nullptr ? stored_->read_decoded(source->name, block, out) : read(name, block, out);
  }

 private:
  /// Null for a part of a stack.
  [[nodiscard]] const Source* whole_source(std::string_view name) const {
    const auto found = sources_.find(name);
    return found == sources_.end() || found->second.matrix ? nullptr : &found->second;
  }

  std::unique_ptr<Checkpoint> stored_;
  Sources sources_;
  Tensors infos_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

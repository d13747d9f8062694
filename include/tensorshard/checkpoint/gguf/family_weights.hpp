// Undoing what llama.cpp's converter does to the hybrids' tensors. They have their published names by now.
#pragma once

#include <string>
#include <string_view>

#include "tensorshard/checkpoint/gguf/family_settings.hpp"
#include "tensorshard/checkpoint/rearranged.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// The tensors of a file's gated DeltaNets.
class DeltaNets {
 public:
  [[gnu::cold]] DeltaNets(const Settings& file, NamedTensors& tensors)
      : tensors_(tensors),
        layers_(file.layers()),
        key_heads_(file.count("ssm.group_count")),
        key_size_(file.count("ssm.state_size")),
        value_heads_(file.count("ssm.time_step_rank")),
        value_size_(recurrent_head_size(file)) {
    if (value_heads_ % key_heads_ != 0) file.refuse("ssm.group_count", "the key heads must divide the value heads");
  }

  /// Qwen3.5's files have the first value head of every key head, then the second, and so on.
  [[gnu::cold]] void regroup_value_heads() {
    const size_t each = value_heads_ / key_heads_;
    const Places head = [each, keys = key_heads_](size_t own) { return own % each * keys + own / each; };
    const auto reorder = [&](const std::string& name, size_t first, size_t size) {
      const TensorPointer stored = find(name, first + value_heads_ * size);
      if (!stored) return;
      tensors_[name] = select_rows(stored, stored->info().rows(), [=](size_t row) {
        return row < first ? row : first + head((row - first) / size) * size + (row - first) % size;
      });
    };
    for (size_t layer = 0; each > 1 && layer < layers_; ++layer) {
      for (const char* part : {"in_proj_qkv.weight", "conv1d.weight"})
        reorder(name_of(layer, part), 2 * key_heads_ * key_size_, value_size_);
      reorder(name_of(layer, "in_proj_z.weight"), 0, value_size_);
      for (const char* part : {"in_proj_a.weight", "in_proj_b.weight", "A_log", "dt_bias"})
        reorder(name_of(layer, part), 0, 1);
      // One of another width is reported later, by its shape.
      const auto out = tensors_.find(name_of(layer, "out_proj.weight"));
      if (out != tensors_.end() && out->second->info().columns() == value_heads_ * value_size_)
        out->second = make_tensor<ReorderedColumns>(out->second, value_size_, head);
    }
  }

  /// Qwen3-Next groups the rows of its projections by key head. The converter takes the large one apart, and quantises
  /// the parts differently, so all become Qwen3.5's. Older files have both whole.
  [[gnu::cold]] void separate_projections() {
    const size_t each = value_heads_ / key_heads_, values = each * value_size_, group = 2 * (key_size_ + values);
    for (size_t layer = 0; layer < layers_; ++layer) {
      if (const TensorPointer both = take(name_of(layer, "in_proj_ba.weight"), 2 * value_heads_)) {
        tensors_[name_of(layer, "in_proj_b.weight")] = rows_of_each(both, key_heads_, {0, each});
        tensors_[name_of(layer, "in_proj_a.weight")] = rows_of_each(both, key_heads_, {each, 2 * each});
      }
      if (const TensorPointer all = take(name_of(layer, "in_proj_qkvz.weight"), key_heads_ * group)) {
        const std::string name = name_of(layer, "in_proj_qkv.weight");
        const auto part = [&](size_t first, size_t size) {
          return rows_of_each(all, key_heads_, {first, first + size});
        };
        tensors_[name] =
            join_packed(name, {part(0, key_size_), part(key_size_, key_size_), part(2 * key_size_, values)});
        tensors_[name_of(layer, "in_proj_z.weight")] = part(group - values, values);
      }
    }
  }

 private:
  static std::string name_of(size_t layer, std::string_view part) {
    return concat("model.layers.", layer, ".linear_attn.", part);
  }

  /// Null if there is none.
  [[nodiscard, gnu::cold]] TensorPointer find(const std::string& name, size_t rows) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return nullptr;
    const TensorInfo& info = found->second->info();
    if (info.rows() == rows) return found->second;
    fail<FileError>(info.file, " does not fit its metadata: ", name, " has ", info.rows(), " rows, not ", rows);
  }

  TensorPointer take(const std::string& name, size_t rows) {
    return find(name, rows) ? take_tensor(tensors_, name) : nullptr;
  }

  NamedTensors& tensors_;
  size_t layers_, key_heads_, key_size_, value_heads_, value_size_;
};

[[gnu::cold]] inline void restore_qwen3_5(const Settings& file, NamedTensors& tensors) {
  DeltaNets(file, tensors).regroup_value_heads();
}

[[gnu::cold]] inline void restore_qwen3_next(const Settings& file, NamedTensors& tensors) {
  DeltaNets(file, tensors).separate_projections();
}

/// The gate and the up of Granite's shared MLP were one matrix.
[[gnu::cold]] inline void restore_granite_hybrid(const Settings& file, NamedTensors& tensors) {
  for (const size_t layer : indices({0, file.layers()})) {
    const auto name = [&](const char* part) { return concat("model.layers.", layer, ".shared_mlp.", part, ".weight"); };
    if (!tensors.contains(name("gate")) || !tensors.contains(name("up"))) continue;
    const TensorList halves{take_tensor(tensors, name("gate")), take_tensor(tensors, name("up"))};
    tensors[name("input_linear")] = join_packed(name("input_linear"), halves);
  }
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

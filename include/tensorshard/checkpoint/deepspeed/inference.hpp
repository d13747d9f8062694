// The tensor-parallel folders that DeepSpeed-Inference writes to `save_mp_checkpoint_path`.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/deepspeed/split_by_name.hpp"
#include "tensorshard/checkpoint/listed_file.hpp"
#include "tensorshard/checkpoint/torch/torch_file.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// int8 codes whose elements, in row-major order, form `groups` equal runs with a scale each.
class GroupScaledTensor final : public ComputedTensor {
 public:
  GroupScaledTensor(TensorPointer codes, TensorPointer scales)
      : ComputedTensor(codes->info()), codes_(std::move(codes)), scales_(std::move(scales)) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    codes_->read(slice, Destination::floats(out));
    const size_t columns = info().columns();
    const size_t group_size = info().elements() / scales_->info().rows();
    const Range groups{slice.rows.first * columns / group_size, divide_up(slice.rows.last * columns, group_size)};
    std::vector<float> scales(groups.size());
    scales_->read({groups, {0, 1}}, Destination::floats({scales.data(), scales.size(), 1, 1}));
    for (size_t row = 0; row < out.rows; ++row) {
      const size_t first = (slice.rows.first + row) * columns + slice.columns.first;
      for (size_t column = 0; column < out.columns;) {
        const size_t group = (first + column) / group_size;
        const size_t end = std::min(out.columns, (group + 1) * group_size - first);
        for (const float scale = scales[group - groups.first]; column < end; ++column) out[row][column] *= scale;
      }
    }
  }

  TensorPointer codes_;
  TensorPointer scales_;
};

/// The name in BLOOM of a parameter of DeepSpeed's fused layer, or nothing if it is not one.
[[gnu::cold]] inline std::optional<std::string> from_kernel_name(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 12> names{{
      {".norm_w", ".input_layernorm.weight"},
      {".norm_b", ".input_layernorm.bias"},
      {".attention.attn_qkvw", ".self_attention.query_key_value.weight"},
      {".attention.attn_qkvb", ".self_attention.query_key_value.bias"},
      {".attention.attn_ow", ".self_attention.dense.weight"},
      {".attention.attn_ob", ".self_attention.dense.bias"},
      {".mlp.attn_nw", ".post_attention_layernorm.weight"},
      {".mlp.attn_nb", ".post_attention_layernorm.bias"},
      {".mlp.inter_w", ".mlp.dense_h_to_4h.weight"},
      {".mlp.inter_b", ".mlp.dense_h_to_4h.bias"},
      {".mlp.output_w", ".mlp.dense_4h_to_h.weight"},
      {".mlp.output_b", ".mlp.dense_4h_to_h.bias"},
  }};
  for (const auto& [kernel, original] : names) {
    if (name.ends_with(kernel)) return concat(name.substr(0, name.size() - kernel.size()), original);
  }
  return std::nullopt;
}

/// A parameter of the fused layer, as [outputs, inputs]. It is stored as a tensor or as [tensor, scales]; float
/// matrices are transposed, and their scale is an uninitialised number.
[[gnu::cold]] inline TensorPointer kernel_tensor(const TorchFile& file, PythonValue entry) {
  TensorLayout layout = file.layout(entry.is(PythonValue::Kind::sequence) ? entry.at(0) : entry);
  if (layout.type != ScalarType::i8) {
    std::reverse(layout.shape.begin(), layout.shape.end());
    std::reverse(layout.strides.begin(), layout.strides.end());
    return stored_tensor(std::move(layout));
  }
  // The scales are a [3, groups] matrix reshaped to [groups, 3], so ours come first in memory and are not a column.
  // The others are for the two halves of the shard.
  const TensorPointer codes = stored_tensor(std::move(layout));
  const TensorLayout scales = file.layout(entry.at(1));
  const size_t groups = scales.shape.empty() ? 1 : scales.shape[0];
  if (groups == 0 || codes->info().elements() % groups != 0 ||
      scales.checked_span("a scale") < groups * sizeof(float) || scales.type != ScalarType::f32) {
    entry.expected("float32 scales for equal groups");
  }
  return make_tensor<GroupScaledTensor>(
      codes, stored_tensor(TensorLayout::dense(scales.file, scales.offset, scales.type, {groups})));
}

[[gnu::cold]] inline void add_inference_shard(const std::filesystem::path& path, const Config& model,
                                              NamedTensors& tensors) {
  const TorchFile file(path, TorchFile::Handle::keep_open);
  for (const auto& [name, entry] : file.root().entries()) {
    const std::optional<std::string> original = from_kernel_name(name);
    if (original && model.get<std::string>("model_type", "bloom") != "bloom") {
      model.refuse("model_type", "DeepSpeed's kernel layout is read only for BLOOM; use the original checkpoint");
    }
    tensors[original.value_or(std::string(name))] = original ? kernel_tensor(file, entry) : file.tensor(entry);
    require_at_most(tensors.size(), max_tensors, path, "tensors");
  }
}

/// The manifest of a tensor-parallel folder, under its present name or that of 2022. Others only list ordinary shards.
[[gnu::cold]] inline std::optional<std::filesystem::path> find_inference_manifest(const std::filesystem::path& folder) {
  for (const char* name : {"ds_inference_config.json", "ds-inference_config.json"}) {
    std::filesystem::path path = folder / name;
    if (is_present(path) && Config(path).get<std::string>("parallelization", "pp") == "tp") return path;
  }
  return std::nullopt;
}

/// Files are looked for beside the manifest: its "base_dir" is a path on the machine that wrote it.
[[gnu::cold]] inline std::unique_ptr<TensorTable> open_deepspeed_inference(const std::filesystem::path& manifest_path) {
  const Config manifest(manifest_path);
  const Config model = config_if_any(manifest_path.parent_path());
  const size_t rank_count = manifest.count(manifest.first_of({"mp_size", "tp_size"}));
  std::vector<std::string> whole;
  std::vector<std::string> split;  // Part 0 of every rank, then part 1, and so on.
  if (manifest.is_object("checkpoints")) {
    whole = manifest.child("checkpoints").get("non_tp", whole);
    split = manifest.child("checkpoints").get<std::vector<std::string>>("tp");
  } else {
    for (const std::string& name : manifest.get<std::vector<std::string>>("checkpoints")) {
      (name.ends_with("non-tp.pt") ? whole : split).push_back(name);
    }
  }
  require_at_most(whole.size() + split.size(), max_listed_files, manifest_path, "files");
  if (split.empty() || split.size() % rank_count != 0) {
    fail<FileError>(manifest_path, " lists ", split.size(), " files for ", rank_count, " ranks");
  }

  std::vector<NamedTensors> ranks(rank_count);
  for (size_t i = 0; i < split.size(); ++i) {
    add_inference_shard(listed_file(manifest_path, split[i]), model, ranks[i % rank_count]);
  }
  NamedTensors tensors;
  for (const std::string& name : whole) add_inference_shard(listed_file(manifest_path, name), model, tensors);
  for (const auto& [name, pieces] : pieces_by_name(ranks)) tensors[name] = join_by_name(name, pieces, model);
  return std::make_unique<TensorTable>(std::move(tensors), whole.size() + split.size());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

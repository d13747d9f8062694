// A GGUF file's tensors, under the names and in the layouts of the model that it was made from.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/gguf/architectures.hpp"
#include "tensorshard/checkpoint/gguf/records.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

/// A tensor that is not known keeps its name, and so shows as unused.
class WeightNames {
 public:
  NamedTensors tensors;

  [[gnu::cold]] explicit WeightNames(const Contents& contents) : file_(contents), mapping_(mapping_of(file_)) {
    for (const auto& [name, record] : contents.tensors()) {
      if (name != "rope_freqs.weight" && !name.starts_with("rope_factors_")) add(name, record);
    }
    if (mapping_.restore != nullptr) mapping_.restore(file_, tensors);
  }

 private:
  /// A record, with its name in pieces: blk.LAYER.MODULE.weight.
  struct Source {
    const std::string& name;
    const TensorRecord& record;
    std::optional<size_t> layer{};
    std::string_view module{};
    std::string_view kind{};  ///< With its dot. Empty if the name is known as a whole.
  };

  [[nodiscard]] std::string_view published(std::string_view module) const {
    return published_name(module, mapping_.modules, common_modules);
  }

  [[nodiscard, gnu::cold]] Source parse(const std::string& name, const TensorRecord& record) const {
    Source source{.name = name, .record = record, .module = name};
    const size_t start = name.find('.', 4) + 1;
    if (const auto layer = match_numbers("blk.#.", source.module.substr(0, start))) {
      source.layer = (*layer)[0];
      source.module.remove_prefix(start);
    }
    if (const size_t dot = source.module.rfind('.');
        dot != std::string_view::npos && published(source.module).empty()) {
      source.kind = source.module.substr(dot);
      source.module.remove_suffix(source.kind.size());
    }
    return source;
  }

  [[gnu::cold]] void add(const std::string& name, const TensorRecord& record) {
    const Source source = parse(name, record);
    const std::string_view module = source.module;
    const auto layer_has = [&](const char* tensor) { return source.layer && file_.layer_has(*source.layer, tensor); };
    if (source.layer >= file_.layers() && source.layer < file_.count("block_count")) return;  // For further tokens.
    if (module == "attn_kv_b" && layer_has("attn_k_b.weight")) return;  // Some files have both forms.

    const size_t dot = std::min(module.find('.'), module.size());
    if (module == "ffn_gate_up_exps") {
      add_experts(source, {"ffn_gate_exps", "ffn_up_exps"});
    } else if (module == "attn_qkv_gate") {
      split_pair(source, "attn_qkv", "attn_gate", file_.count("ssm.inner_size"));
    } else if (module == "ssm_beta_alpha") {
      split_pair(source, "ssm_beta", "ssm_alpha", file_.count("ssm.time_step_rank"));
    } else if (module.ends_with("_exps") && !published(module).empty()) {
      add_experts(source, {module});
    } else if (const auto expert = match_numbers(".#", module.substr(dot))) {  // Before experts were stacked.
      add_part(source, concat(module.substr(0, dot), "_exps"), 0, record.shape, (*expert)[0]);
    } else if (module == "attn_qkv" && source.layer < file_.layers() && source.layer &&
               (published(module).empty() ||
                (published(module).starts_with("linear_attn") && !layer_has("ssm_out.weight")))) {
      split_qkv(source, *source.layer);
    } else {
      add_part(source, module, 0, published_shape(source));
    }
  }

  /// The converter adds and drops axes, and leaves the elements in their order.
  [[gnu::cold]] static std::vector<size_t> published_shape(const Source& source) {
    const std::vector<size_t>& shape = source.record.shape;
    const std::string_view module = source.module;
    if (module == "ffn_gate_inp_shexp" && shape.size() == 1) return {1, shape[0]};
    if ((module == "attn_k_b" || module == "attn_v_b") && shape.size() == 3) return {shape[0] * shape[1], shape[2]};
    if (shape.size() != 2) return shape;
    if (module == "ssm_conv1d" || module == "shortconv.conv") return {shape[0], 1, shape[1]};
    if (module == "ssm_a" || module == "ssm_d" || module == "ssm_norm") return {shape[0] * shape[1]};
    return shape;
  }

  /// Each expert's rows are those of the `modules` in turn.
  [[gnu::cold]] void add_experts(const Source& source, const std::vector<std::string_view>& modules) {
    const std::vector<size_t>& shape = source.record.shape;
    if (shape.size() != (source.kind == ".bias" ? 2 : 3) || shape[1] % modules.size() != 0)
      misfit(source.name, source.record, "is no stack of experts");
    std::vector<size_t> own(shape.begin() + 1, shape.end());
    own[0] /= modules.size();
    const size_t elements = TensorInfo{.shape = own}.elements();
    for (size_t part = 0; part < shape[0] * modules.size(); ++part)
      add_part(source, modules[part % modules.size()], part * elements, own, part / modules.size());
  }

  /// The converter joins projections of one input. The `second` has the last `rows`.
  [[gnu::cold]] void split_pair(const Source& source, std::string_view first, std::string_view second, size_t rows) {
    const std::vector<size_t>& shape = source.record.shape;
    if (shape.size() != 2 || shape[0] <= rows) misfit(source.name, source.record, "does not fit the heads");
    add_part(source, first, 0, {shape[0] - rows, shape[1]});
    add_part(source, second, (shape[0] - rows) * shape[1], {rows, shape[1]});
  }

  [[gnu::cold]] void split_qkv(const Source& source, size_t layer) {
    std::vector<size_t> shape = source.record.shape;
    const bool narrow =
        file_.has("attention.key_length_swa") && file_.per_layer("attention.sliding_window_pattern", 1)[layer] != 0;
    const size_t size = narrow ? file_.count("attention.key_length_swa") : file_.head_size();
    const size_t heads = file_.count("attention.head_count"), gates = published("attn_qkv").empty() ? 0 : heads;
    const size_t queries = (heads + gates) * size,
                 keys = file_.per_layer("attention.head_count_kv", heads)[layer] * size;
    if (shape.size() > 2 || keys == 0 || shape[0] < queries || shape[0] - queries != 2 * keys)
      misfit(source.name, source.record, "does not fit the heads");
    size_t first = 0;
    for (const std::string_view module : {"attn_q", "attn_k", "attn_v"}) {
      shape[0] = first == 0 ? queries : keys;
      add_part(source, module, first, shape);
      first += TensorInfo{.shape = shape}.elements();
    }
  }

  /// Lists the part of a record that starts at the element `first` and has `shape`, as the tensor of `module`.
  [[gnu::cold]] void add_part(const Source& source, std::string_view module, size_t first,
                              const std::vector<size_t>& shape, size_t expert = 0) {
    const std::filesystem::path& path = source.record.file->path();
    std::string name = source.name;
    if (std::string own(published(module)); !own.empty()) {
      if (const size_t mark = own.find('#'); mark != std::string::npos) own.replace(mark, 1, concat(expert));
      name = concat(source.layer ? concat(mapping_.layer, *source.layer, ".") : "", own, source.kind);
    }
    TensorPointer& slot = tensors[name];
    if (slot) fail<FileError>(path, ": tensor ", source.name, " and another both stand for ", name);
    slot = unchanged(source, module, tensor_of(source.name, source.record, first, shape));
    require_at_most(tensors.size(), max_tensors, path, "tensors");
  }

  /// As it was before the converter changed it.
  [[nodiscard, gnu::cold]] TensorPointer unchanged(const Source& source, std::string_view module,
                                                   const TensorPointer& stored) const {
    const std::vector<size_t>& shape = stored->info().shape;
    if (module == "ssm_a") return make_tensor<MappedTensor>(stored, [](float rate) { return std::log(-rate); });
    if (mapping_.change == Change::norms_plus_one && module.ends_with("norm") && module != "ssm_norm")
      return make_tensor<MappedTensor>(stored, [](float gain) { return gain - 1; });
    if (mapping_.change == Change::transposed && source.layer && shape.size() == 2)
      return make_tensor<Transposed>(stored);
    if (mapping_.change != Change::interleaved || (module != "attn_q" && module != "attn_k")) return stored;
    const size_t head = file_.head_size(), half = head / 2;
    if (shape.size() > 2 || head % 2 != 0 || shape[0] % head != 0)
      misfit(source.name, source.record, concat("does not fit heads of ", head));
    return select_rows(stored, shape[0],
                       [=](size_t row) { return round_down(row, head) + row % half * 2 + row % head / half; });
  }

  Settings file_;
  const Mapping& mapping_;
};

[[gnu::cold]] inline std::unique_ptr<TensorTable> open_weights(const Contents& contents) {
  return std::make_unique<TensorTable>(WeightNames(contents).tensors, contents.part_count());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

// A GGUF file's tensors, under the names and in the layouts of the model that it was made from.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/assembled.hpp"
#include "tensorshard/checkpoint/gguf/architectures.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

[[gnu::cold]] inline const GgmlType& type_of(std::string_view name, const TensorRecord& record) {
  if (const GgmlType* type = find_ggml_type(record.type)) return *type;
  fail<Unsupported>(record.file->path(), ": tensor ", name, " has the type ", ggml_type_name(record.type),
                    ", which is not read: choose another quantisation, such as Q4_K_M");
}

class LessOne final : public ComputedTensor {
 public:
  explicit LessOne(TensorPointer source) : ComputedTensor(source->info()), source_(std::move(source)) {}

 private:
  void compute(Block slice, MatrixView<float> out) const override {
    source_->read(slice, Destination::floats(out));
    for (size_t row = 0; row < out.rows; ++row) {
      for (size_t column = 0; column < out.columns; ++column) out.data[row * out.stride + column] -= 1;
    }
  }

  TensorPointer source_;
};

/// A tensor that is not known keeps its name, and so shows as unused.
class WeightNames {
 public:
  NamedTensors tensors;

  [[gnu::cold]] explicit WeightNames(const Contents& contents)
      : mapping_(mapping_of(contents)), heads_(contents.metadata(), mapping_) {
    for (const auto& [name, record] : contents.tensors()) {
      if (name != "rope_freqs.weight" && !name.starts_with("rope_factors_")) add(name, record);
    }
  }

 private:
  /// A record, with its name in pieces: blk.LAYER.MODULE.weight.
  struct Source {
    const std::string& name;
    const TensorRecord& record;
    std::string layer{};  ///< As it is published; empty outside the layers.
    std::string_view module{};
    std::string_view kind{};  ///< With its dot.
  };

  [[nodiscard]] std::string_view published(std::string_view module) const {
    return published_name(module, mapping_.modules, common_modules);
  }

  [[gnu::cold]] void add(const std::string& name, const TensorRecord& record) {
    Source source{name, record};
    const size_t last_dot = std::min(name.rfind('.'), name.size());
    source.module = std::string_view(name).substr(0, last_dot);
    source.kind = std::string_view(name).substr(last_dot);
    const size_t start = source.module.find('.', 4) + 1;
    if (const auto layer = match_numbers("blk.#.", source.module.substr(0, start))) {
      source.layer = concat(mapping_.layer, (*layer)[0], ".");
      source.module.remove_prefix(start);
    }

    const std::string_view module = source.module;
    const size_t dot = std::min(module.find('.'), module.size());
    if (module.ends_with("_exps") && !published(module).empty()) {
      add_experts(source);
    } else if (const auto expert = match_numbers(".#", module.substr(dot))) {  // Before experts were stacked.
      add_rows(source, concat(module.substr(0, dot), "_exps"), 0, record.shape, (*expert)[0]);
    } else if (module == "attn_qkv" && published(module).empty()) {
      split_qkv(source);
    } else {
      const bool one_row = module == "ffn_gate_inp_shexp" && record.shape.size() == 1;
      add_rows(source, module, 0, one_row ? std::vector<size_t>{1, record.shape[0]} : record.shape);
    }
  }

  [[noreturn]] static void misfit(const Source& source, std::string_view why) {
    fail<FileError>(source.record.file->path(), ": tensor ", source.name, " has the shape ",
                    shape_text(source.record.shape), ", which ", why);
  }

  [[gnu::cold]] void add_experts(const Source& source) {
    const std::vector<size_t>& shape = source.record.shape;
    if (shape.size() != 3) misfit(source, "is no stack of experts");
    for (size_t expert = 0; expert < shape[0]; ++expert)
      add_rows(source, source.module, expert * shape[1], {shape[1], shape[2]}, expert);
  }

  [[gnu::cold]] void split_qkv(const Source& source) {
    std::vector<size_t> shape = source.record.shape;
    const size_t queries = heads_.queries * heads_.size, keys = heads_.keys * heads_.size;
    if (shape.size() > 2 || shape[0] != queries + 2 * keys) misfit(source, "does not fit the heads");
    size_t first = 0;
    for (const std::string_view module : {"attn_q", "attn_k", "attn_v"}) {
      shape[0] = first == 0 ? queries : keys;
      add_rows(source, module, first, shape);
      first += shape[0];
    }
  }

  /// Lists the part of a record that starts at `first_row` and has `shape`, as the tensor of `module`.
  [[gnu::cold]] void add_rows(const Source& source, std::string_view module, size_t first_row,
                              const std::vector<size_t>& shape, size_t expert = 0) {
    const TensorRecord& record = source.record;
    const GgmlType& type = type_of(source.name, record);
    const size_t first = first_row * (record.shape.size() > 1 ? record.shape.back() : 1);
    if (first % type.block_columns != 0 || shape.back() % type.block_columns != 0) misfit(source, "cuts its blocks");
    const bool interleaved = mapping_.change == Change::interleaved && (module == "attn_q" || module == "attn_k");
    if (interleaved && (shape.size() > 2 || heads_.size % 2 != 0 || shape[0] % heads_.size != 0))
      misfit(source, concat("does not fit heads of ", heads_.size));
    TensorPointer tensor = ggml_tensor(record.file, record.offset + first / type.block_columns * type.block_bytes, type,
                                       shape, interleaved ? heads_.size : 0);
    if (mapping_.change == Change::norms_plus_one && module.ends_with("norm")) tensor = make_tensor<LessOne>(tensor);
    if (mapping_.change == Change::transposed && !source.layer.empty() && shape.size() == 2)
      tensor = make_tensor<Transposed>(tensor);

    std::string name = published(module).empty() ? source.name : concat(source.layer, published(module), source.kind);
    if (const size_t mark = published(module).find('#'); mark != std::string_view::npos)
      name.replace(source.layer.size() + mark, 1, concat(expert));
    TensorPointer& slot = tensors[name];
    if (slot) fail<FileError>(record.file->path(), ": tensor ", source.name, " and another both stand for ", name);
    slot = std::move(tensor);
    require_at_most(tensors.size(), max_tensors, record.file->path(), "tensors");
  }

  const Mapping& mapping_;
  Heads heads_;
};

[[gnu::cold]] inline std::unique_ptr<TensorTable> open_weights(const Contents& contents) {
  return std::make_unique<TensorTable>(WeightNames(contents).tensors, contents.part_count());
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

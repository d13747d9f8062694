// The tensors of a parameter table, found in a checkpoint and checked, or else made up.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/checkpoint.hpp"
#include "tensorshard/checkpoint/folder.hpp"
#include "tensorshard/checkpoint/packed/packed_tensor.hpp"
#include "tensorshard/checkpoint/sharded/encoding.hpp"
#include "tensorshard/core/error.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// What may precede a parameter's name. A base model is saved without the prefix, and a multimodal one puts a word of
/// its own before the prefix or after it.
[[gnu::cold]] inline std::vector<std::string> name_starts(std::string_view prefix) {
  const std::string text_model = "language_model.", own(prefix);
  return {own, std::string(), text_model + own, own + text_model, text_model};
}

/// The name under which `checkpoint` stores a tensor, or nothing.
[[gnu::cold]] inline std::string stored_name(const Checkpoint& checkpoint, std::string_view prefix,
                                             std::string_view name) {
  for (const std::string& start : name_starts(prefix)) {
    std::string spelling = concat(start, name);
    if (!name.empty() && checkpoint.tensors().contains(spelling)) return spelling;
  }
  return {};
}

inline std::string stored_name(const Checkpoint& checkpoint, std::string_view prefix, const Parameter& spec) {
  const std::string name = stored_name(checkpoint, prefix, spec.name);
  return name.empty() ? stored_name(checkpoint, prefix, spec.alias) : name;
}

/// Why a stored tensor cannot be a weight of `shape`, to follow its name in a sentence; empty if it can.
inline std::string misfit_of(const TensorInfo& info, const std::vector<size_t>& shape) {
  constexpr std::array readable{ScalarType::f64, ScalarType::f32, ScalarType::f16, ScalarType::bf16};
  if (std::ranges::count(readable, info.type) == 0) return " is not float32, float16 or bfloat16";
  return info.shape == shape ? "" : concat(" has the shape ", shape_text(info.shape), ", not ", shape_text(shape));
}

/// The stored name of each parameter. Reports everything that is missing or misshapen at once.
[[gnu::cold]] inline std::vector<std::string> find_tensors(const Checkpoint& checkpoint,
                                                           const std::vector<Parameter>& specs, std::string_view prefix,
                                                           const std::filesystem::path& folder) {
  std::vector<std::string> names;
  constexpr size_t most_listed = 8;
  std::string problems;
  size_t count = 0;
  for (const Parameter& spec : specs) {
    std::string name = stored_name(checkpoint, prefix, spec);
    const std::string problem = name.empty() ? " is missing" : misfit_of(checkpoint.info(name), spec.shape);
    if (!problem.empty() && ++count <= most_listed) {
      problems += concat(count > 1 ? "; " : "", name.empty() ? spec.name : name, problem);
    }
    names.push_back(std::move(name));
  }
  if (count > most_listed) problems += concat("; and ", count - most_listed, " more");
  if (count == 0) return names;
  for (const auto& entry : checkpoint.tensors()) {
    for (const char* end : {".qweight", ".weight_scale", ".weight_scale_inv", ".absmax", ".biases"}) {
      if (!entry.first.ends_with(end)) continue;
      fail<FileError>(folder, " has quantised tensors, such as ", entry.first,
                      ", which no quantization_config in its config.json describes");
    }
    if (entry.first.find(".lora_") == std::string::npos) continue;
    fail<Unsupported>(folder, " holds a PEFT adapter's tensors, such as ", entry.first,
                      ", among the model's own: save the adapter by itself, with PEFT's save_pretrained()");
  }
  fail<FileError>("the weights in ", folder,
                  is_folder(folder) ? " do not fit its config.json: " : " do not fit its metadata: ", problems);
}

inline Encoding encoding_of(const MatmulKernel& kernel) {
  return Encoding::named(kernel.encoding()).value_or(Encoding{});
}

class TensorSource {
 public:
  /// Without a checkpoint, the values are random.
  [[gnu::cold]] TensorSource(const Checkpoint* checkpoint, const std::vector<Parameter>& specs, std::string_view prefix,
                             const std::filesystem::path& folder)
      : checkpoint_(checkpoint), specs_(specs) {
    if (checkpoint != nullptr) names_ = find_tensors(*checkpoint, specs, prefix, folder);
  }

  /// Null if the values are random.
  [[nodiscard]] const Checkpoint* checkpoint() const { return checkpoint_; }
  /// Of all parameters. Empty if the values are random.
  [[nodiscard]] const std::vector<std::string>& stored_names() const { return names_; }
  /// As the checkpoint spells it.
  [[nodiscard]] const std::string& name(ParameterId tensor) const {
    return checkpoint_ != nullptr ? names_[tensor] : specs_[tensor].name;
  }

  [[nodiscard]] std::vector<std::uint32_t> outlier_columns_of(ParameterId head) const {
    return checkpoint_ != nullptr ? checkpoint_->outlier_columns_of(name(head)) : std::vector<std::uint32_t>();
  }

  /// Fails unless the checkpoint has the files that `list` reads, in encodings that its kernels may start from.
  [[gnu::cold]] void require(const LoadList& list) const {
    if (checkpoint_ == nullptr) return;
    for (const ParameterId id : list.floats) checkpoint_->require(name(id), whole(id));
    for (const MatrixLoad& matrix : list.matrices) {
      for (const std::vector<RowRun>& part : matrix.parts) {
        for (const RowRun& run : part) require(matrix, run);
      }
    }
  }

  /// Whether a row of the matrix lies all over its file, so that many are best read at once.
  [[nodiscard]] bool scattered(ParameterId tensor) const {
    if (checkpoint_ == nullptr) return false;
    const Packing stored = checkpoint_->packing(name(tensor));
    return stored.scattered || stored.transposed != transposed(tensor);
  }

  /// Whether all the rows of `matrix` are stored as its kernel encodes them, so that they need only be rearranged. A
  /// packed kernel is made only for rows that it holds.
  [[nodiscard]] bool holds_encoded(const MatrixLoad& matrix) const {
    if (encoding_of(*matrix.kernel).packed) return true;
    const auto holds = [&](const RowRun& run) {
      const Packing stored = checkpoint_->packing(name(run.weight));
      return stored.encoding == matrix.kernel->encoding() && stored.transposed == transposed(run.weight) &&
             (stored.cuts_columns || matrix.columns == whole(run.weight).columns);
    };
    return checkpoint_ != nullptr &&
           std::ranges::all_of(matrix.parts, [&](const auto& part) { return std::ranges::all_of(part, holds); });
  }

  /// For such a matrix. Here and in `read_rows`, `slice` is of the matrix as [out, in], however it is stored.
  void read_encoded(ParameterId tensor, Block slice, const Encoding& wanted, std::byte* out) const {
    const auto read_rows = [&](std::byte* to) { checkpoint_->read_encoded(name(tensor), slice, to); };
    const std::string_view stored = checkpoint_->packing(name(tensor)).encoding;
    if (!wanted.packed || stored == wanted.name) return read_rows(out);
    read_widened(stored, *wanted.packed, slice, out, read_rows);
  }

  void read_rows(ParameterId tensor, Block slice, MatrixView<float> out) const {
    if (!transposed(tensor)) return read(tensor, slice, out);
    if (checkpoint_ != nullptr && checkpoint_->packing(name(tensor)).transposed) {
      return checkpoint_->read_decoded(name(tensor), slice, out);
    }
    std::vector<float> values(out.rows * out.columns);
    const MatrixView<float> stored{values.data(), out.columns, out.rows, out.rows};
    read(tensor, {slice.columns, slice.rows}, stored);
    transpose(stored, out);
  }

  void read_whole(ParameterId tensor, float* out) const {
    const Block all = whole(tensor);
    read(tensor, all, {out, all.rows.size(), all.columns.size(), all.columns.size()});
  }

  /// `slice` is of the tensor as it is stored.
  void read(ParameterId tensor, Block slice, MatrixView<float> out) const {
    if (slice.rows.empty() || slice.columns.empty()) return;
    checkpoint_ != nullptr ? checkpoint_->read(names_[tensor], slice, out) : make_up(tensor, slice, out);
    const float offset = specs_[tensor].offset;
    for (size_t row = 0; offset != 0 && row < out.rows; ++row) {
      for (float& value : out[row]) value += offset;
    }
  }

 private:
  [[nodiscard]] bool transposed(ParameterId tensor) const { return specs_[tensor].transposed; }
  [[nodiscard]] Block whole(ParameterId tensor) const {
    return {{0, specs_[tensor].rows()}, {0, specs_[tensor].columns()}};
  }

  /// Values that keep activations near one, and depend only on their place.
  void make_up(ParameterId tensor, Block slice, MatrixView<float> out) const {
    const Parameter& spec = specs_[tensor];
    const bool gain = spec.shape.size() == 1 && spec.name.ends_with("weight");
    const float spread = spec.shape.size() == 1 ? 0.1F : 1 / std::sqrt(static_cast<float>(spec.shape[1]));
    for (size_t row = 0; row < out.rows; ++row) {
      const std::uint64_t key = random_bits(tensor, slice.rows.first + row);
      for (size_t column = 0; column < out.columns; ++column) {
        const auto uniform = static_cast<float>(random_fraction(key, slice.columns.first + column));
        out[row][column] = (gain ? 1 - spec.offset : 0.0F) + spread * (2 * uniform - 1);
      }
    }
  }

  [[gnu::cold]] void require(const MatrixLoad& matrix, const RowRun& run) const {
    const Packing stored = checkpoint_->packing(name(run.weight));
    const bool as_matrix = stored.transposed == transposed(run.weight);
    checkpoint_->require(name(run.weight),
                         as_matrix ? Block{run.rows, matrix.columns} : Block{matrix.columns, run.rows});
    if (run.bias != no_parameter) checkpoint_->require(name(run.bias), {run.rows, {0, 1}});
    const Encoding wanted = encoding_of(*matrix.kernel);
    if (wanted.packed && !as_matrix) {
      fail<Unsupported>("tensor ", name(run.weight), " is quantised along its outputs: name a dtype, such as int8");
    }
    if (stored.quantized && !PackedLayout::named(stored.encoding) && wanted.quantized() &&
        stored.encoding != wanted.name) {
      fail<Unsupported>("tensor ", name(run.weight), " is stored as ", stored.encoding,
                        ", and is not quantised a second time, to ", wanted.name, ": load the folder as ",
                        checkpoint_->saved_dtype(),
                        " with any exceptions that it was saved with, or shard the original model again");
    }
  }

  const Checkpoint* checkpoint_;
  const std::vector<Parameter>& specs_;
  std::vector<std::string> names_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The tensors of a load list, found in a checkpoint and checked, or else made up.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/sharded/reader.hpp"
#include "tensorshard/core/error.hpp"
#include "tensorshard/core/random.hpp"
#include "tensorshard/runtime/load_list.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The name under which `checkpoint` stores a tensor, or nothing. A base model is saved without the prefix.
inline std::string stored_name(const Checkpoint& checkpoint, std::string_view prefix, std::string_view name) {
  for (std::string spelling : {concat(prefix, name), std::string(name)}) {
    if (!name.empty() && checkpoint.tensors().contains(spelling)) return spelling;
  }
  return {};
}

/// Why a stored tensor cannot be a weight of `shape`, to follow its name in a sentence; empty if it can.
inline std::string misfit_of(const TensorInfo& info, const std::vector<size_t>& shape) {
  if (info.shape != shape) return concat(" has the shape ", shape_text(info.shape), ", not ", shape_text(shape));
  constexpr std::array readable{ScalarType::f64, ScalarType::f32, ScalarType::f16, ScalarType::bf16};
  return std::ranges::count(readable, info.type) == 0 ? " is not float32, float16 or bfloat16" : "";
}

inline Encoding encoding_of(const MatmulKernel& kernel) {
  return Encoding::named(kernel.encoding()).value_or(Encoding{});
}

class TensorSource {
 public:
  /// Reports everything that is missing or misshapen at once. Without a checkpoint, the values are random.
  TensorSource(const Checkpoint* checkpoint, const std::vector<TensorSpec>& specs, std::string_view prefix,
               const std::filesystem::path& folder)
      : checkpoint_(checkpoint), sharded_(dynamic_cast<const ShardedCheckpoint*>(checkpoint)), specs_(specs) {
    if (checkpoint == nullptr) return;
    constexpr size_t most_listed = 8;
    std::string problems;
    size_t count = 0;
    for (const TensorSpec& spec : specs) {
      std::string name = stored_name(*checkpoint, prefix, spec.name);
      if (name.empty()) name = stored_name(*checkpoint, prefix, spec.alias);
      const std::string problem = name.empty() ? " is missing" : misfit_of(checkpoint->info(name), spec.shape);
      if (!problem.empty() && ++count <= most_listed) {
        problems += concat(count > 1 ? "; " : "", name.empty() ? spec.name : name, problem);
      }
      names_.push_back(std::move(name));
    }
    if (count > most_listed) problems += concat("; and ", count - most_listed, " more");
    if (count > 0) fail<FileError>("the weights in ", folder, " do not fit its config.json: ", problems);
  }

  [[nodiscard]] const ShardedCheckpoint* sharded() const { return sharded_; }
  [[nodiscard]] bool transposed(TensorId tensor) const { return specs_[tensor].transposed; }
  /// As the checkpoint spells it.
  [[nodiscard]] const std::string& name(TensorId tensor) const {
    return checkpoint_ != nullptr ? names_[tensor] : specs_[tensor].name;
  }

  /// Fails unless a sharded folder has the files that `list` reads, in encodings that its kernels may start from.
  void require(const LoadList& list) const {
    if (sharded_ == nullptr) return;
    for (const FloatLoad& load : list.floats) sharded_->require(name(load.tensor), load.slice);
    for (const MatrixLoad& matrix : list.matrices) {
      for (const std::vector<RowRun>& part : matrix.parts) {
        for (const RowRun& run : part) require(matrix, run);
      }
    }
  }

  /// Whether all the rows of `matrix` are stored as its kernel encodes them, so that they need only be rearranged.
  [[nodiscard]] bool holds_encoded(const MatrixLoad& matrix) const {
    const auto holds = [&](const RowRun& run) {
      if (sharded_ != nullptr) {
        const ShardedTensor& stored = sharded_->tensor(name(run.weight));
        return stored.encoding.name == matrix.kernel->encoding() && stored.transposed == transposed(run.weight);
      }
      const TensorInfo& info = checkpoint_->info(name(run.weight));
      return traits_of(info.type).safetensors_name == matrix.kernel->encoding() && !transposed(run.weight) &&
             matrix.columns.size() == info.columns();
    };
    return checkpoint_ != nullptr &&
           std::ranges::all_of(matrix.parts, [&](const auto& part) { return std::ranges::all_of(part, holds); });
  }

  /// For such a matrix. Here and in `read_rows`, `slice` is of the matrix as [out, in], however it is stored.
  void read_encoded(TensorId tensor, Block slice, std::byte* out) const {
    if (sharded_ != nullptr) return sharded_->read_encoded(name(tensor), slice, out);
    checkpoint_->read_stored(name(tensor), slice.rows, out);
  }

  void read_rows(TensorId tensor, Block slice, MatrixView<float> out) const {
    if (!transposed(tensor)) return read(tensor, slice, out);
    if (sharded_ != nullptr && sharded_->tensor(name(tensor)).transposed) {
      return sharded_->read_decoded(name(tensor), slice, out);
    }
    std::vector<float> values(out.rows * out.columns);
    const MatrixView<float> turned{values.data(), out.columns, out.rows, out.rows};
    read(tensor, {slice.columns, slice.rows}, turned);
    transpose(turned, out);
  }

  /// `slice` is of the tensor as it is stored.
  void read(TensorId tensor, Block slice, MatrixView<float> out) const {
    if (slice.rows.empty() || slice.columns.empty()) return;
    if (checkpoint_ != nullptr) return checkpoint_->read(names_[tensor], slice, out);

    // Values that keep activations near one, and depend only on their place.
    const TensorSpec& spec = specs_[tensor];
    const bool gain = spec.shape.size() == 1 && spec.name.ends_with("weight");
    const float spread = spec.shape.size() == 1 ? 0.1F : 1 / std::sqrt(static_cast<float>(spec.shape[1]));
    for (size_t row = 0; row < out.rows; ++row) {
      const std::uint64_t key = random_bits(tensor, slice.rows.first + row);
      for (size_t column = 0; column < out.columns; ++column) {
        const auto uniform = static_cast<float>(random_fraction(key, slice.columns.first + column));
        out[row][column] = (gain ? 1.0F : 0.0F) + spread * (2 * uniform - 1);
      }
    }
  }

 private:
  void require(const MatrixLoad& matrix, const RowRun& run) const {
    const ShardedTensor& stored = sharded_->tensor(name(run.weight));
    const bool as_matrix = stored.transposed == transposed(run.weight);
    sharded_->require(name(run.weight), as_matrix ? Block{run.rows, matrix.columns} : Block{matrix.columns, run.rows});
    if (run.bias != no_tensor) sharded_->require(name(run.bias), {run.rows, {0, 1}});
    const Encoding wanted = encoding_of(*matrix.kernel);
    if (stored.encoding.quantized() && wanted.quantized() && stored.encoding.name != wanted.name) {
      fail<Unsupported>("tensor ", name(run.weight), " is stored as ", stored.encoding.name,
                        ", and is not quantised a second time, to ", wanted.name, ": load the folder as ",
                        sharded_->details().get<std::string>("dtype", "f32"), ", or shard the original model again");
    }
  }

  const Checkpoint* checkpoint_;
  const ShardedCheckpoint* sharded_;
  const std::vector<TensorSpec>& specs_;
  std::vector<std::string> names_;
};

/// Whether a checkpoint whose config ties the head stores one that is plainly not the embedding. Transformers then
/// keeps the two apart. A few rows decide, since a head that was trained on its own differs in all of them.
inline bool stores_own_head(const Checkpoint& checkpoint, std::string_view prefix, const TensorSpec& embedding) {
  const std::string table = stored_name(checkpoint, prefix, embedding.name);
  const std::string head = stored_name(checkpoint, prefix, embedding.alias);
  if (table.empty() || head.empty() || checkpoint.tensors().find(head)->second.shape != embedding.shape) return false;
  // Our own folders store a tied pair once, and a rank may lack the rows that would be compared.
  if (dynamic_cast<const ShardedCheckpoint*>(&checkpoint) != nullptr) return true;
  constexpr size_t samples = 8;
  const size_t width = embedding.shape[1];
  std::vector<float> ours(width), theirs(width);
  for (size_t sample = 0; sample < samples; ++sample) {
    const size_t row = embedding.shape[0] * sample / samples;
    checkpoint.read(table, {{row, row + 1}, {0, width}}, {ours.data(), 1, width, width});
    checkpoint.read(head, {{row, row + 1}, {0, width}}, {theirs.data(), 1, width, width});
    if (ours != theirs) return true;
  }
  return false;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

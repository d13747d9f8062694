// A model as a folder that is already split among ranks, and already in its dtype.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tensorshard/kernels/stored_dtype.hpp"
#include "tensorshard/layers/family.hpp"
#include "tensorshard/runtime/matrix_dtype.hpp"
#include "tensorshard/simd/default.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct ShardReport {
  size_t ranks = 0;
  size_t tensors = 0;
  std::uint64_t bytes = 0;
};

namespace detail {

struct Architecture;
class TensorSource;

/// Takes the place of plain rounding.
class Quantizer {
 public:
  /// Quantises every matrix, and sets its format in `graph`. `staging` is on the output's disk.
  virtual void prepare(const Architecture& model, Graph& graph, const TensorSource& source,
                       const std::filesystem::path& staging) = 0;
  /// Writes encoded rows. Any number of threads may read at once.
  virtual void read(ParameterId tensor, std::string_view encoding, Block block, std::byte* out) const = 0;

 protected:
  ~Quantizer() = default;
};

ShardReport shard_model(const std::filesystem::path& folder, const std::filesystem::path& output,
                        const std::vector<Family>& families, const Kernels& kernels, const Options& options,
                        Quantizer* quantizer = nullptr);

}  // namespace detail

/// Writes the model in `folder` to `output` in `Dtype`, with a file for each of the ranks that `options` describe. The
/// result loads on any number of ranks, with the bits of the original. Memory use does not grow with the weights.
///
/// `output` appears whole or not at all. If it exists, it must be empty or an earlier output of `shard` or `merge`.
template <class Dtype, class... Families>
ShardReport shard(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const Options& options = {}) {
  static_assert(sizeof...(Families) > 0, "name the families to choose from, or models::All");
  return detail::shard_model(folder, output, detail::families_of<AnyOf<Families...>>(),
                             detail::kernels_of<Dtype, simd::Default>(), options);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/convert/shard_impl.hpp"
#endif

// Where the four policies meet.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "tensorshard/comm/erase.hpp"
#include "tensorshard/comm/single.hpp"
#include "tensorshard/kernels/stored_dtype.hpp"
#include "tensorshard/layers/family.hpp"
#include "tensorshard/runtime/cache_dtype.hpp"
#include "tensorshard/runtime/draft_model.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/matrix_dtype.hpp"
#include "tensorshard/simd/default.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

/// With a `world`, the engine is one of its ranks. Without one, it runs all the ranks itself.
Engine start_runtime(const std::filesystem::path& folder, const std::vector<Family>& families, const Kernels& kernels,
                     const Options& options, std::unique_ptr<Exchange> world);

template <class Family, class Dtype, class Simd>
Engine start_engine(const std::filesystem::path& folder, const Options& options,
                    std::unique_ptr<Exchange> world = nullptr) {
  return start_runtime(folder, families_of<Family>(), kernels_of<Dtype, Simd>(), options, std::move(world));
}

}  // namespace detail

/// One rank of a model. Every rank of the collective constructs its own, and then makes the same calls.
template <class Family, class Dtype, class Collective = comm::Single, class Simd = simd::Default>
class Model : public Engine {
  static_assert(detail::check_collective<Collective>());

 public:
  /// `world` must outlive the model.
  Model(const std::filesystem::path& folder, Collective& world, const Options& options = {})
      : Engine(detail::start_engine<Family, Dtype, Simd>(folder, options, erased(world))) {}

  explicit Model(const std::filesystem::path& folder, const Options& options = {})
    requires std::same_as<Collective, comm::Single>
      : Engine(detail::start_engine<Family, Dtype, Simd>(folder, alone(options))) {}

 private:
  /// A wrong collective has had its one error above, and must not cause a page more here.
  static std::unique_ptr<detail::Exchange> erased(Collective& world) {
    if constexpr (comm::Collective<Collective>) return detail::erase(world);
    return nullptr;
  }

  static Options alone(Options options) {
    if (options.ranks > 1)
      detail::fail<InvalidArgument>("a Model is one rank: for ", options.ranks, ", use load() or a Pipeline");
    options.ranks = 1;
    return options;
  }
};

/// An engine that runs all its ranks in this process. The family is the first of `Families` that accepts the config.
template <class Dtype, class... Families>
Engine load(const std::filesystem::path& folder, const Options& options = {}) {
  static_assert(sizeof...(Families) > 0, "name the families to choose from, or models::All");
  return detail::start_engine<AnyOf<Families...>, Dtype, simd::Default>(folder, options);
}

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/runtime/model_impl.hpp"
#endif

// Defines what runtime/model.hpp declares.
#pragma once

#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "tensorshard/runtime/model.hpp"
#include "tensorshard/runtime/start_up.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

TENSORSHARD_ENTRY Engine start_runtime(const std::filesystem::path& folder, const std::vector<Family>& families,
                                       const Kernels& kernels, const Options& options,
                                       std::unique_ptr<Exchange> world) {
  return Engine(std::make_unique<Runtime>(folder, families, kernels, options, std::move(world)));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

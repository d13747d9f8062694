// An engine of any family, with the dtype chosen at run time.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "tensorshard/comm/exchange.hpp"
#include "tensorshard/runtime/engine.hpp"
#include "tensorshard/runtime/options.hpp"

namespace compiled {

/// With a `world`, the engine is one of its ranks.
tensorshard::Engine open_engine(const std::filesystem::path& folder, std::string_view dtype,
                                const tensorshard::Options& options = {},
                                std::unique_ptr<tensorshard::detail::Exchange> world = nullptr);
tensorshard::Engine open_engine(const std::filesystem::path& folder, const tensorshard::detail::Kernels& kernels,
                                const tensorshard::Options& options = {},
                                std::unique_ptr<tensorshard::detail::Exchange> world = nullptr);

}  // namespace compiled

#include "compiled/engine.hpp"

#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "tensorshard/runtime/model.hpp"

namespace compiled {

namespace ts = tensorshard;

ts::Engine open_engine(const std::filesystem::path& folder, std::string_view dtype, const ts::Options& options,
                       std::unique_ptr<ts::detail::Exchange> world) {
  return open_engine(folder, kernels(dtype), options, std::move(world));
}

ts::Engine open_engine(const std::filesystem::path& folder, const ts::detail::Kernels& kernels,
                       const ts::Options& options, std::unique_ptr<ts::detail::Exchange> world) {
  return ts::detail::start_runtime(folder, families(), kernels, options, std::move(world));
}

}  // namespace compiled

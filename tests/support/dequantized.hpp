// The weights that a quantised model really has.
#pragma once

#include <filesystem>
#include <string_view>

#include "compiled/catalog.hpp"
#include "compiled/engine.hpp"
#include "compiled/families.hpp"
#include "support/files.hpp"
#include "tensorshard/convert/shard.hpp"

namespace support {

/// Rounds the model's weights to `dtype`, and runs those in float32.
inline tensorshard::Engine open_dequantized(const std::filesystem::path& folder, std::string_view dtype) {
  const ScratchFolder scratch;
  const tensorshard::Options options{.ranks = 1, .threads = 1};
  tensorshard::detail::shard_model(folder, scratch / "rounded", compiled::families(), compiled::kernels(dtype),
                                   options);
  return compiled::open_engine(scratch / "rounded", "f32", options);
}

}  // namespace support

// Looking for optional files.
#pragma once

#include <filesystem>
#include <system_error>

#include "tensorshard/core/target.hpp"

namespace tensorshard::inline TENSORSHARD_TARGET::detail {

/// Follows links, and never throws.
inline bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

}  // namespace tensorshard::inline TENSORSHARD_TARGET::detail

// How large and how deep the files of a checkpoint may be. docs/limits.md states these to users.
#pragma once

#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Of anything that is held in memory whole: a JSON file, a vocabulary, a pickle, a zip directory, a GGUF header.
inline constexpr size_t max_document_bytes = size_t{256} << 20U;
inline constexpr size_t max_json_depth = 64;
inline constexpr size_t max_json_values = size_t{1} << 24U;    ///< A value of three bytes can take a hundred in memory.
inline constexpr size_t max_safetensors_header = 100'000'000;  ///< The format's own limit.

inline constexpr size_t max_name_bytes = 512;  ///< Of a tensor, a file, or any string that is taken from a pickle.
inline constexpr size_t max_listed_files = size_t{1} << 16U;
inline constexpr size_t max_tensors = size_t{1} << 20U;
inline constexpr size_t max_axes = 16;
inline constexpr size_t max_slices_of_tensor = size_t{1} << 14U;

inline constexpr size_t max_gguf_keys = size_t{1} << 16U;
inline constexpr size_t max_gguf_list_items = size_t{1} << 22U;
inline constexpr size_t max_gguf_axes = 4;     ///< The format's own limit.
inline constexpr size_t max_gguf_parts = 512;  ///< Each stays open.

inline constexpr size_t max_zip_members = size_t{1} << 20U;
inline constexpr size_t max_pickle_objects = size_t{1} << 22U;  ///< References to an object count too.
inline constexpr size_t max_pickle_depth = 1000;
/// A pickle can refer to one long list many times, so what its readers walk through is counted as well.
inline constexpr size_t max_pickle_visits = size_t{1} << 24U;
/// With a stride of 0, a view can be any number of times larger than its storage.
inline constexpr size_t max_expanded_view_bytes = size_t{64} << 20U;

/// `source` is a path, or whatever else names the culprit. `what` is in the plural.
template <class Source>
void require_at_most(size_t count, size_t limit, const Source& source, std::string_view what) {
  if (count > limit) fail<FileError>(source, " has more than the limit of ", limit, " ", what);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

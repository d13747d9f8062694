// From the record of a tensor in a GGUF file's header to the tensor.
#pragma once

#include <string_view>
#include <vector>

#include "tensorshard/checkpoint/gguf/header.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::gguf {

[[noreturn]] inline void misfit(std::string_view name, const TensorRecord& record, std::string_view why) {
  fail<FileError>(record.file->path(), ": tensor ", name, " has the shape ", shape_text(record.shape), ", which ", why);
}

/// The part that starts at the element `first` and has `shape`. It lies within the record.
[[gnu::cold]] inline TensorPointer tensor_of(std::string_view name, const TensorRecord& record, size_t first,
                                             const std::vector<size_t>& shape) {
  const GgmlType* type = find_ggml_type(record.type);
  if (type == nullptr) {
    fail<Unsupported>(record.file->path(), ": tensor ", name, " has the type ", ggml_type_name(record.type),
                      ", which is not read: choose another quantisation, such as Q4_K_M");
  }
  if (first % type->block_columns != 0 || shape.back() % type->block_columns != 0)
    misfit(name, record, "cuts its blocks");
  return ggml_tensor(record.file, record.offset + first / type->block_columns * type->block_bytes, *type, shape);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::gguf

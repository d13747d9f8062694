// Any sharded or training checkpoint, or a model with an adapter, as a plain Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/progress.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct MergeOptions {
  std::string tag{};  ///< Which save of a training run, such as "global_step500". The default is the latest.
  ProgressCallback on_progress{};
  WarningCallback on_warning{};
  std::string dtype{};  ///< "f32", "bf16" or "f16". By default each tensor keeps its own.
  /// A PEFT adapter to fold into the weights, or an empty path for none. The default is any that lies beside them.
  std::optional<std::filesystem::path> adapter{};
};

struct MergeReport {
  std::string kind;     ///< For people to read: "DeepSpeed ZeRO stage 3", say.
  std::string version;  ///< Of the program or format that wrote the checkpoint; empty if it records none.
  size_t tensors = 0;
  std::uint64_t bytes = 0;
};

/// Writes the checkpoint's weights to `output`, with the model's other files that lie beside it. The config states the
/// dtype that is stored. Memory use does not grow with the size of the tensors.
///
/// `output` appears whole or not at all. If it exists, it must be empty or an earlier output of `shard` or `merge`.
MergeReport merge(const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                  const MergeOptions& options = {});

}}  // namespace tensorshard::TENSORSHARD_TARGET

#ifndef TENSORSHARD_COMPILED
#include "tensorshard/convert/merge_impl.hpp"
#endif

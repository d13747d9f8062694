// How a model is loaded and run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/layers/task.hpp"
#include "tensorshard/shard/partition.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {
namespace detail {

class DeviceDriver;

}  // namespace detail

/// Made by `matrix_dtype`.
struct MatrixDtype {
  std::string names;
  const detail::Kernels* kernels = nullptr;
};

/// Made by `cache_dtype`. The default stands for the cache that goes with the model's dtype.
struct CacheDtype {
  std::string_view name{};
  const detail::AttentionKernel* kernel = nullptr;
};

/// Where generation gets its guesses of the next tokens. They change the speed, and never the result.
struct Draft {
  bool lookup = true;                        ///< From what followed the same tokens in the prompt or the output.
  const detail::Kernels* kernels = nullptr;  ///< `draft_model` sets these two.
  std::filesystem::path folder{};
};

/// A PEFT adapter. One without a name applies wherever none is chosen, in place of any that lies beside the weights.
struct Adapter {
  std::filesystem::path folder;  ///< Empty for the model alone.
  std::string name{};
};

/// Where the routed experts of a device's layers run.
enum class ExpertPlace : std::uint8_t { automatic, device, cpu };

/// Made by `opencl`, in device/opencl.hpp. The default is the CPU alone.
struct Device {
  const detail::DeviceDriver* driver = nullptr;
  std::vector<size_t> numbers{};   ///< The ranks of a host take these in turn; empty for all like the best one.
  std::optional<size_t> layers{};  ///< Only the first so many go there; by default, as many as fit.
  ExpertPlace experts = ExpertPlace::automatic;  ///< By default there too, if the whole model fits.
  std::uint64_t memory = 0;                      ///< Per rank; 0 for nine tenths of its share of the device's.
};

struct Options {
  size_t ranks = 0;    ///< 0 for one per NUMA node. A `Model` takes its ranks from its collective instead.
  size_t threads = 0;  ///< Per rank; 0 for as many as there are cores for.
  Sharding sharding = Sharding::exact;
  size_t expert_groups = 1;       ///< The ranks form this many groups, each with its own experts.
  size_t chunk = 512;             ///< The most tokens that go through the decoder at once.
  std::uint64_t cache_bytes = 0;  ///< Per rank; 0 for the memory that the weights leave.
  std::vector<size_t> shares{};   ///< Each rank's part of the work, such as {2, 1}; empty for equal parts.
  std::vector<std::pair<std::string, std::string>> overrides{};  ///< Keys of config.json, with new values as JSON.
  bool random_weights = false;                                   ///< For timing a config that has no checkpoint.
  ProgressCallback on_progress{};
  WarningCallback on_warning{};
  std::uint64_t max_memory = 0;             ///< Bytes for this process, or 0. Weights that do not fit stream from disk.
  std::optional<size_t> resident_layers{};  ///< Instead of a budget: all other layers stream from disk.
  std::filesystem::path scratch_folder{};   ///< Where they are kept; empty for $TMPDIR, or else /var/tmp.
  std::vector<MatrixDtype> matrix_dtypes{};  ///< Exceptions to the dtype. The last that names a matrix holds.
  CacheDtype cache_dtype{};                  ///< Of the keys and values, if not the model's.
  Draft draft{};
  bool plain_bf16 = false;  ///< Hold bf16 weights in 16 bits, even where 12 would do. The results are the same.
  std::vector<Adapter> adapters{};
  Task task = Task::automatic;
  Device device{};
};

}}  // namespace tensorshard::TENSORSHARD_TARGET

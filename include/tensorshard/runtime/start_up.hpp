// How a `Runtime` starts: its threads, its plan, its memory and its weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/comm/erase.hpp"
#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/runtime/adapters/planning.hpp"
#include "tensorshard/runtime/address_space.hpp"
#include "tensorshard/runtime/draft_setup.hpp"
#include "tensorshard/runtime/idle_overrides.hpp"
#include "tensorshard/runtime/matrix_units.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/runtime/runtime.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline Runtime::Runtime(const std::filesystem::path& folder, const std::vector<Family>& families,
                        const Kernels& kernels, const Options& options, std::unique_ptr<Exchange> world)
    : kernels_(kernels) {
  if (world) exchanges_.push_back(std::move(world));
  const FlushDenormals mode;  // The config's numbers and the rotary frequencies are rounded here.
  try {
    start(folder, families, options);
  } catch (...) {
    abandon(current_cause());
    throw;
  }
}

inline Runtime::Runtime(const Runtime& main, const std::filesystem::path& folder, const std::vector<Family>& families,
                        const Options& options)
    : kernels_(*options.draft.kernels),
      exchanges_(main.exchanges_),
      pool_(main.pool_),
      main_(&main),
      is_copy_(options.draft.folder.empty()) {
  start(is_copy_ ? folder : options.draft.folder, families, draft_model_options(options, main.kernels_.dtype));
}

inline void Runtime::start(const std::filesystem::path& folder, const std::vector<Family>& families,
                           const Options& options) {
  require_instructions();
  if (options.chunk == 0) fail<InvalidArgument>("a chunk must have at least one token");
  const Config config = read_model_config(folder, options);
  model_ = std::make_unique<Architecture>(recognize(families, config));
  info_ = describe_model(folder, config, *model_, options.overrides, options.on_warning);
  info_.dtype = kernels_.dtype;
  warn_of_idle_overrides(folder, config, *model_, options);

  const Machine machine = Machine::detect();
  main_ != nullptr ? join(*main_) : start_threads(machine, options);
  Partition partition(info_.ranks, options.sharding, options.expert_groups, options.shares);

  const std::unique_ptr<Checkpoint> checkpoint =
      options.random_weights ? nullptr : open_weights(folder, config, *model_, options.on_warning);
  Graph graph = graph_for_inference(*model_, checkpoint.get(), kernels_, options);
  describe_task(*model_, info_);
  info_.audio_frames = model_->encoder_parts.audio_frames;
  info_.mel_bins = model_->encoder_parts.mel_bins;
  const BoundAdapters adapters(folder, *model_, graph.table, options);
  info_.adapters = adapters.names;
  std::vector<AdapterPlan> adapter_plans = plan_adapters(adapters, *model_, graph, kernels_, options);
  plan_ = std::make_unique<ModelPlan>(std::move(graph), std::move(partition), is_copy_ ? main_->kernels_ : kernels_,
                                      options.cache_dtype, std::move(adapter_plans));
  if (is_copy_ && checkpoint) check_draft_copy(checkpoint->saved_dtype(), kernels_);
  const TensorSource source(checkpoint.get(), plan_->graph.table.parameters, model_->names.prefix, folder);
  if (checkpoint) warn_of_unused(*checkpoint, *model_, source.stored_names(), folder, options.on_warning);

  if (options.on_warning && options.device.driver == nullptr) warn_if_slow(options.on_warning);
  start_matrix_units(kernels_, options);
  device_ = place_on_device(*plan_, *model_, options, exchanges_[0]->host_size());
  const MemoryPlan memory(*plan_, options, shifted({0, exchanges_.size()}, info_.rank), info_.threads);
  for (const auto& end : exchanges_) {
    ranks_.push_back(std::make_unique<Rank>(*plan_, *end, info_.threads, memory.ranks[ranks_.size()]));
    source.require(ranks_.back()->list());
    for (const MatrixLoad& matrix : ranks_.back()->list().matrices) matrix_bytes_ += matrix.bytes();
  }
  introduce_ranks();
  open_devices(options);
  for (const Residency& rank : memory.ranks) resident_bytes_ += rank.resident_bytes;
  start_drafts(folder, families, options);
  const std::uint64_t own_cache = reserve_cache(machine, memory, options);
  open_streams(options);
  result_rows_ = options.max_memory > 0 ? budgeted_result_rows : std::max(options.chunk, budgeted_result_rows);
  const std::uint64_t cache = agree_with_peers(own_cache, options);
  for (const auto& rank : ranks_) rank->reserve_on_device(cache, device_.tokens);
  if (options.max_memory > 0) budget_ = {options.chunk, options.on_warning};
  if (!is_copy_) planner_ = std::make_shared<StepPlanner>(*model_, *plan_, cache, options.chunk);
  if (draft_ && draft_->is_copy_) lend_cache(*draft_);
  load(source, adapters, checkpoint ? checkpoint->file_count() : 0, options.on_progress);
  if (options.max_memory == 0) ranks_[0]->allow_solo_passes();
  if (options.on_warning) warn_of_spill(options.on_warning);
}

inline void Runtime::start_drafts(const std::filesystem::path& folder, const std::vector<Family>& families,
                                  const Options& options) {
  const bool wants_model = options.draft.kernels != nullptr;
  if (!wants_model && !options.draft.folder.empty())
    fail<InvalidArgument>("a Draft with a folder must come from draft_model()");
  looks_up_ = options.draft.lookup;
  if (!wants_model) return;
  draft_ = std::make_unique<Runtime>(*this, folder, families, options);
  if (options.on_warning && draft_->matrix_bytes_ >= matrix_bytes_)
    options.on_warning("the draft model is no smaller than the model, so it is unlikely to help");
}

inline void Runtime::join(const Runtime& main) {
  check_draft_model(info_, main.info_);
  info_.ranks = main.info_.ranks;
  info_.rank = main.info_.rank;
  info_.threads = main.info_.threads;
}

/// A copy reads the keys and values that this model wrote, so it needs no prefill, and guesses better.
inline void Runtime::lend_cache(Runtime& copy) const {
  copy.planner_ = planner_;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) copy.ranks_[rank]->share_cache(*ranks_[rank]);
}

inline void Runtime::warn_if_slow(const WarningCallback& warn) const {
  if (slower_than_need_be()) {
    warn(slow_path_warning);
  } else if (!kernels_.native) {
    warn(concat("this CPU does not multiply ", kernels_.dtype, ", so it is emulated; ", kernels_.faster, " is faster"));
  }
}

/// From a third more on, 12 bits take as much as 16.
inline void Runtime::warn_of_spill(const WarningCallback& warn) const {
  size_t spilled = 0;
  for (const auto& rank : ranks_) spilled += rank->spilled_bytes();
  if (spilled <= matrix_bytes_ / 3) return;
  warn(concat("these weights vary too widely for 12 bits, and take ", 100 * spilled / matrix_bytes_,
              "% more memory than planned: plain bf16 would take less"));
}

inline void Runtime::start_threads(const Machine& machine, const Options& options) {
  PlacementRequest request{.ranks = options.ranks, .threads = options.threads};
  if (!exchanges_.empty()) request = {1, options.threads, exchanges_[0]->host_rank(), exchanges_[0]->host_size()};
  const Placement placement = place(machine, request);
  if (!placement.warning.empty() && options.on_warning) options.on_warning(placement.warning);
  if (exchanges_.empty()) {
    own_group_ = comm::Shm::create(placement.ranks);
    for (comm::Shm& end : own_group_) exchanges_.push_back(erase(end));
  }
  pool_ = std::make_shared<ThreadPool>(placement.cpus);
  info_.ranks = exchanges_[0]->size();
  info_.rank = exchanges_[0]->rank();
  info_.threads = placement.threads;
}

/// Each starts with its next neighbour, so that the ranks that steal tasks spread out.
inline void Runtime::introduce_ranks() {
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    for (size_t step = 1; step < ranks_.size(); ++step)
      ranks_[rank]->add_sibling(*ranks_[(rank + step) % ranks_.size()]);
  }
}

inline void Runtime::open_devices(const Options& options) {
  for (const std::string& note : device_.notes) report(options.on_warning, note);
  if (!device_.runs_anything()) return;
  info_.device = device_.name;
  for (const auto& rank : ranks_) {
    rank->use_device(options.device.driver->open(*plan_, options, rank->exchange()));
    matrix_bytes_ += device_.ranks[rank->exchange().rank()].matrix_bytes;
  }
}

inline void Runtime::open_streams(const Options& options) {
  const std::filesystem::path folder =
      options.scratch_folder.empty() ? default_scratch_folder() : options.scratch_folder;
  bool streams = false;
  for (const auto& rank : ranks_) streams = rank->open_stream(folder) || streams;
  if (streams && options.on_warning && is_in_memory(folder)) {
    report(options.on_warning,
           concat(folder, " is in memory, so streaming from it saves none: choose a scratch folder on a disk"));
  }
}

/// Returns the budget that all the ranks here have room for, in the prices of `CacheCosts`.
inline std::uint64_t Runtime::reserve_cache(const Machine& machine, const MemoryPlan& memory, const Options& options) {
  const Runtime* partner = main_ != nullptr ? main_ : draft_.get();
  const std::uint64_t weights = resident_bytes_ + (partner != nullptr ? partner->resident_bytes_ : 0);
  // The other processes of this host are about to load as much, unless the shares differ.
  const size_t processes = has_peers() && options.shares.empty() ? exchanges_[0]->host_size() : 1;
  if (weights * processes > machine.available_memory) {
    fail<OutOfMemory>("the weights need ", weights * processes >> 20U, " MiB as ", kernels_.dtype, ", but only ",
                      machine.available_memory >> 20U, " MiB of memory is available: stream them from disk under ",
                      options.max_memory > 0 ? "a lower " : "a ",
                      "memory budget, or use a smaller dtype or more hosts");
  }
  if (is_copy_) return 0;
  std::uint64_t budget = options.cache_bytes > 0
                             ? options.cache_bytes
                             : (machine.available_memory - weights * processes) / exchanges_[0]->host_size();
  const CacheCosts& costs = plan_->cache;
  if (partner != nullptr && !partner->is_copy_) {  // The two caches hold equally many positions.
    const size_t own = costs.typical_page_bytes();
    budget = budget / (own + partner->plan_->cache.typical_page_bytes()) * own;
  }
  std::uint64_t most = std::min(PagePool::largest_budget(costs.page_bytes), device_.cache_budget);
  if (memory.cache_pages > 0)
    most = std::min<std::uint64_t>(most, memory.cache_pages * costs.decoder_page_bytes + costs.state_bytes);
  for (const auto& rank : ranks_) {
    const double share = costs.share(rank->exchange().rank());
    if (static_cast<double>(budget) < share * static_cast<double>(most)) {
      most = static_cast<std::uint64_t>(static_cast<double>(budget) / share);
    }
    if (most < costs.least_bytes()) {
      fail<OutOfMemory>("a cache of ", budget, " bytes cannot hold one page",
                        costs.state_bytes > 0 ? " beside a state" : "", ", which takes ",
                        std::llround(share * static_cast<double>(costs.least_bytes())));
    }
  }
  // A draft model is loaded first, so by the main model's turn it has its address space.
  most = fit_address_space(most, costs, shifted({0, ranks_.size()}, info_.rank),
                           main_ != nullptr ? weights : resident_bytes_, exchanges_[0]->host_size(), options);
  for (const auto& rank : ranks_) most = rank->reserve_cache(most);
  return most;
}

/// Checks that all ranks will compute alike, and settles on the least room that any has. Returns that of the cache.
inline std::uint64_t Runtime::agree_with_peers(std::uint64_t cache, const Options& options) {
  if (!has_peers()) return cache;
  std::string setup =
      concat(kernels_.instruction_set, ", compiler ", __VERSION__, ", ", model_->name, " ", model_->layers, " x ",
             model_->hidden, " as ", kernels_.dtype, ", ", plan_->partition.sharding_name(), ", expert groups ",
             options.expert_groups, ", chunk ", options.chunk);
  setup += concat(looks_up_ ? ", lookup" : "", draft_ ? ", a draft model" : "", is_copy_ ? ", a copy" : "");
  setup += model_->tied ? ", tied head" : "";
  if (options.cache_dtype.kernel != nullptr) setup += concat(", ", options.cache_dtype.name, " cache");
  if (!device_.name.empty()) setup += concat(", ", device_.summary, " on ", device_.name, " ", device_.version);
  for (const size_t share : options.shares) setup += concat(", share ", share);
  for (const auto& [names, kernels] : options.matrix_dtypes) setup += concat(", ", names, " as ", kernels->dtype);
  for (size_t index = 0; index < plan_->adapters.size(); ++index) {
    setup += concat(", adapter \"", index == 0 ? "" : info_.adapters[index - 1], "\" of ",
                    AdapterLayout(*plan_, index, 0).bytes, " bytes");
  }
  std::uint64_t digest = xxh64(setup);
  for (const MatrixSpec& matrix : plan_->graph.table.matrices)
    digest = xxh64(concat(digest, matrix.format->encoding()));
  setup = concat(setup.substr(0, 960), ", formats ", hexadecimal(digest));
  setup.resize(1024);
  std::string first = setup;
  broadcast(std::span(first));
  if (first != setup) {
    fail<InvalidArgument>("rank ", info_.rank, " runs (", setup.c_str(), ") but rank 0 runs (", first.c_str(),
                          "): ", same_setup_remedy,
                          device_.name.empty() ? "" : "; and give all ranks the same device memory");
  }
  result_rows_ = std::ranges::min(exchange().all_values<std::uint64_t>(result_rows_));
  return std::ranges::min(exchange().all_values(cache));
}

inline void Runtime::load(const TensorSource& source, const BoundAdapters& adapters, size_t files,
                          const ProgressCallback& on_progress) {
  Progress progress{.task = main_ != nullptr ? "loading the draft model" : "loading", .files = files};
  progress.bytes_total = matrix_bytes_;
  report(on_progress, progress);
  std::mutex mutex;
  bool stopped = false;
  in_parallel([&](Rank& rank, size_t thread) {
    rank.load(thread, source, [&](size_t bytes) {
      if (!on_progress) return;
      const std::lock_guard lock(mutex);
      if (std::exchange(stopped, true)) fail<BarrierAborted>("another thread was stopped");
      progress.bytes_done += bytes;
      report(on_progress, progress);
      stopped = false;
    });
    rank.load_adapters(thread, source, adapters);
  });
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

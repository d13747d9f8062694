// The steps of calibration, in order, as a part of `shard`.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "tensorshard/calibrate/candidates.hpp"
#include "tensorshard/calibrate/options.hpp"
#include "tensorshard/convert/shard.hpp"
#include "tensorshard/core/placement.hpp"
#include "tensorshard/runtime/head_extras.hpp"
#include "tensorshard/runtime/model.hpp"
#include "tensorshard/train/dataset.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::calibration {

struct Job {
  const std::filesystem::path& folder;
  std::span<const std::vector<TokenId>> text;  ///< Empty for the model's own samples.
  const std::vector<Family>& families;
  const Kernels& int4;
  const training::Kernels& products;
  const RoundingKernel& rounding;
  const Options& options;
  const CalibrationOptions& calibration;
};

class Calibrator final : public Quantizer {
 public:
  explicit Calibrator(const Job& job) : job_(job) {}

  void prepare(const Architecture& model, Graph& graph, const TensorSource& source,
               const std::filesystem::path& staging) override {
    const Options& options = job_.options;
    require_suitable(model, graph, source);
    require_tokens(model);
    Budget budget(graph, job_.int4, job_.calibration.size);
    size_ = budget.size();
    Candidates& candidates =
        candidates_.emplace(graph, source, options.scratch_folder.empty() ? staging : options.scratch_folder);
    const std::vector<MicroBatch> batches = make_batches(model);

    const FlushDenormals mode;
    ThreadTeam team(job_.products, place(Machine::detect(), {.ranks = 1, .threads = options.threads}).cpus);
    const Bypass bypass = bypass_of(graph, source);
    const Sensitivity sensitivity = [&] {
      StagedModel staged(graph, source, team);
      return Sensitivity(staged, graph, bypass, few_of(batches), reporter("weighing"));
    }();
    StagedModel staged(graph, source, team);
    candidates.make(staged, job_.rounding, sensitivity, bypass, batches, reporter("calibrating"));
    budget.choose_formats(graph, candidates.losses());
  }

  void read(ParameterId tensor, std::string_view encoding, Block block, std::byte* out) const override {
    if (candidates_) candidates_->read(tensor, encoding, block, out);
  }

 private:
  static constexpr size_t least_tokens = 256;

  /// No task counts bytes by itself, so each reports its part of the size.
  [[nodiscard]] std::function<void(size_t, size_t)> reporter(std::string_view task) const {
    return [this, task, begun = false](size_t done, size_t total) mutable {
      const double part = std::exchange(begun, true) ? static_cast<double>(done) / static_cast<double>(total) : 0;
      report(job_.options.on_progress, {task, static_cast<std::uint64_t>(part * static_cast<double>(size_)), size_});
    };
  }

  void require_suitable(const Architecture& model, const Graph& graph, const TensorSource& source) const {
    if (!job_.options.matrix_dtypes.empty())
      fail<InvalidArgument>("calibration chooses the bits of each matrix itself, so none can be given a dtype");
    if (model.encoder_layers > 0)
      fail<Unsupported>("calibration needs a decoder-only model, and ", model.name, " has an encoder");
    if (!model.has_decoder()) fail<Unsupported>("the family ", model.name, " cannot be calibrated: it has no decoder");
    training::Forward::require_derivatives(graph, model.name, "calibrated");
    for (const std::string& name : source.stored_names()) {
      if (const Packing stored = source.checkpoint()->packing(name); stored.quantized) {
        fail<Unsupported>("tensor ", name, " is already quantised, as ", stored.encoding,
                          ": calibrate the original model");
      }
    }
  }

  void require_tokens(const Architecture& model) const {
    const CalibrationOptions& wanted = job_.calibration;
    if (wanted.tokens < least_tokens)
      fail<InvalidArgument>("calibration needs at least ", least_tokens, " tokens, not ", wanted.tokens);
    if (wanted.context < 2) fail<InvalidArgument>("calibration needs a context of at least 2, not ", wanted.context);
    if (job_.text.empty()) return;
    size_t total = 0;
    for (const std::span<const TokenId> ids : job_.text) {
      total += ids.size();
      for (size_t index = 0; index < ids.size(); ++index) {
        const std::string problem = training::problem_with(ids.subspan(index, 1), model);
        if (!problem.empty()) fail<InvalidArgument>("the text for calibration ", problem);
      }
    }
    const std::string shortage = concat("the text for calibration has only ", total, " tokens");
    if (total < least_tokens) {
      fail<InvalidArgument>(shortage, ": give at least ", least_tokens, ", or no text, for the model's own samples");
    }
    if (total < wanted.tokens / 2)
      report(job_.options.on_warning, concat(shortage, ", and ", wanted.tokens, " would give a better model"));
  }

  [[nodiscard]] std::vector<MicroBatch> make_batches(const Architecture& model) const {
    const size_t limit = model.position_limit(), tokens = job_.calibration.tokens;
    const size_t context = limit > 0 ? std::min(limit, job_.calibration.context) : job_.calibration.context;
    if (!job_.text.empty()) return batches_of(job_.text, tokens, context, model.document_end);

    // Plain int4 is near enough to find what the model would say, and needs the least memory.
    const Options& given = job_.options;
    const Options options{.ranks = 1,
                          .threads = given.threads,
                          .overrides = given.overrides,
                          .on_progress = given.on_progress,
                          .max_memory = given.max_memory,
                          .resident_layers = given.resident_layers,
                          .scratch_folder = given.scratch_folder,
                          .adapters = given.adapters};
    Engine engine = start_runtime(job_.folder, job_.families, job_.int4, options, nullptr);
    const auto stated = static_cast<size_t>(model.config.get<std::int64_t>("bos_token_id", -1));
    const auto start = stated < model.vocabulary ? std::optional(static_cast<TokenId>(stated)) : std::nullopt;
    const Sequences samples = own_samples(engine, start, tokens, context, job_.products, reporter("sampling"));
    return batches_of(samples, tokens, context, model.document_end);
  }

  /// A sensitivity is one sum for each row, so it needs far fewer tokens than the moments do.
  static std::vector<MicroBatch> few_of(const std::vector<MicroBatch>& batches) {
    constexpr size_t enough_tokens = 2048;
    size_t tokens = 0;
    for (const MicroBatch& batch : batches) tokens += batch.inputs.size();
    const size_t count = std::min(batches.size(), divide_up(batches.size() * enough_tokens, tokens));
    std::vector<MicroBatch> few(count);
    for (size_t index = 0; index < count; ++index) few[index] = batches[index * batches.size() / count];
    return few;
  }

  static Bypass bypass_of(const Graph& graph, const TensorSource& source) {
    const auto& logits = std::get<op::Logits>(graph.nodes.back().operation);
    const MatrixLoad head = LoadList(graph, Partition(1, Sharding::exact, 1, {}), 0).matrices[logits.matrix];
    if (head.spec.input_gain == no_parameter) return {};
    const HeadExtras extras(source, head);
    return {logits.module.weight, {extras.features().begin(), extras.features().end()}};
  }

  const Job& job_;
  std::uint64_t size_ = 0;
  std::optional<Candidates> candidates_;
};

inline ShardReport calibrate_model(const Job& job, const std::filesystem::path& output) {
  Calibrator calibrator(job);
  return shard_model(job.folder, output, job.families, job.int4, job.options, &calibrator);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::calibration

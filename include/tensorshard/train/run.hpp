// A training run on one rank: from the folders to the first step, and the loop.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/train/saves/checkpointer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Run {
 public:
  Run(const TrainingJob& job, const RankResources& resources)
      : job_(job),
        options_(job.options),
        resources_(resources),
        peers_(resources.peers),
        warn_(peers_.rank() == 0 ? options_.on_warning : nullptr),
        student_(job, warn_),
        model_(checked_model()),
        examples_(job.training_data(), model_, ""),
        held_out_(options_.validation, model_, "validation ") {
    examples_.require_predictions();
    if (!held_out_.list.empty()) held_out_.require_predictions();
    if (model_.has_decoder() && !model_.encoder.empty() && options_.sources.empty())
      report(
          warn_,
          "the data has no sources, so the encoder reads the first half of each sequence, and the rest is predicted");
    check_ranks_agree();
  }

  /// `memory` is this rank's share of the host's. Returns the steps that the checkpoint then holds.
  size_t execute(std::uint64_t memory) {
    const bool lora = options_.lora.wanted();
    // Every process reads a frozen base. All else comes from rank 0.
    std::unique_ptr<Checkpoint> base = lora ? open_weights(job_.model, student_.config, model_, {}) : nullptr;
    if (peers_.rank() == 0) {
      Settings settings = settings_of(job_, student_);
      if (base) settings["base"] = "the one with the hash " + fingerprint(*base);
      checkpointer_ = std::make_unique<Checkpointer>(job_, student_, std::move(settings), hexadecimal(examples_.hash));
      cursor_ = checkpointer_->start;
    }
    if (checkpointer_) student_.model.tied = ties_head(model_, lora ? *base : checkpointer_->weights());
    peers_.broadcast_value(cursor_);
    peers_.broadcast_value(student_.model.tied);
    steps_ = job_.steps(cursor_.step, cursor_.position);

    const Graph graph = Transformer::graph_of(model_);
    Roster roster(graph);
    std::unique_ptr<LearntAdapter> adapter;
    std::unique_ptr<FrozenWeights> frozen;
    std::unique_ptr<CompressionPlan> compression;
    std::unique_ptr<TeacherModel> teacher;
    if (lora) {
      adapter = std::make_unique<LearntAdapter>(student_, graph, options_, roster);
      frozen = std::make_unique<FrozenWeights>(FrozenSource{job_.model, *base, model_, job_.dtype}, graph, roster,
                                               resources_, zero_stage(options_) == 3, warn_);
    }
    if (student_.compression)
      compression = std::make_unique<CompressionPlan>(*student_.compression, graph, student_.module_names(graph),
                                                      roster, steps_, warn_);
    if (!options_.teacher.folder.empty()) teacher = std::make_unique<TeacherModel>(job_, model_, resources_, warn_);

    Setup own = setup(memory);
    own.frozen = frozen.get();
    own.compression = compression.get();
    own.teacher = teacher.get();
    Trainer trainer(graph, std::move(roster), own, options_, resources_);
    if (checkpointer_) checkpointer_->match(trainer.network.roster, adapter.get(), compression.get());
    if (cursor_.step >= steps_) {
      report(warn_, concat(job_.output, " is already at step ", cursor_.step, ", and the steps are counted in total"));
      return cursor_.step;
    }
    if (trainer.fixed_bytes() > memory) {
      fail<OutOfMemory>("a rank needs ", trainer.fixed_bytes() >> 20U, " MiB before activations, but has only ",
                        memory >> 20U, " MiB: use ", lora ? "" : "LoRA, ",
                        zero_stage(options_) < 3 ? "ZeRO stage 3, " : "",
                        "a smaller dtype, fewer ranks on a host, or more hosts");
    }
    checkpointer_ ? checkpointer_->load_into(trainer, steps_) : load(trainer, nullptr, {});
    const ProgressCallback on_progress = checkpointer_ ? options_.on_progress : nullptr;
    if (frozen) frozen->load(trainer.weights.views, on_progress);
    if (teacher) teacher->load(on_progress);
    if (trainer.compressor) trainer.compressor->share_ranges();
    trainer.optimizer.steps() = cursor_.moments;
    loop(trainer);
    return cursor_.step;
  }

 private:
  [[nodiscard]] const Architecture& checked_model() const {
    const Architecture& model = student_.model;
    Forward::require_differentiable(Transformer::graph_of(model), model.name);
    if (options_.expert_groups > 1 && std::ranges::none_of(model.decoder, &LayerSpec::has_experts))
      fail<InvalidArgument>("this ", model.name, " has no experts to deal to ", options_.expert_groups, " groups");
    if (options_.router_loss > 0 && model.mixture.scoring == Scoring::sigmoid)
      fail<InvalidArgument>("this ", model.name, " scores its experts by sigmoids, which have no balance loss");
    return model;
  }

  /// Collective.
  [[nodiscard]] bool leader_has(std::uint64_t hash) const {
    std::uint64_t leaders = hash;
    peers_.broadcast_value(leaders);
    return leaders == hash;
  }

  /// Ranks that differed in a seed or a rate would make the same calls, and drift apart unnoticed.
  void check_ranks_agree() const {
    if (!leader_has(examples_.hash ^ scramble(held_out_.hash)))
      fail<InvalidArgument>("its data is not that of rank 0: give every rank all of the data");
    if (const std::string_view set = job_.kernels.instruction_set; !leader_has(xxh64(set)))
      fail<InvalidArgument>("its instruction set (", set, ") is not that of rank 0: ", same_setup_remedy);
    Settings settings = settings_of(job_, student_);
    settings.try_emplace("LoRA alpha", "none");
    for (const auto& [name, value] : settings) {
      if (leader_has(xxh64(value))) continue;
      fail<InvalidArgument>("its ", name, " (", value, ") is not that of rank 0: give every rank the same options");
    }
  }

  [[nodiscard]] Setup setup(std::uint64_t memory) const {
    Setup result{job_.weight_bytes(),
                 job_.dtype.dtype != "f32",
                 memory,
                 objective_of(model_),
                 {GenerationConfig(student_.files, student_.config, model_).training_start(), model_.document_end}};
    // In transformers, the tables of these names are made with a padding index, and so is BART's "shared".
    const auto padding = model_.config.get<std::int64_t>(
        "pad_token_id", model_.config.is_null("pad_token_id") ? -1 : model_.default_padding);
    const bool padded =
        model_.names.embedding.ends_with("embed_tokens") || model_.encoder_parts.alone || model_.default_padding >= 0;
    if (padded && padding >= 0) result.padding_id = padding;
    if (options_.optimizer != OptimizerKind::onebit_adam) return result;

    const size_t last_warm = options_.freeze_step > 0 ? options_.freeze_step : divide_up(steps_, 5);
    result.freeze_step =
        cursor_.stays_frozen(options_) ? 0 : cursor_.moments.first + last_warm - std::min(last_warm, cursor_.step);
    return result;
  }

  ValidationResult validate(Trainer& trainer) {
    const ValidationResult result = trainer.validate(held_out_.list);
    if (checkpointer_) checkpointer_->history.validation.add(cursor_.step, result.loss);
    return result;
  }

  /// For the step that has just been done.
  [[nodiscard]] bool validation_is_due(bool saves) const {
    if (held_out_.list.empty()) return false;
    if (saves) return true;
    if (options_.validate_every > 0) return cursor_.step % options_.validate_every == 0;
    return cursor_.position / examples_.list.size() > (cursor_.position - options_.batch) / examples_.list.size();
  }

  void loop(Trainer& trainer) {
    Stream stream(examples_.list, options_.shuffle, options_.seed);
    trainer.arrive_at(cursor_.step);
    std::optional<ValidationResult> before;
    if (cursor_.step == 0 && !held_out_.list.empty()) before = validate(trainer);
    for (bool stop = false; !stop;) {
      TrainStep step = trainer.step(stream.take(cursor_.position, options_.batch),
                                    learning_rate_after(cursor_.step, steps_, options_));
      step.step = cursor_.step + 1;
      step.steps = steps_;
      if (!Trainer::is_finite(step)) {
        fail<Error>("the ", std::isfinite(step.loss) ? "gradient" : "loss", " of step ", step.step,
                    " is not finite, so the run has stopped and any checkpoint is unchanged: lower the learning rate");
      }
      cursor_ = {step.step, cursor_.position + options_.batch, trainer.optimizer.steps()};
      trainer.arrive_at(step.step);
      if (checkpointer_ && step.tokens > 0) checkpointer_->history.training.add(step.step, step.loss);
      const bool saves = step.step == steps_ || (options_.save_every > 0 && step.step % options_.save_every == 0);
      step.validation_before = std::exchange(before, std::nullopt);
      if (validation_is_due(saves)) step.validation = validate(trainer);

      const bool reports = resources_.neighbours.rank() == 0 && options_.on_step;
      const std::uint8_t objects = reports && !options_.on_step(step) ? 1 : 0;
      stop = std::ranges::max(peers_.all_values(objects)) > 0 || step.step == steps_;
      if (stop || saves) save(trainer, /*last=*/stop);
    }
  }

  void save(Trainer& trainer, bool last) {
    const auto set_saving = [&](bool saving) {
      if (trainer.compressor) trainer.compressor->saving = saving;
      trainer.weights.release();
    };
    set_saving(true);
    checkpointer_ ? checkpointer_->save(trainer, cursor_, last) : serve_save(trainer);
    set_saving(false);
  }

  const TrainingJob& job_;
  const TrainOptions& options_;
  RankResources resources_;
  Exchange& peers_;
  WarningCallback warn_;  // Empty but on rank 0.
  Student student_;
  const Architecture& model_;
  Examples examples_;
  Examples held_out_;
  size_t steps_ = 0;
  Cursor cursor_;
  std::unique_ptr<Checkpointer> checkpointer_;  // On rank 0.
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

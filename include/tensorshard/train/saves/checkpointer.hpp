// Rank 0's dealings with the disk: where a run starts from, and its saves.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorshard/train/lora/peft_files.hpp"
#include "tensorshard/train/saves/checkpoint.hpp"
#include "tensorshard/train/saves/destination.hpp"
#include "tensorshard/train/saves/kept.hpp"
#include "tensorshard/train/settings.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

class Checkpointer {
 public:
  /// Locks the output, and opens what the run starts from.
  [[gnu::cold]] Checkpointer(const TrainingJob& job, const Student& student, Settings settings, std::string data_hash)
      : job_(job),
        options_(job.options),
        student_(student),
        settings_(std::move(settings)),
        data_hash_(std::move(data_hash)),
        destination_(job.output,
                     {student.files, student.config, student.is_restated(), lora(), options_.chat_template}),
        kept_(destination_.next().target(), options_.keep - 1),
        origin_(std::make_unique<Origin>(options_.resume ? resumed() : fresh())) {
    start = origin_->cursor;
    if (lora() && !options_.resume) start.moments = {};  // Those of a save of DeepSpeed's are for other tensors.
    saved_step_ = start.step;
    if (const std::optional<Config>& saved = origin_->details; saved) compare_with(*saved);
  }

  [[nodiscard]] const Checkpoint& weights() const { return origin_->weights(); }

  /// Finds or makes the first values of all that is learnt. `adapter` and `compression` may be null.
  [[gnu::cold]] void match(const Roster& roster, const LearntAdapter* adapter, const CompressionPlan* compression) {
    Origin& origin = *origin_;
    adapter_ = adapter;
    if (!options_.resume) {
      if (student_.reduction) origin.reduce(*student_.reduction, student_.model);
      if (options_.head.kind != HeadKind::none) give_new_head(roster);
      for (const auto& [id, values] : adapter != nullptr ? adapter->first_values : decltype(adapter->first_values)())
        origin.give(id, values);
    }
    names_ = origin.match(roster, student_, lora(), options_.on_warning);
    if (options_.resume) return check_saved_config();
    if (compression != nullptr) give_masks(roster, *compression);
  }

  /// Fails unless the run's saves will fit. Then it is rank 0's part of loading.
  void load_into(Trainer& trainer, size_t steps) {
    // A save is written beside those that stay, of which a resumed run has some already.
    const size_t present = options_.resume ? 1 + kept_.count() : 0, every = options_.save_every;
    const size_t coming = every > 0 ? divide_up(steps, every) - start.step / every : 1;
    const size_t saves = std::min(coming, 1 + options_.keep - std::min(options_.keep, present));
    destination_.require_room(saves, files(trainer), field_file_bytes(trainer.network));
    load(trainer, origin_.get(), options_.on_progress);
    const std::optional<Config>& saved = origin_->details;
    const Config ranges =
        saved ? saved->child("compression").child("ranges") : config_from(nlohmann::json::object(), "");
    for (ParameterId id = 0; trainer.compressor && id < names_.size(); ++id) {
      const auto range = ranges.get<std::vector<float>>(names_[id], {});
      if (range.size() == 2) trainer.compressor->ranges[id] = {range[0], range[1]};
    }
    origin_.reset();
  }

  void save(Trainer& trainer, const Cursor& cursor, bool last) {
    const OutputFolder& folder = destination_.next();
    const std::filesystem::path state = state_of(folder.path(), lora());
    folder.require_space(files(trainer) * field_bytes(trainer.network));
    const size_t version = lora() || trainer.compressor ? 2 : 1;
    lead_save(trainer, names_, {training_kind, version, new_save_id(), details(trainer, cursor).dump()}, state,
              options_.on_progress);
    if (adapter_ != nullptr) {
      sync_folder(state);
      PeftFiles(job_, student_, trainer.network.roster, *adapter_)
          .write(ShardedCheckpoint(state), names_, folder.path());
    }
    history.write(folder.path());
    if (saved_step_ > 0) kept_.keep(saved_step_, options_.on_warning);
    destination_.commit(cursor.step);
    saved_step_ = cursor.step;
    finish_save(trainer);
    kept_.thin_out(cursor.step, history.validation);
    if (!last) destination_.prepare_next();
  }

  Cursor start;
  History history;

 private:
  [[nodiscard]] bool lora() const { return options_.lora.wanted(); }
  void warn(const std::string& message) const { report(options_.on_warning, message); }

  /// Beside the three fields there may be an adapter, or the masters of what compression changes.
  [[nodiscard]] size_t files(const Trainer& trainer) const {
    return all_fields.size() + (lora() || trainer.compressor ? 1 : 0);
  }

  Origin fresh() {
    if (is_folder(job_.output) && !folder_contents(job_.output).empty()) {
      const bool is_run = is_sharded(job_.output) || is_sharded(state_of(job_.output, true));
      fail<FileError>(job_.output, " is not empty: ", is_run ? "resume its run, or " : "", "choose a new folder");
    }
    kept_.require_none();
    const bool adapted = !options_.lora.start.empty();
    Origin origin = Origin::of_model(job_.model, student_.stored_config, student_.stored,
                                     adapted ? WarningCallback() : options_.on_warning);
    warn_of_regularizers(student_.model.config, options_.on_warning);
    if (student_.is_multimodal() && !lora())
      warn(
          "only the text model is trained and saved: the checkpoint will lack the other parts of this multimodal "
          "model");
    return origin;
  }

  Origin resumed() {
    Origin origin = Origin::of_run(job_.output, lora());
    history.read(job_.output, options_.on_warning);
    return origin;
  }

  void compare_with(const Config& details) {
    if (details.get<std::string>("data") != data_hash_) {
      warn(concat("the data is not that with which ", job_.output, " was saved, so it is read from its start"));
      start.position = 0;
    }
    for (const auto& [name, value] : settings_) {
      if (name == "freeze step" && start.stays_frozen(options_)) continue;
      const auto before = details.child("settings").get<std::string>(name, value);
      if (before != value) warn(concat("the ", name, " was ", before, " when the run was saved, and is now ", value));
    }
  }

  /// The checkpoint keeps its config, so it must not be trained under another.
  void check_saved_config() const {
    const std::filesystem::path saved = state_of(job_.output, lora()) / "config.json";
    if (!is_present(saved) || json_of(Config(saved)) == json_of(student_.config)) return;
    fail<FileError>(student_.config.name(), " differs from ", saved, ": name ",
                    lora() ? "the base that the run began with" : "the checkpoint itself", " as the model");
  }

  /// The layers before the output stay if the model has them, as BERT has its pooler.
  void give_new_head(const Roster& roster) {
    const Architecture& model = student_.model;
    for (const ParameterId id : roster.learnt()) {
      const Parameter& parameter = roster.parameters[id];
      if (!student_.is_in_head(parameter) || is_companion(parameter.name)) continue;
      if (!Student::is_in(parameter, model.encoder_parts.head.output) &&
          !stored_name(weights(), model.names.prefix, parameter).empty())
        continue;
      origin_->give(id, new_head_tensor(parameter, model.config.get("initializer_range", 0.02), options_.seed));
    }
  }

  void give_masks(const Roster& roster, const CompressionPlan& plan) {
    for (const auto& [id, treatment] : plan.treatments) {
      for (const Pruning& pruning : treatment.prunings) {
        if (roster.entries[pruning.tensor].owner != id) continue;
        origin_->give(pruning.tensor, pruning.learnt ? uniform(roster.parameters[pruning.tensor], options_.seed)
                                                     : make_tensor<MagnitudeMask>(pruning, origin_->tensor(id),
                                                                                  roster.parameters[id].transposed));
      }
    }
  }

  [[nodiscard]] nlohmann::json details(const Trainer& trainer, const Cursor& cursor) const {
    nlohmann::json json{{"step", cursor.step},
                        {"position", cursor.position},
                        {"exp_avg_steps", cursor.moments.first},
                        {"exp_avg_sq_steps", cursor.moments.second},
                        {"data", data_hash_},
                        {"settings", settings_}};
    if (!trainer.compressor) return json;
    const CompressionPlan& plan = trainer.compressor->plan;
    const auto rounds_inputs = [&](const auto& entry) { return trainer.compressor->rounds_inputs(entry.first); };
    nlohmann::json& own =
        json["compression"] = {{"prunes_rows", plan.prunes_rows},
                               {"quantizes_activations", std::ranges::any_of(plan.treatments, rounds_inputs)}};
    if (!plan.own_dtype.empty()) own["trained_for"] = plan.own_dtype;
    for (const auto& [id, range] : trainer.compressor->ranges) own["ranges"][names_[id]] = {range.low, range.high};
    return json;
  }

  const TrainingJob& job_;
  const TrainOptions& options_;
  const Student& student_;
  Settings settings_;
  std::string data_hash_;
  Destination destination_;
  KeptSaves kept_;
  std::unique_ptr<Origin> origin_;  // Until the run has loaded.
  size_t saved_step_ = 0;           // Of the save in the output.
  std::vector<std::string> names_;
  const LearntAdapter* adapter_ = nullptr;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

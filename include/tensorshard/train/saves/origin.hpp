// Where a run's values come from: a model, a save of DeepSpeed's, or an earlier part of the same run.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorshard/convert/described.hpp"
#include "tensorshard/convert/model_folder.hpp"
#include "tensorshard/runtime/model_folder.hpp"
#include "tensorshard/train/roster.hpp"
#include "tensorshard/train/student.hpp"
#include "tensorshard/train/zero/optimizer.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

inline constexpr std::array all_fields{Field::master, Field::first_moment, Field::second_moment};

/// PyTorch's names for the moments.
constexpr std::string_view role_of(Field field) {
  return field == Field::master ? "weights" : field == Field::first_moment ? "exp_avg" : "exp_avg_sq";
}

inline std::string field_name(const std::string& tensor, Field field) {
  return field == Field::master ? tensor : companion_name(tensor, role_of(field));
}

/// How far a run has come.
struct Cursor {
  size_t step = 0;
  size_t position = 0;  ///< The sequences that it has taken from the stream.
  MomentSteps moments;

  /// A variance that was saved frozen thaws only for a later freeze step.
  [[nodiscard]] bool stays_frozen(const TrainOptions& options) const {
    return options.freeze_step == 0 && moments.second < moments.first;
  }
};

/// Within the folder of a LoRA run, which is itself an adapter.
inline std::filesystem::path state_of(const std::filesystem::path& run, bool lora) {
  return lora ? run / adapter_state_name : run;
}

/// The companion that has a tensor's masters if compression has changed the tensor itself.
inline constexpr std::string_view master_role = "master";

/// Only rank 0 has one.
class Origin {
 public:
  /// The start of a new run. A save of DeepSpeed's also brings its moments.
  static Origin of_model(const std::filesystem::path& folder, const Config& config, const Architecture& model,
                         const WarningCallback& warn) {
    Origin origin(folder);
    const std::optional<SaveFolder> save = is_folder(folder) ? find_save(folder, "") : std::nullopt;
    if (!save) {
      origin.fields_[0] = open_weights(folder, config, model, warn);
      warn_of_adapter_beside(folder, "training", warn);
      return origin;
    }
    std::unique_ptr<Checkpoint> weights = DeepSpeedReader::open(*save, config, warn).weights;
    const PublishedNames names(*weights, model);  // The moments lack frozen tensors, so the weights decide.
    origin.fields_[0] = names.view(std::move(weights));
    for (const Field field : {Field::first_moment, Field::second_moment}) {
      if (std::unique_ptr<Checkpoint> moment = DeepSpeedReader::open_moment(*save, config, role_of(field)))
        origin.fields_[static_cast<size_t>(field)] = names.view(std::move(moment));
    }
    if (origin.fields_[1] && origin.fields_[2]) {
      const size_t steps = DeepSpeedReader::optimizer_steps(*save);
      origin.cursor.moments = {steps, steps};
    } else {
      origin.fields_[1] = origin.fields_[2] = nullptr;
      report(warn, concat(save->path(), " has no moments of Adam under ZeRO, so they start at zero"));
    }
    return origin;
  }

  static Origin of_run(const std::filesystem::path& run, bool lora) {
    if (is_sharded(state_of(run, !lora)) && !is_sharded(state_of(run, lora)))
      fail<FileError>(run, lora ? " trains all weights: resume it without LoRA"
                                : " is a run with LoRA: resume it with the same LoRA rank");
    const std::filesystem::path folder = state_of(run, lora);
    if (!is_sharded(folder)) fail<FileError>(run, " has no checkpoint to resume: start the run without resuming");
    const auto saved = std::make_shared<ShardedCheckpoint>(folder);
    if (const std::string& kind = saved->manifest().kind; kind != training_kind) {
      fail<FileError>(folder, " is a ", kind, " model, not a training checkpoint: name it as the model instead");
    }
    saved->require_all();
    Origin origin(folder);
    origin.fields_.fill(saved);
    origin.saved_ = saved;
    const Config& details = origin.details.emplace(saved->details());
    origin.cursor = {details.get<size_t>("step"),
                     details.get<size_t>("position"),
                     {details.get<size_t>("exp_avg_steps"), details.get<size_t>("exp_avg_sq_steps")}};
    return origin;
  }

  [[nodiscard]] const Checkpoint& weights() const { return *fields_[0]; }

  /// Tells apart the layers that stay, before `match`.
  void reduce(const LayerReduction& reduction, const Architecture& model) {
    for (std::shared_ptr<const Checkpoint>& field : fields_) {
      if (field) field = reduction.view(field, model);
    }
  }

  /// Takes the place of a stored tensor, and starts with moments of zero. Not for a run that is resumed.
  void give(ParameterId id, TensorPointer values) { given_[id] = std::move(values); }

  /// The first values of a parameter that has been given or matched.
  [[nodiscard]] TensorPointer tensor(ParameterId id) const {
    return given_.contains(id) ? given_.at(id) : make_tensor<TensorOfCheckpoint>(fields_[0], names_[id]);
  }

  /// Finds the learnt tensors that have not been given, and checks their shapes. Returns the names under which to save
  /// them, by `ParameterId`: those that they have here.
  std::vector<std::string> match(const Roster& roster, const Student& student, bool lora, const WarningCallback& warn) {
    const std::string_view prefix = student.model.names.prefix;
    const Checkpoint& weights = *fields_[0];
    std::vector<Parameter> wanted;
    std::vector<ParameterId> ids = roster.learnt();
    std::erase_if(ids, [&](ParameterId id) { return roster.entries[id].owner != no_parameter || given_.contains(id); });
    wanted.reserve(ids.size());
    for (const ParameterId id : ids) wanted.push_back(roster.parameters[id]);
    const std::vector<std::string> found = find_tensors(weights, wanted, prefix, folder_);
    names_.resize(roster.parameters.size());
    for (size_t index = 0; index < ids.size(); ++index) names_[ids[index]] = found[index];

    std::vector<std::string> saved_names = names_;
    size_t count = 0;
    for (const ParameterId id : roster.learnt()) {
      const Parameter& parameter = roster.parameters[id];
      const ParameterId owner = roster.entries[id].owner;
      // A tied embedding that was stored only as the head gets its own name back.
      if (owner == no_parameter && stored_name(weights, prefix, parameter.name).empty())
        saved_names[id] = concat(prefix, parameter.name);
      // With a head, transformers wants the prefix that a bare encoder's files lack.
      if (!details && !student.model.has_decoder()) saved_names[id] = student.full_name(parameter);
      if (owner != no_parameter) names_[id] = saved_names[id] = added_name(parameter, saved_names[owner]);
      count += is_companion(saved_names[id]) ? 0 : 1;
    }
    if (details && count != weights.tensors().size()) {
      fail<FileError>(folder_, " has ", weights.tensors().size(), " tensors, but the model has ", count,
                      ": resume with the model ", lora ? "and the LoRA targets " : "", "that the run began with");
    }
    if (!lora) warn_of_unused(weights, student.model, found, folder_, warn);
    return saved_names;
  }

  [[nodiscard]] bool has_moments() const { return fields_[1] != nullptr; }
  [[nodiscard]] size_t file_count() const { return fields_[0]->file_count(); }

  /// A parameter that DeepSpeed kept frozen has moments of zero.
  void read(ParameterId tensor, Field field, Range rows, MatrixView<float> out) const {
    const Checkpoint& source = *fields_[static_cast<size_t>(field)];
    const std::string& name = names_[tensor];
    const Block block{rows, {0, out.columns}};
    if (details) {
      const std::string masters = companion_name(name, master_role);
      source.read_decoded(field == Field::master && source.has(masters) ? masters : field_name(name, field), block,
                          out);
    } else if (given_.contains(tensor) && field == Field::master) {
      given_.at(tensor)->read(block, detail::Destination::floats(out));
    } else if (!given_.contains(tensor) && source.tensors().contains(name)) {
      source.read(name, block, out);
    } else {
      std::ignore = Target{out}.cleared();
    }
  }

  Cursor cursor;
  std::optional<Config> details;  ///< Of a run that is resumed.

 private:
  explicit Origin(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Scores and masks are companions of their matrix. A run that is resumed must have saved it.
  [[nodiscard]] std::string added_name(const Parameter& parameter, const std::string& owner) const {
    std::string name =
        is_companion(parameter.name) ? owner + parameter.name.substr(parameter.name.find(':')) : parameter.name;
    if (!saved_ || (saved_->has(name) && saved_->tensor(name).shape == parameter.shape)) return name;
    fail<FileError>(folder_, " has no tensor ", name, " of the shape ", shape_text(parameter.shape),
                    ": resume with the ", is_companion(name) ? "compression" : "LoRA rank and targets",
                    " that the run began with");
  }

  std::filesystem::path folder_;
  std::shared_ptr<const ShardedCheckpoint> saved_;  // Of a run that is resumed.
  std::map<ParameterId, TensorPointer> given_;
  std::array<std::shared_ptr<const Checkpoint>, all_fields.size()> fields_;
  std::vector<std::string> names_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

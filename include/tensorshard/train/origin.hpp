// Where a run's values come from: a model, a save of DeepSpeed's, or an earlier part of the same run.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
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
#include "tensorshard/train/network.hpp"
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
};

/// The folder with the config and the tokenizer of a model or of a save.
inline std::filesystem::path model_files_of(const std::filesystem::path& folder) {
  if (!gguf::find_file(folder).empty()) return folder;
  if (!is_folder(folder)) refuse_other_than_model(folder);
  const std::optional<SaveFolder> save = find_save(folder, "");
  return save ? find_model_files(*save) : folder;
}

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

  static Origin of_run(const std::filesystem::path& folder) {
    if (!is_sharded(folder)) fail<FileError>(folder, " has no checkpoint to resume: start the run without resuming");
    const auto saved = std::make_shared<ShardedCheckpoint>(folder);
    if (const std::string& kind = saved->manifest().kind; kind != training_kind) {
      fail<FileError>(folder, " is a ", kind, " model, not a training checkpoint: name it as the model instead");
    }
    saved->require_all();
    Origin origin(folder);
    origin.fields_.fill(saved);
    const Config& details = origin.details.emplace(saved->details());
    origin.cursor = {details.get<size_t>("step"),
                     details.get<size_t>("position"),
                     {details.get<size_t>("exp_avg_steps"), details.get<size_t>("exp_avg_sq_steps")}};
    return origin;
  }

  [[nodiscard]] const Checkpoint& weights() const { return *fields_[0]; }

  /// Finds every tensor and checks its shape. Returns the names under which to save them: those that they have here.
  std::vector<std::string> match(const std::vector<Parameter>& parameters, const Architecture& model,
                                 const WarningCallback& warn) {
    const std::string_view prefix = model.names.prefix;
    const Checkpoint& weights = *fields_[0];
    names_ = find_tensors(weights, parameters, prefix, folder_);
    std::vector<std::string> saved_names = names_;
    for (size_t id = 0; id < parameters.size(); ++id) {
      // A tied embedding that was stored only as the head gets its own name back.
      if (stored_name(weights, prefix, parameters[id].name).empty())
        saved_names[id] = concat(prefix, parameters[id].name);
    }
    if (details && names_.size() != weights.tensors().size()) {
      fail<FileError>(folder_, " has ", weights.tensors().size(), " tensors, but the model has ", names_.size(),
                      ": resume with the model that the run began with");
    }
    warn_of_unused(weights, model, names_, folder_, warn);
    return saved_names;
  }

  [[nodiscard]] bool has_moments() const { return fields_[1] != nullptr; }
  [[nodiscard]] size_t file_count() const { return fields_[0]->file_count(); }

  /// A parameter that DeepSpeed kept frozen has moments of zero.
  void read(ParameterId tensor, Field field, Range rows, MatrixView<float> out) const {
    const Checkpoint& source = *fields_[static_cast<size_t>(field)];
    const std::string& name = names_[tensor];
    if (details || source.tensors().contains(name)) {
      source.read(details ? field_name(name, field) : name, {rows, {0, out.columns}}, out);
    } else {
      std::ignore = Target{out}.cleared();
    }
  }

  Cursor cursor;
  std::optional<Config> details;  ///< Of a run that is resumed.

 private:
  explicit Origin(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
  std::array<std::shared_ptr<const Checkpoint>, all_fields.size()> fields_;
  std::vector<std::string> names_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

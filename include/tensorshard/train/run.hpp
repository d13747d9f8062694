// A training run on one rank: from the folders to the first step, the loop, and the saves.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/runtime/model_info.hpp"
#include "tensorshard/train/checkpoint.hpp"
#include "tensorshard/train/dataset.hpp"
#include "tensorshard/train/destination.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

/// What all ranks are given.
struct TrainingJob {
  const std::vector<Family>& families;
  const Kernels& kernels;
  size_t weight_bytes;
  std::filesystem::path model;
  Dataset data;
  std::filesystem::path output;
  const TrainOptions& options;
};

class Run {
 public:
  /// `reports` says whether this rank is the first of its process.
  Run(const TrainingJob& job, ThreadTeam& team, Exchange& peers, bool reports)
      : job_(job),
        options_(job.options),
        team_(team),
        peers_(peers),
        reports_(reports),
        model_files_(model_files_of(job.model)),
        config_(config_at(model_files_)),
        model_(recognize(job.families, config_)),
        steps_(options_.steps > 0 ? options_.steps : divide_up(job.data.size(), options_.batch)) {
    Forward::require_differentiable(Transformer::graph_of(model_), model_.name);
    if (options_.expert_groups > 1 && std::ranges::none_of(model_.decoder, &LayerSpec::has_experts)) {
      fail<InvalidArgument>("this ", model_.name, " has no experts to deal to ", options_.expert_groups, " groups");
    }
    if (options_.router_loss > 0 && model_.mixture.scoring == Scoring::sigmoid) {
      fail<InvalidArgument>("this ", model_.name, " scores its experts by sigmoids, which have no balance loss");
    }
    check_data();
    check_settings();
  }

  /// `memory` is this rank's share of the host's. Returns the steps that the checkpoint then holds.
  size_t execute(std::uint64_t memory) {
    std::optional<Origin> origin;
    if (peers_.rank() == 0) origin = open_origin();
    peers_.broadcast_value(cursor_);
    peers_.broadcast_value(model_.tied);

    const Graph graph = Transformer::graph_of(model_);
    Trainer trainer(graph, setup(memory), options_, team_, peers_);
    if (origin) names_ = origin->match(graph.table.parameters, model_, options_.on_warning);
    if (origin && options_.resume) check_saved_config();
    if (cursor_.step >= steps_) {
      warn(concat(job_.output, " is already at step ", cursor_.step, ", and the steps are counted in total"));
      return cursor_.step;
    }
    if (trainer.fixed_bytes() > memory) {
      fail<OutOfMemory>("a rank needs ", trainer.fixed_bytes() >> 20U, " MiB before activations, but has only ",
                        memory >> 20U, " MiB: use ZeRO stage 2, bf16, fewer ranks on a host, or more hosts");
    }
    if (origin) destination_->require_room(saves_to_fit(), all_fields.size(), field_file_bytes(trainer.network));
    load(trainer, origin ? &*origin : nullptr, options_.on_progress);
    origin.reset();
    trainer.optimizer.steps() = cursor_.moments;
    loop(trainer);
    return cursor_.step;
  }

 private:
  void warn(const std::string& message) const {
    if (peers_.rank() == 0) report(options_.on_warning, message);
  }

  /// Collective.
  [[nodiscard]] bool leader_has(std::uint64_t hash) const {
    std::uint64_t leaders = hash;
    peers_.broadcast_value(leaders);
    return leaders == hash;
  }

  /// Without sources, a model with an encoder reads the first half of a sequence and predicts the second.
  [[nodiscard]] Example example(size_t index) const {
    const Ids ids = job_.data[index];
    if (!options_.sources.empty()) return {ids, options_.sources[index]};
    const size_t half = model_.encoder.empty() ? 0 : ids.size() / 2;
    return {ids.subspan(half), ids.first(half)};
  }

  void check_sources() const {
    const Dataset sources = options_.sources;
    if (sources.empty()) {
      if (model_.encoder.empty()) return;
      return warn(
          "the data has no sources, so the encoder reads the first half of each sequence, and the rest is predicted");
    }
    if (model_.encoder.empty()) fail<InvalidArgument>(model_.name, " has no encoder to take sources");
    if (sources.size() != job_.data.size()) {
      fail<InvalidArgument>("there are ", sources.size(), " sources for ", job_.data.size(),
                            " sequences: give one for each");
    }
    for (size_t index = 0; index < sources.size(); ++index) {
      const std::string problem = sources[index].empty() ? "has no tokens" : problem_with(sources[index], model_);
      if (!problem.empty()) fail<InvalidArgument>("source ", index, " ", problem);
    }
  }

  void check_data() {
    check_sources();
    std::uint64_t hash = 0;
    for (size_t index = 0; index < job_.data.size(); ++index) {
      const std::string problem = problem_with(job_.data[index], model_);
      if (!problem.empty()) fail<InvalidArgument>("sequence ", index, " ", problem);
      hash = xxh64(std::as_bytes(Ids(job_.data[index])), hash);
      if (!options_.sources.empty()) hash = xxh64(std::as_bytes(Ids(options_.sources[index])), hash);
      examples_.push_back(example(index));
    }
    if (std::ranges::none_of(examples_, [](const Example& each) { return each.rows() > 0; })) {
      fail<InvalidArgument>("the data has no sequence of two or more tokens, so there is nothing to predict");
    }
    if (!leader_has(hash)) fail<InvalidArgument>("its data is not that of rank 0: give every rank all of the data");
    data_hash_ = hexadecimal(hash);
  }

  /// Ranks that differed in a seed or a rate would make the same calls, and drift apart unnoticed.
  void check_settings() const {
    if (const std::string_view set = job_.kernels.instruction_set; !leader_has(xxh64(set)))
      fail<InvalidArgument>("its instruction set (", set, ") is not that of rank 0: ", same_setup_remedy);
    for (const auto& [name, value] : settings()) {
      if (leader_has(xxh64(value))) continue;
      fail<InvalidArgument>("its ", name, " (", value, ") is not that of rank 0: give every rank the same options");
    }
  }

  /// The options that decide the values. Those that only arrange the work may change freely.
  [[nodiscard]] std::map<std::string, std::string> settings() const {
    const AdamOptions& adam = options_.adam;
    return {{"batch", concat(options_.batch)},
            {"betas", concat(adam.beta1, ", ", adam.beta2)},
            {"bias correction", adam.bias_correction ? "on" : "off"},
            {"clip", concat(options_.clip)},
            {"dtype", job_.weight_bytes == sizeof(float) ? "f32" : "bf16"},
            {"epsilon", concat(adam.epsilon)},
            {"freeze step", options_.freeze_step > 0 ? concat(options_.freeze_step) : "the default"},
            {"frozen limit", concat(adam.frozen_limit)},
            {"learning rate", concat(options_.learning_rate)},
            {"optimizer", options_.optimizer == OptimizerKind::adamw ? "adamw" : "onebit-adam"},
            {"order", options_.shuffle ? concat("shuffled with seed ", options_.seed) : "not shuffled"},
            {"router loss", concat(options_.router_loss)},
            {"schedule", options_.schedule == Schedule::constant ? "constant" : concat("cosine to step ", steps_)},
            {"warm-up", concat(options_.warmup_steps)},
            {"weight decay", concat(adam.weight_decay)}};
  }

  Origin open_origin() {
    destination_ = std::make_unique<Destination>(job_.output, model_files_);
    if (!options_.resume && is_folder(job_.output) && !folder_contents(job_.output).empty()) {
      fail<FileError>(job_.output, " is not empty: ", is_sharded(job_.output) ? "resume its run, or " : "",
                      "choose a new folder");
    }
    Origin origin = options_.resume ? Origin::of_run(job_.output)
                                    : Origin::of_model(job_.model, config_, model_, options_.on_warning);
    cursor_ = origin.cursor;
    model_.tied = ties_head(model_, origin.weights());
    origin.details ? compare_with(*origin.details) : warn_of_regularizers();
    if (!options_.resume && json_of(model_.config) != json_of(config_)) {
      warn(
          "only the text model is trained and saved: the checkpoint will lack the other parts of this multimodal "
          "model");
    }
    return origin;
  }

  void compare_with(const Config& details) {
    if (details.get<std::string>("data") != data_hash_) {
      warn(concat("the data is not that with which ", job_.output, " was saved, so it is read from its start"));
      cursor_.position = 0;
    }
    for (const auto& [name, value] : settings()) {
      if (name == "freeze step" && stays_frozen()) continue;
      const auto before = details.child("settings").get<std::string>(name, value);
      if (before != value) warn(concat("the ", name, " was ", before, " when the run was saved, and is now ", value));
    }
  }

  /// The checkpoint keeps its config, so it must not be trained under another.
  void check_saved_config() const {
    const std::filesystem::path saved = job_.output / "config.json";
    if (!is_present(saved) || json_of(Config(saved)) == json_of(config_)) return;
    fail<FileError>(config_.name(), " differs from ", saved, ": name the checkpoint itself as the model");
  }

  void warn_of_regularizers() const {
    std::string keys;
    for (const char* key :
         {"activation_dropout", "attention_dropout", "attn_pdrop", "dropout", "dropout_rate", "emb_pdrop",
          "embed_dropout", "embd_pdrop", "embedding_dropout", "hidden_dropout", "layerdrop", "resid_dropout",
          "resid_pdrop", "residual_dropout", "router_jitter_noise", "z_loss_weight"}) {
      if (model_.config.get(key, 0.0) > 0) keys += concat(keys.empty() ? "" : ", ", key);
    }
    if (!keys.empty()) warn(concat("training has no dropout, noise or z-loss, so it ignores the config's ", keys));
  }

  /// A variance that was saved frozen thaws only for a later freeze step.
  [[nodiscard]] bool stays_frozen() const {
    return options_.freeze_step == 0 && cursor_.moments.second < cursor_.moments.first;
  }

  [[nodiscard]] Setup setup(std::uint64_t memory) const {
    Setup result{job_.weight_bytes,
                 memory,
                 {GenerationConfig(model_files_, config_, model_).training_start(), model_.document_end}};
    // In transformers, the tables of this name are made with a padding index, and so is BART's "shared".
    const auto padding = model_.config.get<std::int64_t>(
        "pad_token_id", model_.config.is_null("pad_token_id") ? -1 : model_.default_padding);
    const bool padded = model_.names.embedding.ends_with("embed_tokens") || model_.default_padding >= 0;
    if (padded && padding >= 0) result.padding_id = padding;
    if (options_.optimizer != OptimizerKind::onebit_adam) return result;

    const size_t last_warm = options_.freeze_step > 0 ? options_.freeze_step : divide_up(steps_, 5);
    result.freeze_step = stays_frozen() ? 0 : cursor_.moments.first + last_warm - std::min(last_warm, cursor_.step);
    return result;
  }

  void loop(Trainer& trainer) {
    Stream stream(examples_, options_.shuffle, options_.seed);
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

      const std::uint8_t objects = reports_ && options_.on_step && !options_.on_step(step) ? 1 : 0;
      stop = std::ranges::max(peers_.all_values(objects)) > 0 || step.step == steps_;
      if (stop || (options_.save_every > 0 && step.step % options_.save_every == 0)) save(trainer, /*last=*/stop);
    }
  }

  /// A save is written beside the last. That of a resumed run has its room already.
  [[nodiscard]] size_t saves_to_fit() const {
    return !options_.resume && options_.save_every > 0 && options_.save_every < steps_ ? 2 : 1;
  }

  void save(Trainer& trainer, bool last) {
    if (peers_.rank() != 0) return serve_save(trainer);
    std::string listed;
    for (const auto& [name, value] : settings()) {
      listed += concat(listed.empty() ? "" : ",", json_quoted(name), ":", json_quoted(value));
    }
    lead_save(trainer, names_,
              concat(R"({"step":)", cursor_.step, R"(,"position":)", cursor_.position, R"(,"exp_avg_steps":)",
                     cursor_.moments.first, R"(,"exp_avg_sq_steps":)", cursor_.moments.second, R"(,"data":")",
                     data_hash_, R"(","settings":{)", listed, "}}"),
              destination_->next(), options_.on_progress);
    destination_->commit(cursor_.step);
    finish_save(trainer);
    if (!last) destination_->prepare_next();
  }

  const TrainingJob& job_;
  const TrainOptions& options_;
  ThreadTeam& team_;
  Exchange& peers_;
  bool reports_;
  std::filesystem::path model_files_;
  Config config_;
  Architecture model_;
  size_t steps_;
  std::vector<Example> examples_;
  std::string data_hash_;
  Cursor cursor_;

  // On rank 0.
  std::unique_ptr<Destination> destination_;
  std::vector<std::string> names_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

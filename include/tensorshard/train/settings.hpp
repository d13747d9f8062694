// The options that decide the values of a run. Those that only arrange the work may change freely.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensorshard/checkpoint/checksum.hpp"
#include "tensorshard/train/student.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::training {

using Settings = std::map<std::string, std::string>;

[[gnu::cold]] inline Settings settings_of(const TrainingJob& job, const Student& student) {
  const TrainOptions& options = job.options;
  const AdamOptions& adam = options.adam;
  const LoraOptions& lora = options.lora;
  const TeacherOptions& teacher = options.teacher;
  Settings settings{
      {"batch", concat(options.batch)},
      {"betas", concat(adam.beta1, ", ", adam.beta2)},
      {"bias correction", adam.bias_correction ? "on" : "off"},
      {"clip", concat(options.clip)},
      {"compression", student.compression ? "the config with the hash " + student.compression->fingerprint() : "none"},
      {"dtype", std::string(job.dtype.dtype)},
      {"epsilon", concat(adam.epsilon)},
      {"freeze step", options.freeze_step > 0 ? concat(options.freeze_step) : "the default"},
      {"frozen limit", concat(adam.frozen_limit)},
      {"learning rate", concat(options.learning_rate)},
      {"optimizer", options.optimizer == OptimizerKind::adamw ? "adamw" : "onebit-adam"},
      {"order", options.shuffle ? concat("shuffled with seed ", options.seed) : "not shuffled"},
      {"router loss", concat(options.router_loss)},
      {"schedule", options.schedule == Schedule::constant ? "constant" : concat("cosine to step ", job.steps())},
      {"teacher", teacher.folder.empty()
                      ? "none"
                      : concat("one of weight ", teacher.weight, " at temperature ", teacher.temperature)},
      {"warm-up", concat(options.warmup_steps)},
      {"weight decay", concat(adam.weight_decay)}};
  if (lora.rank > 0) settings["LoRA alpha"] = concat(lora.alpha > 0 ? lora.alpha : 2 * static_cast<double>(lora.rank));
  return settings;
}

/// Of the last vector, which is quick to read, differs between a model and its fine-tunes, and is never quantised.
[[gnu::cold]] inline std::string fingerprint(const Checkpoint& weights) {
  std::string name;
  for (const auto& [own, info] : weights.tensors()) {
    if (info.shape.size() == 1 && own.ends_with(".weight")) name = own;
  }
  if (name.empty()) return "none";
  const TensorInfo& info = weights.info(name);
  std::vector<float> values(info.elements());
  weights.read(name, {{0, info.rows()}, {0, info.columns()}},
               {values.data(), info.rows(), info.columns(), info.columns()});
  return hexadecimal(xxh64(std::as_bytes(std::span(values))));
}

[[gnu::cold]] inline void warn_of_regularizers(const Config& config, const WarningCallback& warn) {
  std::vector<std::string> keys;
  for (const char* key : {"activation_dropout",  "attention_dropout",  "attention_probs_dropout_prob",
                          "attn_pdrop",          "classifier_dropout", "dropout",
                          "dropout_rate",        "emb_pdrop",          "embed_dropout",
                          "embd_pdrop",          "embedding_dropout",  "hidden_dropout",
                          "hidden_dropout_prob", "layerdrop",          "resid_dropout",
                          "resid_pdrop",         "residual_dropout",   "router_jitter_noise",
                          "seq_classif_dropout", "z_loss_weight"}) {
    if (config.get(key, 0.0) > 0) keys.emplace_back(key);
  }
  if (!keys.empty())
    report(warn, "training has no dropout, noise or z-loss, so it ignores the config's " + comma_list(keys));
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::training

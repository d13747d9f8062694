// The settings of the optimisers and of a training run, and what a run reports.
#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/core/progress.hpp"
#include "tensorshard/core/range.hpp"
#include "tensorshard/layers/task.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

struct AdamOptions {
  double weight_decay = 0.01;  ///< Decoupled, as in AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool bias_correction = true;
  /// Once 1-bit Adam has frozen the variance, no element moves by more than this many learning rates in a step.
  double frozen_limit = 3;
  size_t group_elements = size_t{1} << 22U;  ///< The most that are reduced, stepped and gathered at once.
};

enum class Schedule : std::uint8_t { constant, cosine };
enum class OptimizerKind : std::uint8_t { adamw, onebit_adam };

/// Means over the predictions for the held-out data.
struct ValidationResult {
  double loss = 0;
  std::optional<double> accuracy{};  ///< The share in which the label is the likeliest. Scores have none.
};

/// What one rank did in one step.
struct TrainStep {
  size_t step = 0;   ///< From 1.
  size_t steps = 0;  ///< In the whole run.
  double loss = 0;   ///< The mean over the batch's predicted tokens, before the update.
  double router_loss = 0;
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
  size_t tokens = 0;  ///< Predicted, by all ranks together.
  double seconds = 0;
  double optimizer_seconds = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t gradient_bytes = 0;  ///< Without the bucket.
  std::uint64_t bucket_bytes = 0;
  std::uint64_t optimizer_bytes = 0;
  std::uint64_t activation_bytes = 0;
  size_t input_tokens = 0;                              ///< Those that went through the model, predicted or not.
  double distillation_loss = 0;                         ///< Before it is weighted. It is not part of `loss`.
  std::optional<ValidationResult> validation{};         ///< After the update, if one was due.
  std::optional<ValidationResult> validation_before{};  ///< Only in the first step of a run.
};

/// As the fields of `TrainOptions` with these names. Each has an entry for every sequence, or none.
struct TrainData {
  std::span<const std::vector<TokenId>> sequences{};
  std::span<const std::vector<TokenId>> sources{};
  std::span<const std::vector<TokenId>> labels{};
  std::span<const std::vector<TokenId>> type_ids{};
  std::span<const std::vector<float>> scores{};
};

struct LoraOptions {
  size_t rank = 0;                     ///< 0 to train all weights, unless there is a `start`.
  double alpha = 0;                    ///< 0 for twice the rank.
  std::vector<std::string> targets{};  ///< The ends of modules' names. None for all linear layers but head and experts.
  std::filesystem::path start{};       ///< An adapter to go on from, in place of those three.
  std::string base_name{};             ///< What the adapter calls its base. The default is the model's absolute path.
  std::string base_revision{};

  [[nodiscard]] bool wanted() const { return rank > 0 || !start.empty(); }
};

/// The loss becomes (1 - weight) * loss + weight * temperature^2 * KL(teacher || student).
struct TeacherOptions {
  std::filesystem::path folder{};  ///< Empty for none.
  double weight = 0.5;
  double temperature = 1;
  const detail::Kernels* kernels = nullptr;  ///< `teacher_model` sets it.
};

/// A head for classifying, whose output starts from random weights.
struct NewHead {
  enum class Problem : std::uint8_t { single_label, multi_label, regression };

  HeadKind kind = HeadKind::none;  ///< `text` or `token`, or `none` to keep the model's head.
  std::vector<std::string> labels{};
  Problem problem = Problem::single_label;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is for readers, and is public.
struct TrainOptions {
  size_t steps = 0;  ///< In total, those before a resumption included; 0 for one pass over the data.
  size_t batch = 8;  ///< Sequences in a step, on all ranks together.
  double learning_rate = 5e-5;
  Schedule schedule = Schedule::constant;
  size_t warmup_steps = 0;
  double clip = 1;         ///< The most that the gradient's norm may be; 0 for no limit.
  double router_loss = 0;  ///< The weight of the loss that keeps experts equally busy.
  OptimizerKind optimizer = OptimizerKind::adamw;
  AdamOptions adam{};
  size_t freeze_step = 0;  ///< The last step of 1-bit Adam's warm-up; 0 for a fifth of the run.
  bool shuffle = true;
  std::uint64_t seed = 0;

  size_t ranks = 0;              ///< 0 for one per NUMA node. A collective overrules it.
  size_t threads = 0;            ///< Per rank; 0 for as many as there are cores for.
  std::optional<size_t> zero{};  ///< The stage, 0 to 3. The default is 1, or 0 for 1-bit Adam.
  size_t expert_groups = 1;      ///< The ranks form this many groups, each with its own experts.
  size_t chunk = 1024;           ///< The most tokens in one pass on one rank, though a sequence is never cut.
  bool recompute = false;        ///< Keep only each layer's input, and run the layer again on the way back.

  size_t save_every = 0;  ///< 0 to save only at the end.
  bool resume = false;

  /// Called on the first rank of each process. If any returns false, the run saves and ends.
  std::function<bool(const TrainStep&)> on_step{};
  ProgressCallback on_progress{};  ///< Of loading and saving, on rank 0.
  WarningCallback on_warning{};

  /// For a model with an encoder: what it reads, for each of the sequences.
  std::span<const std::vector<TokenId>> sources{};
  /// For each sequence, what to predict for each of its tokens, or `ignored_label`. An empty list stands for the tokens
  /// themselves. A head that classifies whole texts takes one class for each.
  std::span<const std::vector<TokenId>> labels{};
  std::span<const std::vector<TokenId>> type_ids{};  ///< For an encoder that takes pairs. An empty list is all zeros.
  std::span<const std::vector<float>> scores{};      ///< In place of a class: a number for each output of the head.

  double epochs = 0;  ///< In place of `steps`.
  TrainData validation{};
  size_t validate_every = 0;  ///< 0 for the end of each epoch, and each save.
  size_t keep = 1;            ///< Saves, the last included.

  LoraOptions lora{};
  std::filesystem::path compression{};  ///< A DeepSpeed config with a "compression_training".
  TeacherOptions teacher{};
  Task task = Task::automatic;
  NewHead head{};
  std::string chat_template{};  ///< If the data was made with another than the model's, it is saved with the run.
};

namespace detail::training {

inline size_t zero_stage(const TrainOptions& options) {
  return options.zero.value_or(options.optimizer == OptimizerKind::adamw ? 1 : 0);
}

/// False for NaN.
inline bool is_within(double value, double low, double high) { return value >= low && value <= high; }

inline void require_amount(std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) fail<InvalidArgument>(name, " must be finite and not negative, not ", value);
}

inline AdamOptions checked(const AdamOptions& options) {
  require_amount("the weight decay", options.weight_decay);
  for (const double beta : {options.beta1, options.beta2}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1)
      fail<InvalidArgument>("Adam's betas must be from 0 to below 1, not ", beta);
  }
  if (!(options.epsilon >= 1e-37))
    fail<InvalidArgument>("Adam's epsilon must be at least 1e-37, not ", options.epsilon);
  if (!(options.frozen_limit > 0)) fail<InvalidArgument>("frozen_limit must be positive, not ", options.frozen_limit);
  if (options.group_elements == 0) fail<InvalidArgument>("a group must have room for at least one element");
  return options;
}

inline void check_methods(const TrainOptions& options) {
  const LoraOptions& lora = options.lora;
  require_amount("LoRA's alpha", lora.alpha);
  if (lora.rank == 0 && (lora.alpha > 0 || !lora.targets.empty()))
    fail<InvalidArgument>("LoRA's alpha and targets need a LoRA rank");
  if (lora.rank > 0 && !lora.start.empty())
    fail<InvalidArgument>("an adapter to go on from brings its own LoRA rank: give one or the other");
  if (lora.wanted() && !options.compression.empty())
    fail<InvalidArgument>("compression changes the weights, which LoRA freezes: merge the adapter, and compress that");
  if (lora.wanted() && options.head.kind != HeadKind::none)
    fail<InvalidArgument>("an adapter cannot add a head to its base: train the new head without LoRA");
  if ((lora.wanted() || !options.compression.empty()) && options.expert_groups > 1)
    fail<InvalidArgument>("expert groups go with neither LoRA nor compression: use ZeRO stage 3 to spread the weights");

  const TeacherOptions& teacher = options.teacher;
  if (!is_within(teacher.weight, 0, 1))
    fail<InvalidArgument>("the teacher's weight must be from 0 to 1, not ", teacher.weight);
  if (!is_within(teacher.temperature, 0.01, 100))
    fail<InvalidArgument>("the teacher's temperature must be from 0.01 to 100, not ", teacher.temperature);
  if (options.task == Task::embed) fail<InvalidArgument>("a model can be trained to generate or to classify");
}

inline void check(const TrainOptions& options) {
  checked(options.adam);
  check_methods(options);
  if (!is_within(options.epochs, 0, 1e9))
    fail<InvalidArgument>("the epochs must be from 0 to 1e9, not ", options.epochs);
  if (options.epochs > 0 && options.steps > 0) fail<InvalidArgument>("give a number of steps or of epochs, not both");
  if (options.keep == 0) fail<InvalidArgument>("at least one save must be kept");
  require_amount("the learning rate", options.learning_rate);
  require_amount("the clipping norm", options.clip);
  require_amount("the weight of the router loss", options.router_loss);
  if (options.batch == 0) fail<InvalidArgument>("a batch must have at least one sequence");
  if (options.chunk == 0) fail<InvalidArgument>("a chunk must have at least one token");
  if (options.freeze_step > 0 && options.optimizer != OptimizerKind::onebit_adam) {
    fail<InvalidArgument>("a freeze step is for 1-bit Adam: choose that optimiser, or leave the step out");
  }
  const size_t stage = zero_stage(options);
  if (stage > 3) fail<InvalidArgument>("the ZeRO stage must be from 0 to 3, not ", stage);
  if (options.optimizer == OptimizerKind::onebit_adam && stage > 0) {
    fail<InvalidArgument>("1-bit Adam needs the whole momentum on every rank, so it cannot run with ZeRO stage ", stage,
                          ": use stage 0");
  }
}

}  // namespace detail::training
}}  // namespace tensorshard::TENSORSHARD_TARGET

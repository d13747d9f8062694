#include <algorithm>
#include <exception>
#include <utility>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "cli/rows.hpp"
#include "cli/signals.hpp"
#include "cli/training_data.hpp"
#include "compiled/catalog.hpp"
#include "compiled/training.hpp"
#include "tensorshard/text/draft_tokenizer.hpp"
#include "tensorshard/train/job.hpp"

namespace cli {
namespace {

std::string described(const ts::ValidationResult& result) {
  return ts::detail::concat("validation loss ", fixed(result.loss, 4),
                            result.accuracy ? ", accuracy " + fixed(100 * *result.accuracy, 1) + "%" : "");
}

void print_step(const ts::TrainStep& step, const TrainArguments& arguments) {
  const double speed = static_cast<double>(step.input_tokens) / step.seconds;
  const std::string summary =
      ts::detail::concat("step ", step.step, " of ", step.steps, ", loss ", fixed(step.loss, 4),
                         arguments.teacher.empty() ? "" : ", distillation loss " + fixed(step.distillation_loss, 4),
                         ", ", fixed(speed, 0), " tokens/s");
  Json line{{"step", step.step},
            {"loss", step.loss},
            {"gradient_norm", step.gradient_norm},
            {"lr", step.learning_rate},
            {"tokens", step.tokens},
            {"input_tokens", step.input_tokens},
            {"tokens_per_s", speed},
            {"optimizer_seconds", step.optimizer_seconds},
            {"bytes_sent", step.bytes_sent},
            {"weight_bytes", step.weight_bytes},
            {"gradient_bytes", step.gradient_bytes},
            {"bucket_bytes", step.bucket_bytes},
            {"optimizer_bytes", step.optimizer_bytes},
            {"activation_bytes", step.activation_bytes}};
  if (arguments.options.router_loss > 0) line["router_loss"] = step.router_loss;
  if (!arguments.teacher.empty()) line["distillation_loss"] = step.distillation_loss;
  std::string text = summary + (step.validation ? "; " + described(*step.validation) : "") + "\n";
  if (step.validation) line["validation_loss"] = step.validation->loss;
  if (step.validation && step.validation->accuracy) line["validation_accuracy"] = *step.validation->accuracy;
  if (step.validation_before) {
    line["validation_loss_before"] = step.validation_before->loss;
    text.insert(0, "before training, " + described(*step.validation_before) + "\n");
  }
  hide_bar();
  arguments.json ? print_json(line) : print(text);
  if (step.step == step.steps) return;
  const double left = step.seconds * static_cast<double>(step.steps - step.step);
  show_bar("training", static_cast<double>(step.step) / static_cast<double>(step.steps),
           ts::detail::concat(summary, ", ", fixed(left, 0), " s left"));
}

/// All but what depends on files.
ts::TrainOptions checked_options(const ModelArguments& model, const TrainArguments& arguments) {
  ts::TrainOptions options = arguments.options;
  options.threads = model.options.threads;
  options.expert_groups = model.options.expert_groups;
  if (!model.options.adapters.empty()) options.lora.start = model.options.adapters[0].folder;
  options.learning_rate = arguments.learning_rate.value_or(options.lora.wanted() ? 2e-4 : options.learning_rate);
  if (arguments.output.empty() && !arguments.shown_row) throw UsageError("--output is required");
  if (arguments.validation.empty() && options.validate_every > 0)
    throw UsageError("--validate-every needs --validation");
  if (launched() && options.ranks != 0 && options.ranks != job().size()) {
    throw UsageError(ts::detail::concat("--dp ", options.ranks, " disagrees with the launcher's -n ", job().size(),
                                        ": the processes are the ranks, so leave out --dp"));
  }
  try {
    ts::detail::training::check(options);
    if (!model.dtype.empty()) ts::detail::training::check_dtype(model.dtype, options);
  } catch (const ts::InvalidArgument& error) {
    throw UsageError(error.what());
  }
  return options;
}

/// Collective, as the other hosts may have only the config.
std::string training_dtype(const ModelArguments& model, const std::filesystem::path& files,
                           const ts::TrainOptions& options) {
  std::string dtype = choose_dtype(model, files);
  share(dtype);
  return options.lora.wanted() || dtype == "bf16" ? dtype : "f32";
}

void find_teacher(const TrainArguments& arguments, const std::filesystem::path& student, ts::TeacherOptions& teacher) {
  ModelArguments model;
  model.model = arguments.teacher;
  model.dtype = arguments.teacher_dtype;
  teacher.folder = find_model(model, {.tokenizer = true});
  teacher.kernels = &compiled::kernels(choose_dtype(model, teacher.folder));
  if (ts::Tokenizer::exists_in(student))
    ts::detail::check_draft_tokenizer(ts::Tokenizer(student), teacher.folder, "teacher");
}

std::string summary_of(const TrainingData& data) {
  std::string text = ts::detail::concat(data.training.sequences.size(), " sequences");
  if (!data.validation.sequences.empty())
    text += ts::detail::concat(", and ", data.validation.sequences.size(), " for validation");
  if (!data.new_head.labels.empty())
    text += "; a new head for " + excerpt(ts::detail::comma_list(data.new_head.labels));
  return text;
}

}  // namespace

void train(const ModelArguments& model, const TrainArguments& arguments) {
  ts::TrainOptions options = checked_options(model, arguments);
  TrainingData data(arguments);
  const std::filesystem::path folder = find_model(model, {.weights = !arguments.shown_row, .tokenizer = true});
  const std::filesystem::path files = compiled::model_files_of(folder);
  data.read(model, files);
  if (arguments.shown_row) return data.show(*arguments.shown_row, files);
  const ts::TrainData rows = data.training.view();
  options.sources = rows.sources;
  options.labels = rows.labels;
  options.type_ids = rows.type_ids;
  options.scores = rows.scores;
  options.validation = data.validation.view();
  options.head = data.new_head;
  if (const ConversationArguments& chat = arguments.data.conversation; !chat.chat_template.empty() && job().rank() == 0)
    options.chat_template = open_template(chat, files).source();
  if (folder != model.model) {
    options.lora.base_name = model.model;
    options.lora.base_revision = model.revision;
  }
  if (!arguments.teacher.empty()) find_teacher(arguments, files, options.teacher);
  const std::string dtype = training_dtype(model, files, options);
  // Whoever takes so few bits is short of memory, and the activations would dwarf the weights.
  options.recompute = arguments.recompute.value_or(dtype == "int4" || dtype == "stored");

  std::exception_ptr lost_output;
  size_t planned = 0;
  options.on_warning = warn;
  options.on_step = [&](const ts::TrainStep& step) {
    if (std::exchange(planned, step.steps) == 0 && job().rank() == 0 && !arguments.json) note(summary_of(data));
    try {
      print_step(step, arguments);
    } catch (const ts::FileError&) {
      lost_output = std::current_exception();
    }
    return !interrupted() && !lost_output;
  };
  options.on_progress = [bar = progress_bar()](const ts::Progress& progress) {
    return !(interrupted() && progress.task == "loading") && (!bar || bar(progress));
  };
  catch_interruptions();
  const size_t done =
      compiled::train(folder, dtype, rows.sequences, arguments.output, options, launched() ? &job() : nullptr);

  if (job().rank() == 0 && planned > 0) {
    note(ts::detail::concat("saved step ", done, " in ", arguments.output,
                            done < planned ? "; add --resume to the same command to go on" : ""));
  }
  if (lost_output && !interrupted()) std::rethrow_exception(lost_output);
}

}  // namespace cli

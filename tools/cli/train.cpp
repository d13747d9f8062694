#include <algorithm>
#include <exception>

#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/report.hpp"
#include "cli/signals.hpp"
#include "compiled/training.hpp"

namespace cli {
namespace {

void print_step(const ts::TrainStep& step, const TrainArguments& arguments) {
  const double speed = static_cast<double>(step.tokens) / step.seconds;
  const std::string summary = ts::detail::concat("step ", step.step, " of ", step.steps, ", loss ", fixed(step.loss, 4),
                                                 ", ", fixed(speed, 0), " tokens/s");
  Json line{{"step", step.step},
            {"loss", step.loss},
            {"gradient_norm", step.gradient_norm},
            {"lr", step.learning_rate},
            {"tokens", step.tokens},
            {"tokens_per_s", speed},
            {"optimizer_seconds", step.optimizer_seconds},
            {"bytes_sent", step.bytes_sent},
            {"weight_bytes", step.weight_bytes},
            {"gradient_bytes", step.gradient_bytes},
            {"bucket_bytes", step.bucket_bytes},
            {"optimizer_bytes", step.optimizer_bytes},
            {"activation_bytes", step.activation_bytes}};
  if (arguments.options.router_loss > 0) line["router_loss"] = step.router_loss;
  hide_bar();
  arguments.json ? print_json(line) : print(summary + "\n");
  if (step.step == step.steps) return;
  const double left = step.seconds * static_cast<double>(step.steps - step.step);
  show_bar("training", static_cast<double>(step.step) / static_cast<double>(step.steps),
           ts::detail::concat(summary, ", ", fixed(left, 0), " s left"));
}

}  // namespace

void train(const ModelArguments& model, const TrainArguments& arguments) {
  ts::TrainOptions options = arguments.options;
  options.threads = model.options.threads;
  options.expert_groups = model.options.expert_groups;
  if (launched() && options.ranks != 0 && options.ranks != job().size()) {
    throw UsageError(ts::detail::concat("--dp ", options.ranks, " disagrees with the launcher's -n ", job().size(),
                                        ": the processes are the ranks, so leave out --dp"));
  }
  try {
    ts::detail::training::check(options);
  } catch (const ts::InvalidArgument& error) {
    throw UsageError(error.what());
  }
  DataFile data(arguments.data);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const std::filesystem::path files = compiled::model_files_of(folder);
  const auto [sequences, sources] = data.read(model, files);
  options.sources = sources;

  std::exception_ptr lost_output;
  size_t planned = 0;
  options.on_warning = warn;
  options.on_step = [&](const ts::TrainStep& step) {
    planned = step.steps;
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
  // The other hosts may have only the config.
  bool narrow = choose_dtype(model, files) == "bf16";
  job().broadcast(std::as_writable_bytes(std::span(&narrow, 1)), 0);
  const char* const dtype = narrow ? "bf16" : "f32";
  catch_interruptions();
  const size_t done =
      compiled::train(folder, dtype, sequences, arguments.output, options, launched() ? &job() : nullptr);

  if (job().rank() == 0 && planned > 0) {
    note(ts::detail::concat("saved step ", done, " in ", arguments.output,
                            done < planned ? "; add --resume to the same command to go on" : ""));
  }
  if (lost_output && !interrupted()) std::rethrow_exception(lost_output);
}

}  // namespace cli

#include "tensorshard/convert/merge.hpp"

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/signals.hpp"
#include "tensorshard/checkpoint/folder.hpp"

namespace cli {

void merge(const MergeArguments& arguments) {
  ModelArguments model;
  model.model = arguments.checkpoint;
  model.adapters = arguments.adapters;
  model = with_adapters(model);
  const bool on_hub = !model.options.adapters.empty() && !ts::detail::is_present(model.model);
  const std::filesystem::path checkpoint = on_hub ? find_model(model, {.tokenizer = true}).string() : model.model;
  if (job().rank() != 0) return;
  ts::MergeOptions options{
      .tag = arguments.tag, .on_progress = interruptible_bar(), .on_warning = warn, .dtype = arguments.dtype};
  if (!model.options.adapters.empty()) options.adapter = model.options.adapters[0].folder;
  ts::MergeReport report;
  run_interruptibly([&] { report = ts::merge(checkpoint, arguments.output, options); });
  print(ts::detail::concat(report.kind, report.version.empty() ? "" : ", version ", report.version, ": ",
                           report.tensors, " tensors, ", readable_bytes(report.bytes), ", written to ",
                           arguments.output, "\n"));
}

}  // namespace cli

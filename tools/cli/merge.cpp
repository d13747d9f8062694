#include "tensorshard/convert/merge.hpp"

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/job.hpp"

namespace cli {

void merge(const MergeArguments& arguments) {
  if (job().rank() != 0) return;
  const ts::MergeReport report = ts::merge(arguments.checkpoint, arguments.output,
                                           {.tag = arguments.tag, .on_progress = progress_bar(), .on_warning = warn});
  print(ts::detail::concat(report.kind, report.version.empty() ? "" : ", version ", report.version, ": ",
                           report.tensors, " tensors, ", readable_bytes(report.bytes), ", written to ",
                           arguments.output, "\n"));
}

}  // namespace cli

#include "tensorshard/convert/merge.hpp"

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/signals.hpp"

namespace cli {

void merge(const MergeArguments& arguments) {
  if (job().rank() != 0) return;
  const ts::MergeOptions options{
      .tag = arguments.tag, .on_progress = interruptible_bar(), .on_warning = warn, .dtype = arguments.dtype};
  ts::MergeReport report;
  run_interruptibly([&] { report = ts::merge(arguments.checkpoint, arguments.output, options); });
  print(ts::detail::concat(report.kind, report.version.empty() ? "" : ", version ", report.version, ": ",
                           report.tensors, " tensors, ", readable_bytes(report.bytes), ", written to ",
                           arguments.output, "\n"));
}

}  // namespace cli

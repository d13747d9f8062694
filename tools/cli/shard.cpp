#include "tensorshard/convert/shard.hpp"

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/signals.hpp"
#include "compiled/catalog.hpp"
#include "compiled/families.hpp"

namespace cli {

void shard(const ModelArguments& model, const std::string& output) {
  if (model.options.max_memory > 0 || model.options.resident_layers) {
    throw UsageError("shard holds only a few rows at a time: give --max-memory or --resident when you load the folder");
  }
  if (model.int8_cache) throw UsageError("a folder holds no cache: give --cache-dtype when you load it");
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  if (job().rank() != 0) return;
  ts::Options options = options_for(model, folder);
  if (launched()) options.ranks = job().size();
  options.on_progress = interruptible_bar();
  options.on_warning = warn;
  const ts::detail::Kernels& kernels = compiled::kernels(choose_dtype(model, folder));
  ts::ShardReport report;
  run_interruptibly([&] { report = ts::detail::shard_model(folder, output, compiled::families(), kernels, options); });
  print(ts::detail::concat(kernels.dtype, " for ", report.ranks, report.ranks == 1 ? " rank: " : " ranks: ",
                           report.tensors, " tensors, ", readable_bytes(report.bytes), ", written to ", output, "\n"));
}

}  // namespace cli

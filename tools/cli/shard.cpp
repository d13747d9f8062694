#include "tensorshard/convert/shard.hpp"

#include "cli/console.hpp"
#include "cli/data.hpp"
#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/signals.hpp"
#include "compiled/catalog.hpp"
#include "compiled/families.hpp"
#include "tensorshard/calibrate/calibrator.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace cli {

namespace {

void check_usage(const ModelArguments& model, const ShardArguments& arguments) {
  const bool samples = arguments.calibrate && arguments.data.file.empty();  // Only that loads the model.
  if ((model.options.max_memory > 0 || model.options.resident_layers) && !samples) {
    throw UsageError(ts::detail::concat("shard holds only ", arguments.calibrate ? "a layer" : "a few rows",
                                        " at a time: give --max-memory or --resident when you load the folder"));
  }
  if (model.int8_cache) throw UsageError("a folder holds no cache: give --cache-dtype when you load it");
  if (arguments.calibrate && !model.dtype.empty() && model.dtype != ts::int4::name)
    throw UsageError("--calibrate writes int4, not " + model.dtype + ": for more bits, give a larger --size");
  if (samples && !(arguments.data.format + arguments.data.column).empty())
    throw UsageError("--format and --column describe a file, and --calibrate names none");
}

}  // namespace

void shard(const ModelArguments& model, const ShardArguments& arguments) {
  check_usage(model, arguments);
  std::optional<DataFile> file;
  if (!arguments.data.file.empty()) file.emplace(arguments.data);
  const std::filesystem::path folder = find_model(model, {.tokenizer = true});
  const std::vector<Ids> text = file ? file->read(model, folder).sequences : std::vector<Ids>();
  if (job().rank() != 0) return;
  ts::Options options = options_for(model, folder);
  if (launched()) options.ranks = job().size();
  options.on_progress = interruptible_bar();
  options.on_warning = warn;
  const ts::detail::Kernels& kernels = compiled::kernels(arguments.calibrate ? "int4" : choose_dtype(model, folder));
  const std::string& output = arguments.output;
  ts::ShardReport report;
  run_interruptibly([&] {
    namespace calibration = ts::detail::calibration;
    report = arguments.calibrate
                 ? calibration::calibrate_model(
                       {folder, text, compiled::families(), kernels, ts::detail::training::dispatched_kernels(),
                        calibration::dispatched_rounding(), options, arguments.calibration},
                       output)
                 : ts::detail::shard_model(folder, output, compiled::families(), kernels, options);
  });
  print(ts::detail::concat(arguments.calibrate ? "calibrated " : "", kernels.dtype, " for ", report.ranks,
                           report.ranks == 1 ? " rank: " : " ranks: ", report.tensors, " tensors, ",
                           readable_bytes(report.bytes), ", written to ", output, "\n"));
}

}  // namespace cli

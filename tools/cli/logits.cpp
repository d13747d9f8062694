#include <span>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/npy_file.hpp"
#include "cli/signals.hpp"

namespace cli {
namespace {

void write_npy(const std::string& path, ts::MatrixView<const float> matrix) {
  const std::string header = npy_header(matrix.rows, matrix.columns);
  ResultFile file(path);
  file.write(std::as_bytes(std::span(header)));
  for (size_t row = 0; row < matrix.rows; ++row) {
    if (interrupted()) ts::detail::fail<ts::Cancelled>("writing ", path, " was cancelled");
    file.write(std::as_bytes(matrix[row]));
  }
  file.commit();
}

}  // namespace

void logits(const ModelArguments& model, const LogitsArguments& arguments) {
  const bool replaces = job().rank() == 0 && !ResultFile::is_stream(arguments.output);
  if (replaces) ResultFile trial(arguments.output);  // So that a wrong name does not cost the loading.
  ts::Engine engine = open_model(model, find_model(model, {}));
  const ts::ModelInfo& info = engine.info();
  if (!info.has_encoder && !arguments.decoder_ids.empty()) {
    ts::detail::fail<ts::InvalidArgument>(info.family, " has no encoder: leave out --decoder-ids");
  }
  const Ids decoder_ids = arguments.decoder_ids.empty() ? Ids{info.decoder_start} : arguments.decoder_ids;
  ts::Sequence sequence = info.has_encoder ? engine.new_sequence(arguments.ids) : engine.new_sequence();
  const auto all = engine.forward(sequence, info.has_encoder ? decoder_ids : arguments.ids, ts::Rows::all);
  if (replaces) return run_interruptibly([&] { write_npy(arguments.output, all); });
  if (job().rank() == 0) write_npy(arguments.output, all);
}

}  // namespace cli

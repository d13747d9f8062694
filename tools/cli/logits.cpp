#include <span>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "cli/result_file.hpp"
#include "cli/signals.hpp"

namespace cli {
namespace {

/// NumPy format 1.0: a magic string, the header's length, and a header padded so that the data start at 128.
void write_npy(const std::string& path, ts::MatrixView<const float> matrix) {
  std::string header = ts::detail::concat(std::string_view("\x93NUMPY\x01\x00\x76\x00", 10),
                                          "{'descr': '<f4', 'fortran_order': False, 'shape': (", matrix.rows, ", ",
                                          matrix.columns, "), }");
  header.resize(127, ' ');
  header += '\n';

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

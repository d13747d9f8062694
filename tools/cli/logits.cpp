#include <cstdio>
#include <memory>

#include "cli/job.hpp"
#include "cli/models.hpp"
#include "tensorshard/checkpoint/file.hpp"

namespace cli {
namespace {

/// NumPy format 1.0: a magic string, the header's length, and a header padded so that the data start at 128.
void write_npy(const std::string& path, ts::MatrixView<const float> matrix) {
  std::string header = ts::detail::concat(std::string_view("\x93NUMPY\x01\x00\x76\x00", 10),
                                          "{'descr': '<f4', 'fortran_order': False, 'shape': (", matrix.rows, ", ",
                                          matrix.columns, "), }");
  header.resize(127, ' ');
  header += '\n';

  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "wbe"));
  bool written = file && std::fwrite(header.data(), header.size(), 1, file.get()) == 1;
  for (size_t row = 0; written && row < matrix.rows; ++row) {
    written = std::fwrite(matrix[row].data(), matrix[row].size_bytes(), 1, file.get()) == 1;
  }
  if (!written || std::fflush(file.get()) != 0) {
    ts::detail::fail<ts::FileError>("cannot write ", path, ": ", ts::detail::last_system_error());
  }
}

}  // namespace

void logits(const ModelArguments& model, const LogitsArguments& arguments) {
  ts::Engine engine = open_model(model, find_model(model, {}));
  const ts::ModelInfo& info = engine.info();
  if (!info.has_encoder && !arguments.decoder_ids.empty()) {
    ts::detail::fail<ts::InvalidArgument>(info.family, " has no encoder: leave out --decoder-ids");
  }
  const Ids decoder_ids = arguments.decoder_ids.empty() ? Ids{info.decoder_start} : arguments.decoder_ids;
  ts::Sequence sequence = info.has_encoder ? engine.new_sequence(arguments.ids) : engine.new_sequence();
  const auto all = engine.forward(sequence, info.has_encoder ? decoder_ids : arguments.ids, ts::Rows::all);
  if (job().rank() == 0) write_npy(arguments.output, all);
}

}  // namespace cli

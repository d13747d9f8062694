// A float32 matrix in NumPy's format 1.0.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/result_file.hpp"

namespace cli {

/// A magic string, the header's length, and a header padded so that the data start at 128.
inline std::string npy_header(std::size_t rows, std::size_t columns) {
  std::string header =
      tensorshard::detail::concat(std::string_view("\x93NUMPY\x01\x00\x76\x00", 10),
                                  "{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  header.resize(127, ' ');
  return header + '\n';
}

/// For rows whose number is known only at the end. The header tells it, so those for a pipe wait in memory.
class GrowingNpyFile {
 public:
  explicit GrowingNpyFile(const std::string& name) : is_stream_(ResultFile::is_stream(name)), file_(name) {
    if (!is_stream_) write_header();
  }

  void append(std::span<const float> values, std::size_t rows = 1) {
    rows_ += rows;
    columns_ = values.size() / rows;
    if (is_stream_) held_.insert(held_.end(), values.begin(), values.end());
    if (!is_stream_) file_.write(std::as_bytes(values));
  }

  void commit() {
    if (!is_stream_) file_.rewind();
    write_header();
    if (!held_.empty()) file_.write(std::as_bytes(std::span(held_)));
    file_.commit();
  }

 private:
  void write_header() {
    const std::string header = npy_header(rows_, columns_);
    file_.write(std::as_bytes(std::span(header)));
  }

  bool is_stream_;
  ResultFile file_;
  std::vector<float> held_;
  std::size_t rows_ = 0, columns_ = 0;
};

}  // namespace cli

// What the targets do with a checkpoint that opened.
#pragma once

#include <algorithm>
#include <vector>

#include "fuzz/target.hpp"
#include "tensorshard/checkpoint/checkpoint.hpp"

namespace fuzz {

/// Reads the first and the last corner of every tensor, into buffers with no slack, and its last row as stored.
inline void read_weights(const tensorshard::detail::Checkpoint& checkpoint) {
  constexpr size_t most_rows = 3, most_columns = 70, longest_row = 4096;
  for (const auto& [name, info] : checkpoint.tensors()) {
    if (info.elements() == 0) continue;
    const size_t rows = std::min(info.rows(), most_rows), columns = std::min(info.columns(), most_columns);
    std::vector<float> values(rows * columns);
    const tensorshard::MatrixView<float> out{values.data(), rows, columns, columns};
    checkpoint.read(name, {{0, rows}, {0, columns}}, out);
    checkpoint.read(name, {{info.rows() - rows, info.rows()}, {info.columns() - columns, info.columns()}}, out);
    if (info.columns() > longest_row) continue;
    std::vector<std::byte> row(info.bytes() / info.rows());
    checkpoint.read_stored(name, {info.rows() - 1, info.rows()}, row.data());
  }
}

}  // namespace fuzz

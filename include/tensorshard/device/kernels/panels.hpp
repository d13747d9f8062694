// How a device holds a weight matrix.
//
// It has the host's panels of 16 rows, each a run of blocks of 64 columns. A block is [4 quarters, 16 rows] of 16
// weights, and then each row's scale and offset if it has them. So work-items with neighbouring rows read neighbouring
// bytes. A quarter of a quantised row is a quarter of the words of its `GroupRecord`: no bit changes.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "tensorshard/kernels/group_record.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr size_t block_columns = quantized_group;

struct PanelFormat {
  static constexpr size_t quarters = 4;

  std::string_view encoding;
  size_t bits = 0;
  size_t grid_bytes = 0;  ///< Of a row's scale and offset in a block.

  [[nodiscard]] bool quantized() const { return grid_bytes > 0; }
  [[nodiscard]] size_t quarter_bytes() const { return block_columns / quarters * bits / 8; }
  [[nodiscard]] size_t block_bytes() const { return panel_rows * (quarters * quarter_bytes() + grid_bytes); }
  [[nodiscard]] size_t panel_bytes(size_t depth) const { return divide_up(depth, block_columns) * block_bytes(); }
  [[nodiscard]] size_t encoded_row_bytes(size_t depth) const {
    return quantized() ? panel_bytes(depth) / panel_rows : depth * bits / 8;
  }

  /// `rows` are as `MatmulKernel::unpack_encoded` gives them. A row of floats is padded with zeros.
  void lay_out(const std::byte* rows, size_t depth, std::byte* panel) const {
    const size_t quarter = quarter_bytes(), row_bytes = encoded_row_bytes(depth);
    std::fill_n(panel, panel_bytes(depth), std::byte{});
    for (size_t row = 0; row < panel_rows; ++row) {
      const std::byte *next = rows + row * row_bytes, *const end = next + row_bytes;
      const auto take = [&](size_t bytes, std::byte* to) {
        bytes = std::min(bytes, static_cast<size_t>(end - next));
        std::copy_n(next, bytes, to);
        next += bytes;
      };
      for (std::byte* block = panel; block < panel + panel_bytes(depth); block += block_bytes()) {
        take(grid_bytes, block + quarters * panel_rows * quarter + row * grid_bytes);
        for (size_t index = 0; index < quarters; ++index) take(quarter, block + (index * panel_rows + row) * quarter);
      }
    }
  }
};

inline constexpr std::array<PanelFormat, 6> panel_formats{{{"F32", 32},
                                                           {"BF16", 16},
                                                           {"F16", 16},
                                                           {GroupRecord<8>::name, 8, GroupRecord<8>::codes_at},
                                                           {GroupRecord<6>::name, 6, GroupRecord<6>::codes_at},
                                                           {GroupRecord<4>::name, 4, GroupRecord<4>::codes_at}}};

/// Null if a device has no kernel for the encoding.
inline const PanelFormat* panel_format(std::string_view encoding) {
  const auto found = std::ranges::find(panel_formats, encoding, &PanelFormat::encoding);
  return found == panel_formats.end() ? nullptr : &*found;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

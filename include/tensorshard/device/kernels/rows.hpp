// The kernels that work on each token's row by itself: arithmetic, norms, rotary positions and a router's logits.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorshard/device/kernels/prelude.hpp"
#include "tensorshard/graph/positions.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr std::string_view rows_source = R"(
KERNEL(SMALL_GROUP) map(VIEW(out), VIEW(first), VIEW(second), uint columns, uint function, float number,
                        uint activation) {
  const uint column = get_global_id(0), row = GROUP(1), head = GROUP(2);
  if (column >= columns) return;
  float x = AT(first, row, head, column);
  switch (function) {
    case ADD: x = fma(AT(second, row, head, column), number, x); break;
    case MULTIPLY: x *= AT(second, row, head, column); break;
    case SCALE: x *= number; break;
    case CLAMP: x = within(x, number); break;
    case SOFT_CAP: x = soft_cap(x, number); break;
    case ACTIVATE: x = activate(activation, x); break;
  }
  AT(out, row, head, column) = x;
}

// Every item gets the sum of all their terms. `room` has a float for each, and 16 more.
float sum_of_group(float term, local float* room) {
  room[ITEM] = term;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (ITEM < 16) {
    float part = 0;
    for (uint item = ITEM; item < LARGE_GROUP; item += 16) part += room[item];
    room[LARGE_GROUP + ITEM] = part;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float sum = 0;
  for (uint part = 0; part < 16; ++part) sum += room[LARGE_GROUP + part];
  return sum;
}

KERNEL(LARGE_GROUP) normalize_heads(VIEW(out), VIEW(in), uint size, global const float* gain, global const float* bias,
                                    float epsilon, uint centred) {
  local float room[LARGE_GROUP + 16];
  const uint head = GROUP(0), row = GROUP(1);
  float total = 0, squares = 0;
  for (uint column = ITEM; centred && column < size; column += LARGE_GROUP) total += AT(in, row, head, column);
  const float mean = sum_of_group(total, room) / size;
  for (uint column = ITEM; column < size; column += LARGE_GROUP) {
    const float x = AT(in, row, head, column) - mean;
    squares = fma(x, x, squares);
  }
  const float factor = 1 / sqrt(sum_of_group(squares, room) / size + epsilon);
  for (uint column = ITEM; column < size; column += LARGE_GROUP) {
    float x = (AT(in, row, head, column) - mean) * factor;
    if (gain) x *= gain[column];
    AT(out, row, head, column) = bias ? x + bias[column] : x;
  }
}

KERNEL(SMALL_GROUP) rotate_heads(VIEW(out), VIEW(in), uint size, VIEW(angles), uint pairs, uint adjacent) {
  local float features[MAX_HEAD_SIZE];  // The output may be the input.
  const uint head = GROUP(0), row = GROUP(1);
  for (uint column = ITEM; column < size; column += SMALL_GROUP) features[column] = AT(in, row, head, column);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint column = ITEM; column < size; column += SMALL_GROUP) {
    float x = features[column];
    if (column < 2 * pairs) {
      const uint pair = column % pairs;
      const float a = features[adjacent ? 2 * pair : pair], b = features[adjacent ? 2 * pair + 1 : pair + pairs];
      const float cosine = AT(angles, row, 0, pair), sine = AT(angles, row, 0, pairs + pair);
      x = column < pairs ? fma(a, cosine, -b * sine) : fma(b, cosine, a * sine);
    }
    AT(out, row, head, column) = x;
  }
}

KERNEL(LARGE_GROUP) dots(VIEW(out), VIEW(in), VIEW(weights), uint depth) {
  local float room[LARGE_GROUP + 16];
  const uint output = GROUP(0), row = GROUP(1);
  float sum = 0;
  for (uint column = ITEM; column < depth; column += LARGE_GROUP)
    sum = fma(AT(in, row, 0, column), AT(weights, output, 0, column), sum);
  sum = sum_of_group(sum, room);
  if (ITEM == 0) AT(out, row, 0, output) = sum;
}
)";

/// How much of a view a kernel works on.
struct Extent {
  size_t rows = 0;
  size_t columns = 0;  ///< Of each head.
  size_t heads = 1;
};

/// A function of each feature, and perhaps of its fellow in a second matrix.
struct Elementwise {
  enum class Function : std::uint8_t { copy, add, multiply, scale, clamp, soft_cap, activate };

  Function function = Function::copy;
  float constant = 0;  ///< For `add`, the factor on the second.
  DeviceView second{};
  Activation activation = Activation::identity;
};

struct DeviceNorm {
  cl_mem gain = nullptr;  ///< Either may be null.
  cl_mem bias = nullptr;
  float epsilon = 0;
  bool centred = false;
};

/// But for `dots`, an output may be the input.
class DeviceRows {
 public:
  [[gnu::cold]] explicit DeviceRows(Queue& queue) : queue_(queue) {
    using enum Elementwise::Function;
    const std::string source = program_source(rows_source, {{"MAX_HEAD_SIZE", max_head_size},
                                                            {"ADD", add},
                                                            {"MULTIPLY", multiply},
                                                            {"SCALE", scale},
                                                            {"CLAMP", clamp},
                                                            {"SOFT_CAP", soft_cap},
                                                            {"ACTIVATE", activate}});
    map_ = queue.kernel(source, "map");
    normalize_ = queue.kernel(source, "normalize_heads");
    rotate_ = queue.kernel(source, "rotate_heads");
    dots_ = queue.kernel(source, "dots");
  }

  void map(const DeviceView& out, const DeviceView& in, Extent extent, const Elementwise& each = {}) const {
    queue_.launch(map_, {divide_up(extent.columns, map_.items), extent.rows, extent.heads}, out, in, each.second,
                  extent.columns, each.function, each.constant, each.activation);
  }

  void normalize(const DeviceView& out, const DeviceView& in, Extent extent, const DeviceNorm& norm) const {
    queue_.launch(normalize_, {extent.heads, extent.rows, 1}, out, in, extent.columns, norm.gain, norm.bias,
                  norm.epsilon, norm.centred);
  }

  /// As `op::Rotate`. A row of `angles` has the cosines of `pairs`, and then their sines.
  void rotate(const DeviceView& out, const DeviceView& in, Extent extent, const DeviceView& angles, size_t pairs,
              bool adjacent) const {
    queue_.launch(rotate_, {extent.heads, extent.rows, 1}, out, in, extent.columns, angles, pairs, adjacent);
  }

  /// out[i][j] = dot(in[i], weights[j]), for the `extent` of `out`.
  void dots(const DeviceView& out, const DeviceView& in, Extent extent, const DeviceView& weights, size_t depth) const {
    queue_.launch(dots_, {extent.columns, extent.rows, 1}, out, in, weights, depth);
  }

 private:
  Queue& queue_;
  DeviceKernel map_, normalize_, rotate_, dots_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

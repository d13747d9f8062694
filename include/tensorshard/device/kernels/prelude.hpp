// The OpenCL C that every program starts with.
//
// A device gives the same bits for any ranks, batch and chunk because the order of every sum depends only on its
// length, and because the compiler may fuse nothing that is not written as `fma`.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "tensorshard/device/driver/queue.hpp"
#include "tensorshard/kernels/hadamard.hpp"
#include "tensorshard/kernels/kernels.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

/// The work-items of the kernels that take a group for each short run of features.
inline constexpr size_t small_work_group = 64;

inline constexpr std::string_view prelude_source = R"(
#pragma OPENCL FP_CONTRACT OFF

#define KERNEL(items) kernel __attribute__((reqd_work_group_size(items, 1, 1))) void
#define ITEM ((uint)get_local_id(0))
#define GROUP(axis) ((uint)get_group_id(axis))

// A DeviceView.
#define VIEW(name) global float* name, uint4 name##_strides
#define AT(name, row, head, column)                                                      \
  name[name##_strides.x + (size_t)(row) * name##_strides.y + (head) * name##_strides.z + \
       (column) * name##_strides.w]

uint divide_up(uint value, uint step) { return (value + step - 1) / step; }
uint2 intersect(uint2 a, uint2 b) { return (uint2)(max(a.x, b.x), max(max(a.x, b.x), min(a.y, b.y))); }
bool contains(uint2 range, uint index) { return range.x <= index && index < range.y; }

// These let a NaN through, unlike fmin and fmax, so that the check of the logits sees it.
float at_most(float x, float limit) { return x > limit ? limit : x; }
float at_least(float x, float limit) { return x < limit ? limit : x; }
float within(float x, float limit) { return at_least(at_most(x, limit), -limit); }

// Defines `rotated`: feature `to` of the host's GroupRotation, for a work-group of 64 in which an item brings its own
// feature. The transform of 64 is that of 8, along each digit of the index in turn. `room` is for 128.
#define DEFINE_ROTATION(Float)                                                                         \
  Float eight_point(local const Float* first, uint stride, uint digit) {                               \
    Float sum = 0;                                                                                     \
    for (uint other = 0; other < 8; ++other)                                                           \
      sum += popcount(digit & other) % 2 ? -first[other * stride] : first[other * stride];             \
    return sum;                                                                                        \
  }                                                                                                    \
  Float rotated(Float own, local Float* room, uint to) {                                               \
    room[ITEM] = own * ((ITEM < 32 ? NEGATED_LOW : NEGATED_HIGH) >> ITEM % 32 & 1 ? -0.125f : 0.125f); \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
    room[64 + ITEM] = eight_point(room + ITEM / 8 * 8, 1, ITEM % 8);                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
    return eight_point(room + 64 + to % 8, 8, to / 8);                                                 \
  }

float sigmoid(float x) { return 1 / (1 + exp(-x)); }
float soft_cap(float x, float cap) { return cap * tanh(x / cap); }

float activate(uint activation, float x) {
  switch (activation) {
    case RELU: return at_least(x, 0);
    case RELU_SQUARED: return at_least(x, 0) * x;
    case SILU: return x * sigmoid(x);
    case GELU_TANH: return x * sigmoid(M_SQRT2_F * M_2_SQRTPI_F * x * fma(0.044715f * x, x, 1));
    case GELU_ERF: return 0.5f * x * erfc(-M_SQRT1_2_F * x);
    case SIGMOID: return sigmoid(x);
    case TANH: return tanh(x);
    default: return x;
  }
}
)";

/// A constant of the host's, for the kernels.
struct Definition {
  template <class Number>
  Definition(std::string_view name, Number value)
      : line(concat("#define ", name, " ", static_cast<std::uint64_t>(value), "\n")) {}

  std::string line;
};

[[gnu::cold]] inline std::string program_source(std::string_view kernels, std::initializer_list<Definition> own) {
  std::string source;
  const std::initializer_list<Definition> common{{"SMALL_GROUP", small_work_group},
                                                 {"LARGE_GROUP", largest_work_group},
                                                 {"NEGATED_LOW", negated_columns & 0xFFFF'FFFFU},
                                                 {"NEGATED_HIGH", negated_columns >> 32U},
                                                 {"RELU", Activation::relu},
                                                 {"RELU_SQUARED", Activation::relu_squared},
                                                 {"SILU", Activation::silu},
                                                 {"GELU_TANH", Activation::gelu_tanh},
                                                 {"GELU_ERF", Activation::gelu_erf},
                                                 {"SIGMOID", Activation::sigmoid},
                                                 {"TANH", Activation::tanh}};
  for (const Definition& each : common) source += each.line;
  for (const Definition& each : own) source += each.line;
  return concat(source, prelude_source, kernels);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl

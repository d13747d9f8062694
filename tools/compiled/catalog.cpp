#include "compiled/catalog.hpp"

#include <array>

#include "tensorshard/core/error.hpp"

namespace compiled {

using tensorshard::detail::Kernels;

// Each is dtype.cpp, compiled for that name.
const Kernels& f32();
const Kernels& bf16();
const Kernels& f16();
const Kernels& int8();
const Kernels& int4();

std::span<const Kernels* const> all_kernels() {
  static const std::array all{&f32(), &bf16(), &f16(), &int8(), &int4()};
  return all;
}

const Kernels& kernels(std::string_view dtype) {
  for (const Kernels* candidate : all_kernels()) {
    if (candidate->dtype == dtype) return *candidate;
  }
  tensorshard::detail::fail<tensorshard::InvalidArgument>("there is no dtype \"", dtype,
                                                          "\": use f32, bf16, f16, int8 or int4");
}

}  // namespace compiled

#include "compiled/training.hpp"
#include "tensorshard/simd/highway.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace compiled {

const tensorshard::detail::training::Kernels& training_kernels() {
  return tensorshard::detail::training::kernels_of<tensorshard::simd::Highway>();
}

}  // namespace compiled

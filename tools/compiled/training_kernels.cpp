#include "compiled/training.hpp"
#include "tensorshard/simd/default.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace compiled {

const tensorshard::detail::training::Kernels& training_kernels() {
  return tensorshard::detail::training::kernels_of<tensorshard::simd::Default>();
}

}  // namespace compiled

// The kernels of the dtype that the build names in DTYPE, as the function `compiled::DTYPE()`.
#include "tensorshard/kernels/dtypes.hpp"
#include "tensorshard/simd/default.hpp"

namespace compiled {

const tensorshard::detail::Kernels& DTYPE() {
  return tensorshard::detail::kernels_of<tensorshard::DTYPE, tensorshard::simd::Default>();
}

}  // namespace compiled

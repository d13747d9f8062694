#include "tensorshard/core/eigen.hpp"

#include "helpers.hpp"

namespace release_0_1_0 {

TEST_CASE("as_eigen") {
  const Floats values{0, 1, 2, 3, 4, 5};
  const auto matrix = ts::as_eigen(ts::MatrixView<const float>{values.data(), 2, 2, 3});
  CHECK((matrix.data() == values.data() && matrix.rows() == 2 && matrix.cols() == 2));
  CHECK((matrix(0, 1) == 1 && matrix(1, 0) == 3));
}

}  // namespace release_0_1_0

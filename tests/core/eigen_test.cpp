#include "tensorshard/core/eigen.hpp"

#include <doctest/doctest.h>

#include <array>

TEST_CASE("an Eigen view shares the elements of a matrix, and skips its padding") {
  std::array<float, 7> values{-1, 1, 2, 100, 4, 3, 100};
  const tensorshard::MatrixView<float> matrix{&values[1], 2, 2, 3};
  const auto view = tensorshard::as_eigen(tensorshard::MatrixView<const float>(matrix));
  static_assert(std::is_same_v<decltype(view.data()), const float*>);
  CHECK(view.data() == matrix.data);
  CHECK(view.sum() == 10);
  CHECK(view(1, 0) == 4);

  tensorshard::as_eigen(matrix).row(1) *= 2;
  CHECK(values == std::array<float, 7>{-1, 1, 2, 100, 8, 6, 100});
  CHECK(tensorshard::as_eigen(tensorshard::MatrixView<const float>{}).size() == 0);
}

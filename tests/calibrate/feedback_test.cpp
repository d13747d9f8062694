// Error feedback, against the textbook's form of it in float64, and the choice of bits.
#include <doctest/doctest.h>

#include <bit>

#include "tensorshard/calibrate/calibrate.hpp"

namespace feedback_test {

namespace ts = tensorshard;
using namespace ts::detail::calibration;
using Eigen::Index;
using Eigen::MatrixXd;

constexpr Index depth = 150, width = 192, rows = 21;

MatrixXd noise(Index height, Index columns, std::uint64_t seed) {
  MatrixXd values(height, columns);
  for (Index index = 0; index < values.size(); ++index) values(index) = ts::detail::random_fraction(seed, index) - 0.5;
  return values;
}

/// [depth, width]: pads a row, and rotates it as docs/sharded-format.md says.
MatrixXd rotation() {
  MatrixXd matrix = MatrixXd::Zero(depth, width);
  for (unsigned in = 0; in < depth; ++in) {
    for (unsigned out = in / 64 * 64; out < in / 64 * 64 + 64; ++out) {
      const auto flips = std::popcount(in & out & 63U) + (0x9E37'79B9'7F4A'7C15U >> in % 64 & 1U);
      matrix(in, out) = flips % 2 == 0 ? 0.125 : -0.125;
    }
  }
  return matrix;
}

/// What a slab made of `weights`, for `inputs` that arrive in two batches.
struct Quantized {
  Quantized(const MatrixXd& weights, const MatrixXd& inputs, float even_share) {
    const RoundingKernel& kernel = dispatched_rounding();
    ThreadTeam team(ts::detail::training::dispatched_kernels(), {{}, {}});
    ts::detail::training::MatrixPool pool;
    InputMoments moments(depth);
    for (Index first = 0, half = inputs.rows() / 2; first < inputs.rows(); first += half) {
      const auto batch = pool.take(half, depth);
      ts::as_eigen<float>(batch) = inputs.middleRows(first, half).cast<float>();
      moments.add(counted_inputs(batch, {}, pool, team), kernel, pool, team);
    }
    FeedbackSlab slab(moments.factorize(even_share, team));
    ts::as_eigen(slab.weights(rows, depth)) = weights.cast<float>();
    slab.quantize(kernel, team, 0);
    for (size_t level = 0; level < code_widths.size(); ++level) {
      records[level].assign(slab.encoded(level).begin(), slab.encoded(level).end());
      losses[level].assign(slab.losses(level).begin(), slab.losses(level).end());
    }
  }

  /// The grid point that was chosen, and the grid's lowest point and step.
  [[nodiscard]] std::array<double, 3> at(size_t level, Index row, Index column) const {
    const ts::detail::Encoding encoding = encoding_at(level);
    const std::byte* record = &records[level][(row * width + column) / 64 * encoding.cell_bytes];
    std::array<float, 64> group{};
    encoding.decode(record, group);
    dispatched_rounding().rotate(group);
    std::array<ts::Float16, 2> grid;
    std::memcpy(grid.data(), record, sizeof grid);
    const double step = static_cast<float>(grid[0]);
    return {group[column % 64], code_widths[level] == 8 ? -128 * step : static_cast<float>(grid[1]), step};
  }

  ByLevel<std::vector<std::byte>> records;
  ByLevel<std::vector<float>> losses;
};

void check_against_textbook(const MatrixXd& inputs, float even_share) {
  const MatrixXd weights = noise(rows, depth, 3), rotated = weights.lazyProduct(rotation());
  const Quantized got(weights, inputs, even_share);

  const MatrixXd seen = inputs.lazyProduct(rotation());
  MatrixXd moments = seen.transpose().lazyProduct(seen);
  const double damping = 0.01 + 0.1 * width / static_cast<double>(inputs.rows());
  if (inputs.rows() > 0) moments *= (1 - even_share) / (1 + damping) / moments.trace();
  moments.diagonal().array() += (1 - moments.trace()) / width;

  // Optimal brain surgery: fix one column, move the others along its row of the inverse, and eliminate it from that.
  MatrixXd inverse = moments.llt().solve(MatrixXd::Identity(width, width));
  ByLevel<MatrixXd> targets{rotated, rotated, rotated};
  size_t astray = 0;
  for (Index column = width - 1; column >= 0; --column) {
    const MatrixXd shares = inverse.row(column) / inverse(column, column);
    for (size_t level = 0; level < code_widths.size(); ++level) {
      for (Index row = 0; row < rows; ++row) {
        const auto [chosen, lowest, step] = got.at(level, row, column);
        const double target = targets[level](row, column), top = lowest + step * ((1U << code_widths[level]) - 1);
        astray += std::abs(std::clamp(target, lowest, top) - chosen) <= 0.51 * step ? 0 : 1;
        targets[level].row(row) -= (target - chosen) * shares;
      }
    }
    inverse -= MatrixXd(inverse.col(column)).lazyProduct(shares);
  }
  CHECK(astray == 0);
  for (size_t level = 0; level < code_widths.size(); ++level) {
    const MatrixXd errors = rotated - targets[level];
    const MatrixXd losses = errors.lazyProduct(moments).cwiseProduct(errors).rowwise().sum();
    for (Index row = 0; row < rows; ++row)
      CHECK(got.losses[level][row] / losses(row) == doctest::Approx(1).epsilon(0.01));
    // With no help from the inputs, uniform weights that are rotated lose 0.7% of their square to four bits.
    CHECK(losses.sum() * width <
          0.009 * rotated.squaredNorm() / static_cast<double>(1U << (4 * level)) * (level == 2 ? 1.5 : 1));
  }
}

TEST_CASE("each code is the nearest to what optimal brain surgery leaves of its weight") {
  const MatrixXd correlated = noise(200, 20, 1).lazyProduct(noise(20, depth, 2)) + 0.1 * noise(200, depth, 4);
  SUBCASE("with more tokens than features") { check_against_textbook(correlated, 0); }
  SUBCASE("with an expert's few tokens, and look-ups") { check_against_textbook(correlated.topRows(6), 0.25F); }
  SUBCASE("with none") { check_against_textbook(MatrixXd(0, depth), 0); }
}

TEST_CASE("bypassed features do not count, nor more than four times the median length") {
  ThreadTeam team(ts::detail::training::dispatched_kernels(), {{}});
  ts::detail::training::MatrixPool pool;
  const std::array<float, 9> inputs{300, 7, 400, 1, 900, 0, 0, 7, 5};
  const auto counted = counted_inputs({inputs.data(), 3, 3, 3}, std::array{1U}, pool, team);
  CHECK(counted[0][0] == doctest::Approx(12));
  CHECK(counted[0][2] == doctest::Approx(16));
  CHECK(std::vector(counted[1].begin(), counted[1].begin() + 4) == std::vector<float>{1, 0, 0, 0});
}

TEST_CASE("spare bytes go where they gain most, and to smaller matrices once a larger does not fit") {
  const auto levels = [](std::uint64_t spare) {
    std::array choices{Choice{.bytes = {40, 60, 80}, .losses = {64, 4, 0}},
                       Choice{.bytes = {4, 6, 8}, .losses = {160, 10, 1}},
                       Choice{.bytes = {4, 6, 8}, .losses = {1, 0.1, 0}}};
    spend(spare, choices);
    return std::array{choices[0].level, choices[1].level, choices[2].level};
  };
  CHECK(levels(1) == std::array<size_t, 3>{0, 0, 0});
  CHECK(levels(7) == std::array<size_t, 3>{0, 2, 1});
  CHECK(levels(24) == std::array<size_t, 3>{1, 2, 0});
  CHECK(levels(1000) == std::array<size_t, 3>{2, 2, 2});
}

}  // namespace feedback_test

// Bfloat16 in 12 bits, against the plain format.
#include <numeric>
#include <random>

#include "kernels/helpers.hpp"

namespace kernels_test {
namespace {

void for_coded(td::FunctionRef<void(const td::MatmulKernel& plain, const td::MatmulKernel& coded)> test) {
  for_builds([&](const Build& build) {
    const td::MatmulKernel& plain = build.kernels.linear;
    if (&plain.coded() != &plain) test(plain, plain.coded());
  });
}

/// `weights` is [panel_rows, depth].
void check_kept(const td::MatmulKernel& coded, const std::vector<std::uint16_t>& weights) {
  const size_t depth = weights.size() / panel_rows;
  const Fenced panel(coded.panel_bytes(depth));
  td::Spill spill;
  coded.pack_encoded(reinterpret_cast<const std::byte*>(weights.data()), depth, {panel.bytes(), &spill});
  std::vector<std::uint16_t> unpacked(weights.size());
  coded.unpack_encoded(panel.bytes(), depth, reinterpret_cast<std::byte*>(unpacked.data()));
  CHECK(unpacked == weights);

  std::vector<float> row(depth);
  for (size_t index = 0; index < panel_rows; ++index) {
    coded.unpack_row(panel.bytes(), index, row);
    CHECK(std::ranges::equal(row, std::span(weights).subspan(index * depth, depth), [](float wide, std::uint16_t bits) {
      return std::bit_cast<std::uint32_t>(wide) == std::uint32_t{bits} << 16U;
    }));
  }
}

}  // namespace

TEST_CASE("12 bits keep all 65,536 values, whether their high bytes are listed or escape") {
  for_coded([](const td::MatmulKernel&, const td::MatmulKernel& coded) {
    std::mt19937 random(1);
    std::vector<std::uint16_t> all(size_t{1} << 16U);
    std::iota(all.begin(), all.end(), 0);
    for (const std::ptrdiff_t high_bytes : {1, 16, 256}) {
      CAPTURE(high_bytes);
      for (auto first = all.begin(); first != all.end(); first += 256 * high_bytes) {
        std::vector<std::uint16_t> weights(first, first + 256 * high_bytes);
        std::ranges::shuffle(weights, random);
        check_kept(coded, weights);
      }
    }
    for (std::ptrdiff_t depth = 1; depth < 150; depth += 7) {
      CAPTURE(depth);
      std::ranges::shuffle(all, random);
      check_kept(coded, {all.begin(), all.begin() + depth * at(panel_rows)});
    }
  });
}

TEST_CASE("12 bits multiply to the same bits as 16, however many weights escape") {
  for_coded([](const td::MatmulKernel& plain, const td::MatmulKernel& coded) {
    Draws draws(2);
    for (const double strays : {0.0, 0.01, 1.0}) {
      const size_t depth = draws.count(100, 140);
      const Matrix weights = mapped(random_matrix(draws, 5 * panel_rows, depth), [&](double weight) {
        return draws.uniform(0, 1) < strays ? std::ldexp(weight, 20 - static_cast<int>(draws.count(0, 160))) : weight;
      });
      const Packed wide(plain, weights), narrow(coded, weights);
      for (size_t tokens = 1; tokens <= 14; ++tokens) {
        INFO(tokens, " x ", depth, ", strays ", strays);
        const Matrix inputs = random_matrix(draws, tokens, depth);
        CHECK(same_bits(narrow.multiply(inputs), wide.multiply(inputs)));
      }
    }
  });
}

TEST_CASE("normally distributed weights of any scale take under 12.3 bits, with all that spills") {
  for_coded([](const td::MatmulKernel&, const td::MatmulKernel& coded) {
    std::mt19937 random(3);
    constexpr size_t depth = 2048;
    for (const float deviation : {1e-6F, 0.01F, 0.02F, 3.0F}) {
      CAPTURE(deviation);
      std::vector<float> weights(panel_rows * depth);
      std::normal_distribution normal(0.0F, deviation);
      std::ranges::generate(weights, [&] { return normal(random); });
      const Fenced panel(coded.panel_bytes(depth));
      td::Spill spill;
      coded.pack({weights.data(), panel_rows, depth, depth}, {panel.bytes(), &spill});
      CHECK(static_cast<double>(8 * (coded.panel_bytes(depth) + spill.size())) < 12.3 * panel_rows * depth);
    }
  });
}

}  // namespace kernels_test

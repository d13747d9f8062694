#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "support/errors.hpp"
#include "tensorshard/core/function_ref.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"
#include "tensorshard/core/progress.hpp"

using namespace tensorshard;
using namespace tensorshard::detail;

TEST_CASE("even parts cover everything in order, the longer ones first") {
  for (size_t count = 0; count < 40; ++count) {
    for (size_t parts = 1; parts < 12; ++parts) {
      size_t next = 0;
      for (size_t part = 0; part < parts; ++part) {
        const size_t length = divide_up(count - next, parts - part);
        CHECK(even_part(count, parts, part) == Range{next, next + length});
        next += length;
      }
      CHECK(next == count);
    }
  }
}

TEST_CASE("ranges that do not meet have an empty intersection") {
  CHECK(intersect({2, 7}, {5, 9}) == Range{5, 7});
  CHECK(intersect({2, 4}, {6, 9}).empty());
  CHECK(intersect({6, 9}, {2, 4}).empty());
}

TEST_CASE("a block of a matrix view keeps the stride") {
  std::array<int, 20> items{};
  std::iota(items.begin(), items.end(), 0);
  const MatrixView<const int> block = MatrixView<int>{items.data(), 4, 4, 5}.block({1, 3}, {2, 4});
  CHECK(block.rows == 2);
  CHECK(std::ranges::equal(block[1], std::array{12, 13}));
}

TEST_CASE("a buffer is zeroed and aligned, and a refusal is an error") {
  for (const size_t bytes : {size_t{1}, huge_page_bytes + 1}) {
    const Buffer buffer(bytes);
    CHECK(buffer.size() == bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.data()) % (bytes == 1 ? 4096 : huge_page_bytes) == 0);
    CHECK(std::count(buffer.data(), buffer.data() + bytes, std::byte{0}) == bytes);
  }
  CHECK(Buffer(0).data() == nullptr);
  support::check_fails<OutOfMemory>([] { return Buffer(size_t{1} << 60U); }, {"1152921504606846976 bytes"});
}

TEST_CASE("a spread pitch is an odd number of cache lines") {
  CHECK(spread_pitch(1) == 64);
  CHECK(spread_pitch(65) == 192);
  CHECK(spread_pitch(4096) == 4160);
}

TEST_CASE("messages join text, paths and numbers") {
  CHECK(concat("a", ' ', std::filesystem::path("b/c"), ' ', -3, ' ', 1.5, ' ', size_t{1234567}) ==
        "a b/c -3 1.5 1234567");
}

TEST_CASE("a function reference calls the original") {
  int total = 0;
  const auto add = [&](int amount) { return total += amount; };
  const FunctionRef<int(int)> reference = add;
  reference(2);
  CHECK(reference(3) == 5);
}

TEST_CASE("a progress callback can cancel") {
  report({}, {.task = "loading"});
  support::check_fails<Cancelled>([] { report([](const Progress&) { return false; }, {.task = "loading"}); },
                                  {"loading"});
}

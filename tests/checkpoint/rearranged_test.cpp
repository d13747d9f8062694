// Views that reorder, stack or transpose tensors, against the arithmetic of their indices.
#include <functional>
#include <numeric>
#include <random>

#include "checkpoint/helpers.hpp"
#include "tensorshard/checkpoint/rearranged.hpp"
#include "tensorshard/checkpoint/stacks.hpp"

namespace rearranged_test {

using namespace checkpoint_support;
namespace td = tensorshard::detail;

/// Element i of each tensor is i, in 16 bits.
struct Counting {
  ScratchFolder folder;
  std::shared_ptr<const td::File> file;
  std::mt19937 random{1};

  Counting() {
    std::vector<std::uint16_t> numbers(size_t{1} << 16U);
    std::iota(numbers.begin(), numbers.end(), std::uint16_t{});
    support::write_file(folder / "numbers",
                        std::string(reinterpret_cast<const char*>(numbers.data()), 2 * numbers.size()));
    file = std::make_shared<const td::File>(folder / "numbers");
  }

  size_t up_to(size_t most) { return 1 + random() % most; }

  [[nodiscard]] td::TensorPointer tensor(std::vector<size_t> shape) const {
    return td::stored_tensor(td::TensorLayout::dense(file, 0, td::ScalarType::u16, std::move(shape)));
  }

  /// A random slice as floats, and all of it as it is stored.
  void check(const td::TensorPointer& view, const std::vector<size_t>& shape,
             const std::function<size_t(size_t, size_t)>& element) {
    const td::TensorTable table({{"view", view}}, 1);
    const td::TensorInfo& info = view->info();
    REQUIRE(info.shape == shape);
    const auto part = [&](size_t extent) {
      const size_t last = up_to(extent);
      return ts::Range{up_to(last) - 1, last};
    };
    const auto expected = [&](Block block) {
      std::vector<float> values;
      for (const size_t row : td::indices(block.rows)) {
        for (const size_t column : td::indices(block.columns))
          values.push_back(static_cast<float>(element(row, column)));
      }
      return values;
    };
    const Block slice{part(info.rows()), part(info.columns())}, whole{{0, info.rows()}, {0, info.columns()}};
    CHECK(values_of(table, "view", slice, 3) == expected(slice));
    std::vector<std::uint16_t> stored(info.elements());
    table.read_encoded("view", whole, reinterpret_cast<std::byte*>(stored.data()));
    CHECK(std::vector<float>(stored.begin(), stored.end()) == expected(whole));
  }
};

TEST_CASE_FIXTURE(Counting, "any slice of selected rows, of reordered columns and of transposed blocks is right") {
  for (size_t trial = 0; trial < 60; ++trial) {
    CAPTURE(trial);
    const size_t groups = up_to(4), height = up_to(40), runs = up_to(7), run = up_to(9);
    const size_t rows = groups * height, width = runs * run;
    const td::TensorPointer matrix = tensor({rows, width});

    std::vector<size_t> places(up_to(2 * rows));
    for (size_t& place : places) place = up_to(rows) - 1;
    if (trial % 2 == 0) std::ranges::sort(places);
    check(td::select_rows(matrix, places.size(), [=](size_t row) { return places[row]; }), {places.size(), width},
          [&](size_t row, size_t column) { return places[row] * width + column; });

    const td::Places backwards = [=](size_t index) { return runs - 1 - index; };
    check(td::make_tensor<td::ReorderedColumns>(matrix, run, backwards), {rows, width},
          [&](size_t row, size_t column) { return row * width + backwards(column / run) * run + column % run; });

    check(td::make_tensor<td::TransposedBlocks>(matrix, groups), {groups * width, height},
          [&](size_t row, size_t column) { return (row / width * height + column) * width + row % width; });
  }
  // Larger than what is transposed at once.
  check(td::transposed(tensor({257, 255})), {255, 257}, [](size_t row, size_t column) { return column * 255 + row; });
}

TEST_CASE_FIXTURE(Counting, "a stack gives its members, whether or not it lies in one file, and they give the stack") {
  for (size_t trial = 0; trial < 40; ++trial) {
    CAPTURE(trial);
    const size_t count = up_to(5), rows = up_to(12), width = up_to(12);
    td::TensorPointer stack = tensor({count, rows, width});
    if (trial % 2 == 0) stack = td::join("stack", {stack}, 0);
    td::TensorList members;
    for (size_t index = 0; index < count; ++index) {
      check(members.emplace_back(td::member_of(stack, index)), {rows, width},
            [&](size_t row, size_t column) { return (index * rows + row) * width + column; });
    }
    check(td::make_tensor<td::Stack>("stack", members), {count, rows, width},
          [&](size_t row, size_t column) { return row * rows * width + column; });
  }
}

}  // namespace rearranged_test

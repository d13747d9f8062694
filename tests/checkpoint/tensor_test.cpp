#include <cmath>
#include <numeric>
#include <random>

#include "checkpoint/helpers.hpp"

using namespace checkpoint_support;

namespace {

/// Element i of the file is i, so a value tells where it was read from.
template <class Number>
std::shared_ptr<const ts::detail::File> counting_file(const fs::path& path, size_t elements) {
  std::vector<Number> numbers(elements);
  std::iota(numbers.begin(), numbers.end(), Number{});
  support::write_file(path,
                      "?" + std::string(reinterpret_cast<const char*>(numbers.data()), elements * sizeof(Number)));
  return std::make_shared<const ts::detail::File>(path);
}

std::vector<float> positions_in(const ts::detail::TensorLayout& layout, Block slice) {
  std::vector<float> positions;
  for (const size_t row : ts::detail::indices(slice.rows)) {
    for (size_t column : ts::detail::indices(slice.columns)) {
      size_t position = row * layout.strides[0];
      for (size_t axis = layout.shape.size() - 1; axis > 0; column /= layout.shape[axis--]) {
        position += column % layout.shape[axis] * layout.strides[axis];
      }
      positions.push_back(static_cast<float>(position));
    }
  }
  return positions;
}

}  // namespace

TEST_CASE("any slice of any strided view is read from the right places") {
  using ts::detail::ScalarType;
  constexpr size_t elements = 1'500'000;
  const ScratchFolder folder;
  const auto floats = counting_file<float>(folder / "floats", elements);
  const auto integers = counting_file<std::int32_t>(folder / "integers", elements);
  std::mt19937 random(1);
  const auto up_to = [&](size_t most) { return random() % (most + 1); };

  for (size_t trial = 0; trial < 400; ++trial) {
    CAPTURE(trial);
    ts::detail::TensorLayout layout{trial % 2 == 0 ? floats : integers, 1,
                                    trial % 2 == 0 ? ScalarType::f32 : ScalarType::i32};
    // Axes in any order in memory, with gaps and repeats, and at times longer than the reader's buffer.
    std::vector<size_t> order(1 + up_to(3));
    std::iota(order.rbegin(), order.rend(), size_t{0});
    if (up_to(1) == 0) std::shuffle(order.begin(), order.end(), random);
    layout.shape = layout.strides = order;
    size_t stride = 1;
    for (const size_t axis : order) {
      if (up_to(3) == 0 && stride * 3 < elements) stride *= 2 + up_to(1);
      layout.shape[axis] = 1 + up_to(std::min<size_t>(up_to(4) == 0 ? 40'000 : 9, elements / stride - 1));
      layout.strides[axis] = up_to(12) == 0 ? 0 : stride;
      stride *= layout.shape[axis];
    }
    const ts::detail::TensorTable table({{"t", ts::detail::stored_tensor(layout)}}, 1);
    const auto part = [&](size_t extent) {
      const size_t first = up_to(extent);
      return up_to(1) == 0 ? ts::Range{0, extent} : ts::Range{first, first + up_to(extent - first)};
    };
    const Block slice{part(table.info("t").rows()), part(table.info("t").columns())};
    CHECK(values_of(table, "t", slice, up_to(1) * 5) == positions_in(layout, slice));
  }
}

TEST_CASE("every binary16 widens exactly") {
  std::vector<std::uint16_t> codes(1U << 16U);
  std::iota(codes.begin(), codes.end(), std::uint16_t{0});
  std::vector<float> values(codes.size());
  traits_of(ts::detail::ScalarType::f16).widen(std::as_bytes(std::span(codes)).data(), codes.size(), values.data());
  size_t wrong = 0;
  for (const int code : codes) {
    const int exponent = (code >> 10) & 31;
    const auto fraction = static_cast<float>(code & 1023);
    float expected = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) expected = fraction == 0 ? HUGE_VALF : NAN;
    const float value = values[static_cast<size_t>(code)];
    const bool same = std::isnan(expected) ? std::isnan(value) : std::abs(value) == expected;
    if (!same || std::signbit(value) != (code >= 0x8000)) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a slice outside its tensor is refused") {
  const auto table = safetensors_at(support::data_folder() / "checkpoint/types.safetensors");
  check_fails<ts::InvalidArgument>([&] { values_of(table, "base", {{0, 7}, {0, 10}}); }, {"base", "[6, 10]"});
  check_fails<ts::InvalidArgument>([&] { table.read("base", {{0, 1}, {0, 1}}, {}); }, {"base", "another shape"});
  check_fails<ts::FileError>([&] { values_of(table, "absent"); }, {"absent"});
}

TEST_CASE("a checkpoint that reads only floats still gives its stored type") {
  struct Ones final : Checkpoint {
    Tensors all{{"w", {ts::detail::ScalarType::bf16, {1, 2}}}};
    [[nodiscard]] const Tensors& tensors() const override { return all; }
    [[nodiscard]] size_t file_count() const override { return 0; }
    void read(std::string_view, Block, ts::MatrixView<float> out) const override { std::ranges::fill(out[0], 1.0F); }
  };
  CHECK(bytes_of(Ones{}, "w") == std::vector{std::byte{0x80}, std::byte{0x3F}, std::byte{0x80}, std::byte{0x3F}});
}

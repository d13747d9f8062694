// The tensor types of GGUF files, and how their blocks become cells.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/mxfp4.hpp"
#include "tensorshard/checkpoint/packed/packed_tensor.hpp"
#include "tensorshard/checkpoint/stored_tensor.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Each of these reads one block into a cell. `index` is its place there, which for blocks of 256 is 0.
namespace ggml {

inline float half_at(const std::byte* place) {
  Float16 value;
  std::memcpy(&value, place, sizeof value);
  return static_cast<float>(value);
}

/// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: the scale, the offset, the top bits in the order of their columns, the nibbles.
template <unsigned Bits, bool Offset>
void small_block(const std::byte* in, size_t index, Cell& cell) {
  std::uint8_t* codes = &cell.codes[index * 32];
  cell.scales[index] = half_at(in);
  if (Offset) cell.offsets[index] = half_at(in + 2);
  in += Offset ? 4 : 2;
  read_plane<32, 4, 16>(in + (Bits == 5 ? 4 : 0), codes);
  for (size_t byte = 0; Bits == 5 && byte < 4; ++byte, codes += 8) {
    // Copy j of the byte keeps its bit j, which a carry takes to the top.
    const std::uint64_t own =
        std::to_integer<std::uint64_t>(in[byte]) * 0x0101'0101'0101'0101U & 0x8040'2010'0804'0201U;
    std::uint64_t eight = 0;
    std::memcpy(&eight, codes, sizeof eight);
    eight |= (own + 0x7F7F'7F7F'7F7F'7F7FU) >> 3U & 0x1010'1010'1010'1010U;
    std::memcpy(codes, &eight, sizeof eight);
  }
}

inline void q8_0(const std::byte* __restrict in, size_t index, Cell& cell) {
  cell.scales[index] = half_at(in);
  for (size_t j = 0; j < 32; ++j)
    cell.codes[index * 32 + j] = std::to_integer<std::uint8_t>(in[2 + j] ^ std::byte{0x80});
}

inline void mxfp4(const std::byte* in, size_t index, Cell& cell) {
  cell.scales[index] = mxfp4_scale(std::to_integer<std::uint32_t>(in[0]));
  read_plane<32, 4, 16>(in + 1, &cell.codes[index * 32]);
}

inline void q2_k(const std::byte* in, size_t /*index*/, Cell& cell) {
  for (size_t group = 0; group < 16; ++group) {
    cell.scale_steps[group] = std::to_integer<std::int8_t>(in[group] & std::byte{15});
    cell.shift_steps[group] = std::to_integer<std::int8_t>(in[group] >> 4);
  }
  read_plane<256, 2, 32>(in + 16, cell.codes.data());
  cell.scales[0] = half_at(in + 80);
  cell.offsets[0] = -half_at(in + 82);
}

inline void q3_k(const std::byte* in, size_t /*index*/, Cell& cell) {
  read_plane<256, 2, 32>(in + 32, cell.codes.data());
  read_plane<256, 1, 32, 2>(in, cell.codes.data());
  std::array<std::uint8_t, 16> steps{};
  read_plane<16, 4, 8>(in + 96, steps.data());
  read_plane<16, 2, 4, 4>(in + 104, steps.data());
  for (size_t group = 0; group < 16; ++group) cell.scale_steps[group] = static_cast<std::int8_t>(steps[group] - 32);
  cell.scales[0] = half_at(in + 108);
}

/// Q4_K and Q5_K. The first four groups have their steps in the low six bits of a byte each. The others' have a nibble,
/// and the two bits that those bytes leave.
template <unsigned Bits>
void k_with_offsets(const std::byte* in, size_t /*index*/, Cell& cell) {
  cell.scales[0] = half_at(in);
  cell.offsets[0] = -half_at(in + 2);
  for (size_t group = 0; group < 4; ++group) {
    const auto split = [&](Cell::ByGroup<std::int8_t>& steps, std::byte own, std::byte nibble) {
      steps[group] = std::to_integer<std::int8_t>(own & std::byte{63});
      steps[group + 4] = std::to_integer<std::int8_t>(nibble | own >> 6 << 4);
    };
    split(cell.scale_steps, in[4 + group], in[12 + group] & std::byte{15});
    split(cell.shift_steps, in[8 + group], in[12 + group] >> 4);
  }
  read_plane<256, 4, 32>(in + (Bits == 5 ? 48 : 16), cell.codes.data());
  if (Bits == 5) read_plane<256, 1, 32, 4>(in + 16, cell.codes.data());
}

inline void q6_k(const std::byte* in, size_t /*index*/, Cell& cell) {
  read_plane<256, 4, 64>(in, cell.codes.data());
  read_plane<256, 2, 32, 4>(in + 128, cell.codes.data());
  std::memcpy(cell.scale_steps.data(), in + 192, 16);
  cell.scales[0] = half_at(in + 208);
}

inline void iq4_xs(const std::byte* in, size_t /*index*/, Cell& cell) {
  cell.scales[0] = half_at(in);
  std::array<std::uint8_t, 8> steps{};
  read_plane<8, 4, 1>(in + 4, steps.data());
  read_plane<8, 2, 1, 4>(in + 2, steps.data());
  for (size_t group = 0; group < 8; ++group) cell.scale_steps[group] = static_cast<std::int8_t>(steps[group] - 32);
  read_plane<256, 4, 16>(in + 8, cell.codes.data());
}

}  // namespace ggml

struct GgmlType {
  std::uint32_t id = 0;
  std::string_view name;
  size_t block_columns = 1;
  size_t block_bytes = 0;
  void (*read_block)(const std::byte* in, size_t index, Cell& cell) = nullptr;  ///< Null for plain floats.
  PackedLayout layout{};
};

inline constexpr auto ggml_types = [] {
  using enum Codebook;
  using enum PackedLayout::Scales;
  using enum PackedLayout::Shift;
  return std::to_array<GgmlType>({
      {0, "F32", 1, 4},
      {1, "F16", 1, 2},
      {30, "BF16", 1, 2},
      {2, "Q4_0", 32, 18, ggml::small_block<4, false>, {4}},
      {3, "Q4_1", 32, 20, ggml::small_block<4, true>, {4, linear, 32, f16, offsets}},
      {6, "Q5_0", 32, 22, ggml::small_block<5, false>, {5}},
      {7, "Q5_1", 32, 24, ggml::small_block<5, true>, {5, linear, 32, f16, offsets}},
      {8, "Q8_0", 32, 34, ggml::q8_0, {8}},
      {10, "Q2_K", 256, 84, ggml::q2_k, {2, linear, 16, f16, offsets, true}},
      {11, "Q3_K", 256, 110, ggml::q3_k, {3, linear, 16, f16, none, true}},
      {12, "Q4_K", 256, 144, ggml::k_with_offsets<4>, {4, linear, 32, f16, offsets, true}},
      {13, "Q5_K", 256, 176, ggml::k_with_offsets<5>, {5, linear, 32, f16, offsets, true}},
      {14, "Q6_K", 256, 210, ggml::q6_k, {6, linear, 16, f16, none, true}},
      {20, "IQ4_NL", 32, 18, ggml::small_block<4, false>, {4, iq4}},
      {23, "IQ4_XS", 256, 136, ggml::iq4_xs, {4, iq4, 32, f16, none, true}},
      {39, "MXFP4", 32, 17, ggml::mxfp4, {4, e2m1, 32, bf16}},
  });
}();

/// Null unless it can be read.
inline const GgmlType* find_ggml_type(std::uint32_t id) {
  const auto* found = std::ranges::find(ggml_types, id, &GgmlType::id);
  return found == ggml_types.end() ? nullptr : found;
}

[[gnu::cold]] inline std::string ggml_type_name(std::uint32_t id) {
  constexpr auto others = std::to_array<std::pair<std::uint32_t, std::string_view>>({{9, "Q8_1"},
                                                                                     {15, "Q8_K"},
                                                                                     {16, "IQ2_XXS"},
                                                                                     {17, "IQ2_XS"},
                                                                                     {18, "IQ3_XXS"},
                                                                                     {19, "IQ1_S"},
                                                                                     {21, "IQ3_S"},
                                                                                     {22, "IQ2_S"},
                                                                                     {24, "I8"},
                                                                                     {25, "I16"},
                                                                                     {26, "I32"},
                                                                                     {27, "I64"},
                                                                                     {28, "F64"},
                                                                                     {29, "IQ1_M"},
                                                                                     {34, "TQ1_0"},
                                                                                     {35, "TQ2_0"},
                                                                                     {40, "NVFP4"},
                                                                                     {41, "Q1_0"}});
  for (const auto& [other, name] : others) {
    if (other == id) return std::string(name);
  }
  const GgmlType* known = find_ggml_type(id);
  return known != nullptr ? std::string(known->name) : concat("number ", id);
}

class GgmlTensor final : public PackedTensor {
 public:
  GgmlTensor(const TensorInfo& info, const GgmlType& type, std::shared_ptr<const File> file, std::uint64_t offset)
      : PackedTensor(info, type.layout),
        type_(type),
        bytes_(TensorLayout::dense(std::move(file), offset, ScalarType::u8, {info.rows(), bytes_of(info.columns())})) {}

  void read_encoded(Block block, std::byte* out) const override {
    const Range wanted{bytes_of(block.columns.first), bytes_of(block.columns.last)};
    std::vector<std::byte> stored(block.rows.size() * wanted.size());
    bytes_.read({block.rows, wanted}, {stored.data(), wanted.size(), true});
    for (const std::byte* in = stored.data(); in != stored.data() + stored.size();) {
      out = write_row(block.columns, out, [&](Range columns, Cell& cell) {
        for (size_t index = 0; index * type_.block_columns < columns.size(); ++index, in += type_.block_bytes) {
          type_.read_block(in, index, cell);
        }
      });
    }
  }

 private:
  [[nodiscard]] size_t bytes_of(size_t columns) const { return columns / type_.block_columns * type_.block_bytes; }

  const GgmlType& type_;
  StoredTensor bytes_;
};

/// `shape` is in the order of Hugging Face, and has been checked against the file and the type's blocks.
[[gnu::cold]] inline TensorPointer ggml_tensor(std::shared_ptr<const File> file, std::uint64_t offset,
                                               const GgmlType& type, std::vector<size_t> shape) {
  if (const ScalarTraits* plain = find_scalar_type(&ScalarTraits::safetensors_name, type.name))
    return stored_tensor(TensorLayout::dense(std::move(file), offset, plain->type, std::move(shape)));
  if (shape.size() < 2) fail<Unsupported>(file->path(), " has a vector of the type ", type.name, ", not of floats");
  const TensorInfo info{.shape = std::move(shape), .file = file->path()};
  return make_tensor<GgmlTensor>(info, type, std::move(file), offset);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

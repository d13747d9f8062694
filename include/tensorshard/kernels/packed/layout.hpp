// The one form in which weights that another program quantised are held, with their values unchanged.
//
//   weight = scale * value(code) + offset
//
// A row is a run of cells of 256 columns, of which the last may be short. A cell is a header with the scales and
// offsets of its groups, and then its codes in blocks of 32. A panel is 16 rows, interleaved field by field. The rows
// are part of the sharded format, so they never change. docs/sharded-format.md is the specification.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorshard/core/error.hpp"
#include "tensorshard/core/range.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

inline constexpr size_t cell_columns = 256;
inline constexpr size_t block_columns = 32;
inline constexpr size_t least_group = 16;
inline constexpr size_t most_cell_groups = cell_columns / least_group;

/// What a code stands for.
enum class Codebook : std::uint8_t {
  linear,
  iq4,   ///< llama.cpp's table of 16 bytes.
  e2m1,  ///< MXFP4's floats, doubled so that they are integers.
  nf4,   ///< bitsandbytes' quantiles of a normal distribution.
  e4m3,  ///< FP8.
};

inline constexpr std::array<std::int8_t, 16> iq4_values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                        1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr std::array<std::int8_t, 16> e2m1_values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
inline constexpr std::array<float, 16> nf4_values{
    -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F, 0.0F,
    0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,  0.440709829F,  0.562617004F, 0.722956836F,   1.0F};

struct PackedLayout {
  enum class Scales : std::uint8_t { f16, bf16, f32 };
  enum class Shift : std::uint8_t {
    none,
    offsets,      ///< Stored like the scales.
    zero_points,  ///< A signed byte for each group. The offset is that times minus the scale.
  };

  size_t bits = 0;
  Codebook codebook = Codebook::linear;
  size_t group = block_columns;  ///< The columns that share a scale.
  Scales scales = Scales::f16;
  Shift shift = Shift::none;
  bool nested = false;  ///< A cell has one scale, which a signed byte for each group multiplies. So with offsets.

  friend bool operator==(const PackedLayout&, const PackedLayout&) = default;

  [[nodiscard]] constexpr bool has_byte_table() const {
    return codebook == Codebook::iq4 || codebook == Codebook::e2m1;
  }
  [[nodiscard]] constexpr bool has_float_values() const { return codebook != Codebook::linear && !has_byte_table(); }
  [[nodiscard]] constexpr const auto& byte_table() const {
    return codebook == Codebook::iq4 ? iq4_values : e2m1_values;
  }

  /// The linear code whose value is 0.
  [[nodiscard]] constexpr int zero() const { return shift == Shift::offsets ? 0 : 1 << (bits - 1); }

  /// Whether there is a tile for it. Only the widths that GGUF has in groups of 16 are compiled for those.
  [[nodiscard]] constexpr bool is_valid() const {
    const bool known = codebook == Codebook::linear
                           ? bits >= 2 && bits <= 8 && bits != 7
                           : bits == (codebook == Codebook::e4m3 ? 8 : 4) && shift == Shift::none;
    const size_t least = has_float_values() || bits < 4 || bits == 6 ? least_group : block_columns;
    return known && std::has_single_bit(group) && group >= least && group <= cell_columns &&
           (!nested || shift != Shift::zero_points);
  }

  /// Where the fields of a cell start. In a panel, each is 16 times as far in.
  struct Fields {
    size_t groups;
    size_t scale_bytes;
    size_t offsets;      ///< The scales come first.
    size_t scale_steps;  ///< From here on, fields are bytes.
    size_t shift_steps;  ///< Those of nested offsets, or the zero points.
    size_t codes;        ///< From here on, they are 32-bit words.
    size_t end;
  };

  [[nodiscard]] constexpr Fields fields(size_t columns) const {
    const size_t blocks = divide_up(columns, block_columns);
    const size_t groups = (blocks * block_columns + group - 1) >> std::countr_zero(group);
    const size_t scale_bytes = scales == Scales::f32 ? 4 : 2, wide = (nested ? 1 : groups) * scale_bytes;
    const size_t scale_steps = shift == Shift::offsets ? 2 * wide : wide;
    const size_t shift_steps = scale_steps + (nested ? groups : 0);
    const size_t codes = round_up(shift_steps + (has_shift_steps() ? groups : 0), 4);
    return {groups, scale_bytes, wide, scale_steps, shift_steps, codes, codes + blocks * bits * 4};
  }

  [[nodiscard]] constexpr bool has_shift_steps() const {
    return shift == Shift::zero_points || (nested && shift == Shift::offsets);
  }

  [[nodiscard]] constexpr size_t row_bytes(size_t columns) const {
    const size_t rest = columns % cell_columns;
    return columns / cell_columns * fields(cell_columns).end + (rest > 0 ? fields(rest).end : 0);
  }

  /// Such as "P4 linear 32 F16 offsets nested".
  [[nodiscard]] std::string name() const {
    return concat("P", bits, " ", codebook_names[static_cast<size_t>(codebook)], " ", group, " ",
                  scale_names[static_cast<size_t>(scales)], " ", shift_names[static_cast<size_t>(shift)],
                  nested ? " nested" : "");
  }

  static std::optional<PackedLayout> named(std::string_view name) {
    std::string_view rest = name;
    const auto next = [&](const auto& choices) {
      const std::string_view word = rest.substr(0, rest.find(' '));
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
      return static_cast<size_t>(std::ranges::find(choices, word) - choices.begin()) % choices.size();
    };
    const PackedLayout layout{.bits = 2 + next(std::array{"P2", "P3", "P4", "P5", "P6", "P7", "P8"}),
                              .codebook = static_cast<Codebook>(next(codebook_names)),
                              .group = least_group << next(std::array{"16", "32", "64", "128", "256"}),
                              .scales = static_cast<Scales>(next(scale_names)),
                              .shift = static_cast<Shift>(next(shift_names)),
                              .nested = !rest.empty()};
    return layout.is_valid() && layout.name() == name ? std::optional(layout) : std::nullopt;
  }

 private:
  static constexpr std::array codebook_names{"linear", "iq4", "e2m1", "nf4", "e4m3"};
  static constexpr std::array scale_names{"F16", "BF16", "F32"};
  static constexpr std::array shift_names{"centred", "offsets", "zeros"};
};

/// A layout that holds the values of both, if there is one. Matrices that are multiplied together need it.
inline std::optional<PackedLayout> common_layout(const PackedLayout& a, const PackedLayout& b) {
  using Shift = PackedLayout::Shift;
  if (a == b) return a;
  const bool alike = a.codebook == b.codebook;
  if (!alike && (a.has_float_values() || b.has_float_values())) return std::nullopt;
  PackedLayout both{.bits = alike ? std::max(a.bits, b.bits) : 8,
                    .codebook = alike ? a.codebook : Codebook::linear,
                    .group = std::min(a.group, b.group),
                    .scales = PackedLayout::Scales::f32,
                    .shift = a.shift == Shift::none && b.shift == Shift::none ? Shift::none : Shift::offsets};
  if (!both.is_valid() && both.bits < 6) both.bits = 6;
  return both.is_valid() ? std::optional(both) : std::nullopt;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// The tiles of each kind of code, within the loops that all formats share.
#pragma once

#include <type_traits>

#include "tensorshard/kernels/blocking.hpp"
#include "tensorshard/kernels/packed/float_tile.hpp"
#include "tensorshard/kernels/packed/integer_tile.hpp"
#include "tensorshard/kernels/packed/kernel.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// `Codes` with a layout, as a format for `Blocking`, to which an expansion must be another type.
template <class Codes, bool IsExpansion = false>
struct LaidOut : Codes {
  PackedLayout layout;

  [[nodiscard]] size_t panel_bytes(size_t depth) const { return panel_rows * layout.row_bytes(depth); }
  void expand(const std::byte* panel, size_t depth, std::byte* out) const { Codes::expand(layout, panel, depth, out); }
};

template <class S, class Codes>
class TilesOf final : public PackedTiles {
 public:
  [[nodiscard]] size_t operand_bytes(size_t depth) const override { return Codes::operand_bytes(depth); }

  [[nodiscard]] size_t scratch_bytes([[maybe_unused]] const PackedLayout& layout,
                                     [[maybe_unused]] size_t depth) const override {
    if constexpr (expands) {
      return Blocking<S, Format, decltype(expansion(layout))>::largest_block_bytes(depth, expansion(layout));
    }
    return 0;
  }

  void prepare(const PackedLayout& layout, std::span<const float> row, Range valid, std::byte* operand) const override {
    Codes::prepare(layout, row, valid, operand);
  }

  void multiply(const PackedLayout& layout, const Product& product, Range panels) const override {
    const Format format{{}, layout};
    if constexpr (expands) {
      if (product.scratch != nullptr && product.inputs.count >= Codes::least_expanded_tokens) {
        return Blocking<S, Format, decltype(expansion(layout))>::multiply(product, panels, format, expansion(layout));
      }
    }
    Blocking<S, Format>::multiply(product, panels, format, format);
  }

 private:
  using Format = LaidOut<Codes>;
  static constexpr bool expands = !std::is_void_v<typename Codes::Expanded>;

  static auto expansion([[maybe_unused]] const PackedLayout& layout) {
    if constexpr (requires { Codes::expanded(layout); }) {
      return LaidOut<typename Codes::Expanded, /*IsExpansion=*/true>{{}, Codes::expanded(layout)};
    } else {
      return typename Codes::Expanded{};
    }
  }
};

/// The layout must be valid.
template <class S>
const PackedTiles& packed_tiles(const PackedLayout& layout) {
  if (layout.codebook == Codebook::nf4) return kernel_instance<TilesOf<S, PackedFloats<S, Codebook::nf4>>>;
  if (layout.codebook == Codebook::e4m3) return kernel_instance<TilesOf<S, PackedFloats<S, Codebook::e4m3>>>;
  if (layout.has_byte_table()) return kernel_instance<TilesOf<S, PackedIntegers<S, 4, /*Table=*/true>>>;
  if (layout.bits == 2) return kernel_instance<TilesOf<S, PackedIntegers<S, 2>>>;
  if (layout.bits == 3) return kernel_instance<TilesOf<S, PackedIntegers<S, 3>>>;
  if (layout.bits == 4) return kernel_instance<TilesOf<S, PackedIntegers<S, 4>>>;
  if (layout.bits == 5) return kernel_instance<TilesOf<S, PackedIntegers<S, 5>>>;
  if (layout.bits == 6) return kernel_instance<TilesOf<S, PackedIntegers<S, 6>>>;
  return kernel_instance<TilesOf<S, PackedIntegers<S, 8>>>;
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

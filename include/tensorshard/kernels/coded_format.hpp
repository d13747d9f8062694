// Bfloat16 panels in about 12 bits a weight, with no loss, and their register tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "tensorshard/kernels/float_format.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// The high byte of a weight, its sign and most of its exponent, takes few values. So a panel starts with a line that
/// lists the 16 commonest, and a weight keeps its low byte and a 4-bit code.
///
/// A step of the plain format is one vector. Four steps become a bundle of three: the codes, and twice the low bytes of
/// two steps. If a bundle has a high byte that is not listed, all its high bytes go to the spill, and an `Escape` takes
/// the place of its codes. Steps after the last whole bundle stay plain.
template <class S>
class CodedFormat : public FloatFormat<S, BFloat16> {
  using Ints = typename S::Ints;
  using Plain = FloatFormat<S, BFloat16>;

 public:
  using Expanded = Plain;
  static constexpr bool prefetches_streams = true;  ///< So no CPU needs `Tile::one_panel`.
  static constexpr size_t least_expanded_tokens = 13;

  static constexpr TileShapes tile_shapes = tile_sizes<S>.coded;
  static constexpr size_t tile_tokens = tile_shapes.most_tokens();
  static constexpr size_t tile_panels(size_t tokens) { return tile_shapes.panels(tokens); }

  static constexpr size_t panel_bytes(size_t depth) {
    const size_t coded = Plain::panel_bytes(depth) - depth / bundle_columns * vector_bytes;
    return depth == 0 ? 0 : cache_line_bytes + round_up(coded, cache_line_bytes);
  }

  static void pack(MatrixView<const float> rows, PanelPlace panel) {
    std::vector<std::byte> plain(Plain::panel_bytes(rows.columns));
    Plain::pack(rows, plain.data());
    encode(plain.data(), rows.columns, panel);
  }

  static void pack_encoded(const std::byte* rows, size_t depth, PanelPlace panel) {
    std::vector<std::byte> plain(Plain::panel_bytes(depth));
    Plain::pack_encoded(rows, depth, plain.data());
    encode(plain.data(), depth, panel);
  }

  static void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) {
    std::vector<std::byte> plain(Plain::panel_bytes(depth));
    expand(panel, depth, plain.data());
    Plain::unpack_encoded(plain.data(), depth, rows);
  }

  /// `out` has all the columns.
  static void unpack_row(const std::byte* panel, size_t row, std::span<float> out) {
    constexpr size_t width = 8 * bundle_columns;
    std::array<std::byte, Plain::panel_bytes(width)> plain;
    for (size_t first = 0; first < out.size(); first += width) {
      const Range columns{first, std::min(first + width, out.size())};
      expand_columns(panel, out.size(), columns, plain.data());
      Plain::unpack_row(plain.data(), row, out.subspan(first, columns.size()));
    }
  }

  static void expand(const std::byte* panel, size_t depth, std::byte* plain) {
    expand_columns(panel, depth, {0, depth}, plain);
  }

  template <size_t Tokens, size_t Panels>
  [[gnu::noinline]] static const std::byte* tile(const Tile& tile) {
    constexpr size_t vectors = Panels * panel_rows / S::lanes;
    auto sums = zero_sums<S, Tokens, vectors>();

    const std::byte* bundle = tile.weights + cache_line_bytes;
    const auto of_panel = [&](const std::byte* first, size_t panel) { return first + panel * tile.panel_bytes; };
    Prefetcher ahead(tile, Panels * bundle_bytes);
    size_t step = 0;
    for (; step < tile.depth / bundle_columns * bundle_steps; step += bundle_steps, bundle += bundle_bytes) {
      if constexpr (Tokens > 1) ahead.advance();
      unroll<2>([&](auto half) TENSORSHARD_INLINE {
        std::array<Ints, Panels> high;
        unroll<Panels>([&](auto panel) TENSORSHARD_INLINE {
          high[panel] = high_bytes<half>(of_panel(bundle, panel), load(of_panel(tile.weights, panel)));
          if constexpr (half == 0) prefetch_stream<bundle_bytes>(of_panel(bundle, panel));
        });
        unroll<2>([&](auto i) TENSORSHARD_INLINE {
          Plain::add_step(sums, tile, step + 2 * half + i, [&](size_t panel, size_t) TENSORSHARD_INLINE {
            return step_of<2 * half + i>(of_panel(bundle, panel), high[panel]);
          });
        });
      });
    }
    for (; step * Plain::step_columns < tile.depth; ++step, bundle += vector_bytes) {
      Plain::add_step(sums, tile, step,
                      [&](size_t panel, size_t) TENSORSHARD_INLINE { return load(of_panel(bundle, panel)); });
    }
    store_sums<S>(sums, tile);
    return ahead.position();
  }

 private:
  static constexpr size_t vector_bytes = S::lanes * sizeof(float);
  static_assert(Plain::panel_bytes(1) == vector_bytes);
  static constexpr size_t bundle_steps = 4;
  static constexpr size_t bundle_columns = bundle_steps * Plain::step_columns;
  static constexpr size_t bundle_bytes = 3 * vector_bytes;
  static constexpr size_t table_size = 16;

  /// Its marker is the two rarest codes. A bundle that really starts with those escapes as well.
  struct Escape {
    static constexpr std::uint8_t marked = 0xFF;
    std::uint8_t marker = marked;
    const std::byte* high_bytes = nullptr;
  };

  static Ints load(const std::byte* from) { return S::load(reinterpret_cast<const std::int32_t*>(from)); }

  /// Those of the first two steps of a bundle, or of the last two.
  template <size_t Half>
  [[gnu::always_inline]] static Ints high_bytes(const std::byte* bundle, Ints table) {
    if (std::to_integer<std::uint8_t>(*bundle) == Escape::marked) [[unlikely]] {
      const std::byte* spilled = nullptr;
      std::memcpy(static_cast<void*>(&spilled), bundle + offsetof(Escape, high_bytes), sizeof(spilled));
      __builtin_prefetch(spilled + (16 + Half) * vector_bytes);  // A later escape.
      return load(spilled + Half * vector_bytes);
    }
    return S::look_up_bytes(table, S::bit_and(S::template shift_right<4 * Half>(load(bundle)), S::set_int(0x0F0F0F0F)));
  }

  template <size_t Step>
  [[gnu::always_inline]] static Ints step_of(const std::byte* bundle, Ints high) {
    const Ints low = load(bundle + (1 + Step / 2) * vector_bytes);
    return Step % 2 == 0 ? S::zip_lower_bytes(low, high) : S::zip_upper_bytes(low, high);
  }

  /// `columns` start with a bundle, and end with one or at `depth`.
  static void expand_columns(const std::byte* panel, size_t depth, Range columns, std::byte* plain) {
    if (columns.empty()) return;
    const Ints table = load(panel);
    const std::byte* bundle = panel + cache_line_bytes + columns.first / bundle_columns * bundle_bytes;
    for (size_t count = columns.size() / bundle_columns; count > 0; --count, bundle += bundle_bytes) {
      const std::array high{high_bytes<0>(bundle, table), high_bytes<1>(bundle, table)};
      unroll<bundle_steps>([&](auto i) TENSORSHARD_INLINE {
        S::store(reinterpret_cast<std::int32_t*>(plain), step_of<i>(bundle, high[i / 2]));
        plain += vector_bytes;
      });
    }
    if (columns.last == depth) std::memcpy(plain, bundle, Plain::panel_bytes(depth % bundle_columns));
  }

  using Table = std::array<std::uint8_t, table_size>;

  /// Commonest first, by a sample. Near zero weights are spread evenly, so each high byte is also credited with a
  /// quarter of the next larger: that ranks those which the sample is too small to hold.
  static Table commonest_high_bytes(std::span<const std::byte> plain) {
    std::array<float, 256> shares{};
    std::array<std::uint32_t, 256> counts{};
    for (size_t at = 1; at < plain.size(); at += 3 * sizeof(BFloat16)) ++counts[std::to_integer<size_t>(plain[at])];
    float below = 0;
    for (size_t byte = counts.size(); byte-- > 0;) {
      shares[byte] = std::max(static_cast<float>(counts[byte]), byte == 0x7F ? 0 : below / 4);
      below = shares[byte];
    }
    Table table;
    for (std::uint8_t& entry : table) {
      const auto commonest = std::ranges::max_element(shares);
      entry = static_cast<std::uint8_t>(commonest - shares.begin());
      *commonest = -1;
    }
    return table;
  }

  static void encode(const std::byte* plain, size_t depth, PanelPlace panel) {
    if (depth == 0) return;
    if (panel.spill == nullptr) fail<InvalidArgument>("a panel in 12 bits needs a spill");
    const Table table = commonest_high_bytes({plain, Plain::panel_bytes(depth)});
    for (size_t at = 0; at < cache_line_bytes; at += table_size)
      std::memcpy(panel.bytes + at, table.data(), table_size);
    std::byte* bundle = panel.bytes + cache_line_bytes;
    for (size_t count = depth / bundle_columns; count > 0; --count) {
      encode_bundle(plain, table, bundle, *panel.spill);
      plain += bundle_steps * vector_bytes;
      bundle += bundle_bytes;
    }
    std::memcpy(bundle, plain, Plain::panel_bytes(depth % bundle_columns));
  }

  /// Its loops have fixed lengths, so that the compiler vectorises them.
  static void encode_bundle(const std::byte* plain, const Table& table, std::byte* bundle, Spill& spill) {
    // Bytes are zipped within 16: 8 weights of one step, and then the same 8 of the next.
    std::array<std::uint16_t, 2 * vector_bytes> weights;
    unroll<weights.size() / 8>([&](auto eight) TENSORSHARD_INLINE {
      constexpr size_t step = eight * 8 / vector_bytes * 2 + eight % 2, place = eight * 8 % vector_bytes / 16;
      std::memcpy(&weights[eight * 8], plain + step * vector_bytes + place * 16, 16);
    });
    std::array<std::uint8_t, weights.size()> low, high, codes;
    for (size_t i = 0; i < weights.size(); ++i) {
      low[i] = static_cast<std::uint8_t>(weights[i]);
      high[i] = static_cast<std::uint8_t>(weights[i] >> 8U);
      codes[i] = table_size;
    }
    for (std::uint8_t code = 0; code < table_size; ++code) {
      const std::uint8_t listed = table[code];
      for (size_t i = 0; i < codes.size(); ++i) codes[i] = high[i] == listed ? code : codes[i];
    }
    std::uint8_t seen = 0;
    for (size_t i = 0; i < vector_bytes; ++i) {
      seen |= codes[i] | codes[i + vector_bytes];
      codes[i] |= static_cast<std::uint8_t>(codes[i + vector_bytes] << 4U);
    }
    std::memcpy(bundle, codes.data(), vector_bytes);
    std::memcpy(bundle + vector_bytes, low.data(), low.size());
    if (seen < table_size && codes[0] != Escape::marked) return;
    const Escape escape{.high_bytes = spill.keep(std::as_bytes(std::span(high)))};
    std::memcpy(bundle, &escape, sizeof(escape));
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

// Products of many tokens and integer weights on the CPU's matrix unit, with the bits of the ordinary tile.
//
// A unit only sums the products of signed bytes over a group, which is exact in any order. The float arithmetic that
// follows is `add_group`, as in every integer tile. A unit, `S::MatrixUnit`, has:
//   name, tokens                    The tokens in its tile.
//   present(), permit()             Whether the CPU has it, and whether the process may use it.
//   InUse                           Lives while a thread multiplies.
//   arrange_inputs, arrange_codes   Reorder the words of `UnitInputs` and `UnitCodes` in place.
//   multiply<S>(inputs, codes, groups, take)
//                                   Calls `take(group, token, vector, sums)`, with each output's groups in order.
// A format takes part by offering `expand_group` and saying whether it is `symmetric`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>

#include "tensorshard/core/random.hpp"
#include "tensorshard/kernels/epilogue.hpp"
#include "tensorshard/kernels/quantize_activations.hpp"
#include "tensorshard/kernels/tile.hpp"
#include "tensorshard/simd/denormals.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// One group of a panel, as signed bytes.
struct alignas(cache_line_bytes) UnitCodes {
  std::array<std::int32_t, group_words * panel_rows> words;  ///< [group_words, panel_rows]
  std::array<float, panel_rows> scales;
  std::array<float, panel_rows> offsets;
};

/// The `ActivationGroup`s of some tokens, with their words side by side.
template <size_t Tokens>
struct alignas(cache_line_bytes) UnitInputs {
  struct Factors {
    float scale;
    std::int32_t correction;
  };
  std::array<std::int32_t, Tokens * group_words> words;  ///< [Tokens, group_words]
  std::array<Factors, Tokens> factors;
};

template <class S, class Format>
concept RunsOnUnit = !std::is_void_v<typename S::MatrixUnit> && requires { &Format::expand_group; };

template <class S, class Format>
class UnitTiles {
  using Unit = typename S::MatrixUnit;
  using Inputs = UnitInputs<Unit::tokens>;
  static_assert(Format::operand_bytes(quantized_group) == sizeof(ActivationGroup));

 public:
  static size_t scratch_bytes(size_t depth) {
    const size_t groups = divide_up(depth, quantized_group);
    return Unit::present() ? block_room(groups) + pass_room(groups) : 0;
  }

  /// Products may be under way meanwhile, since they get the same bits on either path.
  [[gnu::cold]] static UnitStatus start(bool wanted) {
    if (!Unit::present()) return {};
    const FlushDenormals mode;
    const UnitState state = !wanted           ? UnitState::off
                            : !Unit::permit() ? UnitState::refused
                            : agrees()        ? UnitState::on
                                              : UnitState::wrong;
    started_ = state == UnitState::on;
    return {Unit::name, state};
  }

  static bool takes(const Product& product) {
    return product.inputs.count >= least_tokens && product.depth > 0 && product.scratch != nullptr && started_;
  }

  /// A block of panels is expanded once, and stays in L2 while the tokens of a pass go over it. Meanwhile the next
  /// block is prefetched.
  static void multiply(const Product& product, Range panels) {
    const size_t groups = divide_up(product.depth, quantized_group), panel_bytes = Format::panel_bytes(product.depth);
    const size_t block_panels = round_down(block_room(groups) / (groups * sizeof(UnitCodes)), 2);
    const size_t tiles = divide_up(product.inputs.count, Unit::tokens);
    const size_t passes = divide_up(tiles, pass_room(groups) / (groups * sizeof(Inputs)));
    auto* codes = reinterpret_cast<UnitCodes*>(product.scratch);
    auto* inputs = reinterpret_cast<Inputs*>(product.scratch + block_room(groups));
    const auto weights_of = [&](size_t panel) { return product.weights + (panel - product.first_panel) * panel_bytes; };

    alignas(cache_line_bytes) std::array<float, Unit::tokens * most_block_panels * panel_rows> gated_sums;
    Tile tile{.panel_bytes = panel_bytes, .depth = product.depth};
    tile.out_stride = product.gated ? most_block_panels * panel_rows : product.out.stride;
    [[maybe_unused]] const typename Unit::InUse in_use;

    for (size_t pass = 0; pass < passes; ++pass) {
      const Range tokens = intersect(scaled(even_part(tiles, passes, pass), Unit::tokens), {0, product.inputs.count});
      const auto inputs_of = [&](Range part) { return inputs + (part.first - tokens.first) / Unit::tokens * groups; };
      for_steps(tokens, Unit::tokens, [&](Range part) { gather(product.inputs, part, groups, inputs_of(part)); });
      tile.ahead_step = divide_up(cache_line_bytes, divide_up(tokens.size(), Unit::tokens));

      for_steps(panels, block_panels, [&](Range block) {
        for (size_t i = 0; i < block.size(); ++i) expand(weights_of(block.first + i), groups, codes + i * groups);
        tile.ahead = weights_of(block.last);
        for_steps(tokens, Unit::tokens, [&](Range part) {
          float* sums = product.gated ? gated_sums.data() : product.out[part.first].data() + block.first * panel_rows;
          for (size_t i = 0; i < block.size(); ++i) {
            tile.out = sums + i * panel_rows;
            tile.ahead = run_tile(tile, part.size(), inputs_of(part), codes + i * groups);
          }
          finish_tile<S>(product, part, block, {sums, part.size(), block.size() * panel_rows, tile.out_stride});
        });
      });
    }
  }

 private:
  // These are estimates, not measurements. Fewer tokens would not repay the expansion of the codes.
  static constexpr size_t least_tokens = 16;
  static constexpr size_t block_bytes = size_t{256} << 10U, most_block_panels = 16;
  static constexpr size_t pass_bytes = size_t{2} << 20U, most_pass_tiles = 64;

  static inline std::atomic<bool> started_ = false;

  // The two parts of the scratch. Neither shrinks as the depth grows.
  static size_t block_room(size_t groups) {
    return std::clamp(block_bytes, 2 * groups * sizeof(UnitCodes), most_block_panels * groups * sizeof(UnitCodes));
  }
  static size_t pass_room(size_t groups) {
    return std::clamp(pass_bytes, groups * sizeof(Inputs), most_pass_tiles * groups * sizeof(Inputs));
  }

  /// The last token fills what is left of the tile.
  [[gnu::noinline]] static void gather(const Operands& operands, Range tokens, size_t groups, Inputs* out) {
    for (size_t group = 0; group < groups; ++group) {
      for (size_t row = 0; row < Unit::tokens; ++row) {
        const std::byte* operand = operands[std::min(tokens.first + row, tokens.last - 1)];
        const ActivationGroup& input = reinterpret_cast<const ActivationGroup*>(operand)[group];
        unroll<group_words / S::lanes>([&](auto i) TENSORSHARD_INLINE {
          S::store(&out[group].words[row * group_words + i * S::lanes], S::load(&input.words[i * S::lanes]));
        });
        out[group].factors[row] = {input.scale, input.correction};
      }
      Unit::arrange_inputs(out[group].words.data());
    }
  }

  [[gnu::noinline]] static void expand(const std::byte* panel, size_t groups, UnitCodes* out) {
    for (size_t group = 0; group < groups; ++group) {
      Format::expand_group(panel, group, out[group]);
      Unit::arrange_codes(out[group].words.data());
    }
  }

  /// `Unit::tokens` by one panel, of which the first `tokens` are stored. Returns where the prefetching got to.
  [[gnu::noinline]] static const std::byte* run_tile(const Tile& tile, size_t tokens, const Inputs* inputs,
                                                     const UnitCodes* codes) {
    constexpr size_t vectors = panel_rows / S::lanes;
    auto totals = zero_sums<S, Unit::tokens, vectors>();
    const size_t groups = divide_up(tile.depth, quantized_group);
    Prefetcher ahead(tile, divide_up(tile.panel_bytes, groups));
    Unit::template multiply<S>(
        inputs, codes, groups,
        [&](size_t group, size_t token, size_t vector, const typename S::Ints& sums) TENSORSHARD_INLINE {
          if (token == 0 && vector == 0) ahead.advance();
          add_group<S, Format::symmetric>(totals[token][vector], sums, S::load(&codes[group].scales[vector * S::lanes]),
                                          S::load(&codes[group].offsets[vector * S::lanes]),
                                          inputs[group].factors[token]);
        });
    const MatrixView<float> out{tile.out, tokens, panel_rows, tile.out_stride};
    unroll<Unit::tokens * vectors>([&](auto i) TENSORSHARD_INLINE {
      if (i / vectors < tokens)
        S::store(out[i / vectors].data() + i % vectors * S::lanes, totals[i / vectors][i % vectors]);
    });
    return ahead.position();
  }

  /// Whether one tile of random numbers gets the bits that the ordinary tile gives it.
  [[gnu::cold, gnu::noinline]] static bool agrees() {
    constexpr size_t groups = 3, depth = groups * quantized_group, pitch = Format::operand_bytes(depth);
    std::array<float, (panel_rows + Unit::tokens) * depth> values;
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_fraction(0, i) - 0.5);
    alignas(cache_line_bytes) std::array<std::byte, Format::panel_bytes(depth)> panel{};
    Format::pack({values.data(), panel_rows, depth, depth}, panel.data());

    alignas(cache_line_bytes) std::array<std::byte, Unit::tokens * pitch> operands;
    std::array<float, Unit::tokens * panel_rows> expected, actual;
    Tile tile{.weights = panel.data(), .panel_bytes = panel.size(), .depth = depth, .out_stride = panel_rows};
    for (size_t token = 0; token < Unit::tokens; ++token) {
      Format::prepare({&values[(panel_rows + token) * depth], depth}, {0, depth}, &operands[token * pitch]);
      tile.inputs[0] = &operands[token * pitch];
      tile.out = &expected[token * panel_rows];
      Format::template tile<1, 1>(tile);
    }

    std::array<Inputs, groups> inputs;
    std::array<UnitCodes, groups> codes;
    gather({operands.data(), pitch, Unit::tokens}, {0, Unit::tokens}, groups, inputs.data());
    expand(panel.data(), groups, codes.data());
    tile.out = actual.data();
    [[maybe_unused]] const typename Unit::InUse in_use;
    run_tile(tile, Unit::tokens, inputs.data(), codes.data());
    return actual == expected;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

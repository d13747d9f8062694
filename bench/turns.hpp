// Two engines that take turns step by step, so that the machine's drift cancels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "tensorshard/core/meter.hpp"
#include "tensorshard/runtime/engine.hpp"

namespace turns {

inline double seconds_for(tensorshard::Engine& engine, size_t tokens) {
  tensorshard::Sequence sequence = engine.new_sequence();
  const std::vector<tensorshard::TokenId> ids(tokens, 5);
  tensorshard::detail::Meter meter{.on = true};
  meter.run([&] { engine.forward(sequence, ids); });
  return meter.seconds;
}

/// Prints the speed of `first` over that of `second`, for single tokens and for a prefill.
inline void compare(const char* label, tensorshard::Engine& first, tensorshard::Engine& second) {
  for (const auto& [tokens, count] : {std::array<size_t, 2>{1, 101}, {128, 15}}) {
    std::vector<double> ratios(count);
    for (size_t turn = 0; turn < count; ++turn) {
      std::array<double, 2> seconds{};
      for (const size_t side : {turn % 2, 1 - turn % 2})
        seconds[side] = seconds_for(side == 0 ? first : second, tokens);
      ratios[turn] = seconds[1] / seconds[0];
    }
    std::ranges::sort(ratios);
    std::printf("%s, steps of %zu: %.3f (quartiles %.2f and %.2f)\n", label, tokens, ratios[count / 2],
                ratios[count / 4], ratios[count * 3 / 4]);
  }
}

}  // namespace turns

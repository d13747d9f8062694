// Three ways of using two cores. All are loaded at once and take turns, so that the machine's drift cancels.
// Usage: layouts MODEL DTYPE, where MODEL is a folder, or a config file for random weights.
#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "compiled/engine.hpp"
#include "tensorshard/core/meter.hpp"

namespace layouts {

namespace ts = tensorshard;

double seconds_for(ts::Engine& engine, size_t tokens) {
  ts::Sequence sequence = engine.new_sequence();
  const std::vector<ts::TokenId> ids(tokens, 5);
  ts::detail::Meter meter{.on = true};
  meter.run([&] { engine.forward(sequence, ids); });
  return meter.seconds;
}

void compare(const char* label, ts::Engine& usual, ts::Engine& rival, size_t tokens, size_t turns) {
  std::vector<double> ratios(turns);
  for (size_t turn = 0; turn < turns; ++turn) {
    std::array<double, 2> seconds{};
    for (const size_t side : {turn % 2, 1 - turn % 2}) seconds[side] = seconds_for(side == 0 ? usual : rival, tokens);
    ratios[turn] = seconds[1] / seconds[0];
  }
  std::ranges::sort(ratios);
  std::printf("steps of %zu: two exact ranks run at %.3f of %s (quartiles %.2f and %.2f)\n", tokens, ratios[turns / 2],
              label, ratios[turns / 4], ratios[turns * 3 / 4]);
}

}  // namespace layouts

int main(int argument_count, char** arguments) try {
  if (argument_count != 3) throw std::runtime_error("usage: layouts MODEL DTYPE");
  const auto open = [&](size_t ranks, tensorshard::Sharding sharding) {
    const bool made_up = !std::filesystem::is_directory(arguments[1]);
    return compiled::open_engine(
        arguments[1], arguments[2],
        {.ranks = ranks, .threads = 2 / ranks, .sharding = sharding, .random_weights = made_up});
  };
  using enum tensorshard::Sharding;
  auto usual = open(2, exact), threads = open(1, exact), by_column = open(2, megatron);
  for (const auto& [tokens, turns] : {std::array<size_t, 2>{1, 101}, {128, 15}}) {
    layouts::compare("one rank of two threads", usual, threads, tokens, turns);
    layouts::compare("two megatron ranks", usual, by_column, tokens, turns);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

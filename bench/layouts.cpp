// Three ways of using two cores.
// Usage: layouts MODEL DTYPE, where MODEL is a folder, or a config file for random weights.
#include "compiled/engine.hpp"
#include "turns.hpp"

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
  turns::compare("two exact ranks over one rank of two threads", usual, threads);
  turns::compare("two exact ranks over two megatron ranks", usual, by_column);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

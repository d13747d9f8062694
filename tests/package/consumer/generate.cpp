// Prints the SIMD library in use, and the twelve most likely tokens after a prompt, computed on two ranks.
// Usage: generate LLAMA_FOLDER ID...
#include <iostream>
#include <string>
#include <tensorshard/tensorshard.hpp>
#include <vector>

namespace ts = tensorshard;

int main(int count, char** arguments) {
  std::vector<std::vector<ts::TokenId>> prompts(1);
  for (int i = 2; i < count; ++i) prompts[0].push_back(std::stoi(arguments[i]));

  ts::Engine engine = ts::load<ts::f32, ts::models::Llama>(arguments[1], {.ranks = 2, .threads = 1});
  const auto completions = ts::generate(engine, prompts, {.max_new_tokens = 12, .temperature = 0});

#ifdef TENSORSHARD_COMPILED
  std::cout << "compiled";
#endif
#ifdef HWY_TARGET
  std::cout << "highway";
#endif
#ifdef XSIMD_VERSION_MAJOR
  std::cout << "xsimd";
#endif
  for (const ts::TokenId id : completions[0].ids) std::cout << ' ' << id;
  std::cout << '\n';
}

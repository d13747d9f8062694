// Token ids and steps: prefills a prompt once, forks it, and tries three next tokens in one ragged batch.
// Usage: fork_sequences LLAMA_FOLDER
#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

#include "tensorshard/models/llama.hpp"
#include "tensorshard/runtime/model.hpp"

namespace ts = tensorshard;

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("give the folder of a Llama model");
  ts::Model<ts::models::Llama, ts::bf16> model{arguments[1]};

  ts::Sequence prompt = model.new_sequence();
  model.forward(prompt, std::array{1, 20, 30, 40}, ts::Rows::none);

  const std::array<ts::TokenId, 3> candidates{50, 60, 70};
  std::array branches{prompt.fork(), prompt.fork(), prompt.fork()};
  std::vector<ts::Request> batch;
  batch.reserve(branches.size());
  for (std::size_t i = 0; i < branches.size(); ++i) batch.push_back({&branches[i], {&candidates[i], 1}});

  const std::span<const ts::Result> results = model.step(batch);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::span<const float> logits = results[i].logits[0];
    std::cout << "after " << candidates[i] << " comes " << std::ranges::max_element(logits) - logits.begin() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

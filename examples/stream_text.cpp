// Text in, text out: downloads GPT-2 and streams a continuation from two ranks.
#include <iostream>

#include "tensorshard/models/gpt2.hpp"
#include "tensorshard/text/hub.hpp"
#include "tensorshard/text/pipeline.hpp"

namespace ts = tensorshard;

int main() try {
  ts::Pipeline<ts::models::Gpt2, ts::int8> llm{ts::download("openai-community/gpt2"), {.ranks = 2}};
  llm.generate("A shard is", {.max_new_tokens = 40, .temperature = 0.8F, .seed = 1},
               [](const ts::Token& token) { std::cout << token.text << std::flush; });
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

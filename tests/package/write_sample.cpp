// Writes a tiny Llama to a folder. Prints a line with a prompt, and one with the ids that transformers continues it by.
// Usage: write_sample FOLDER
#include <iostream>

#include "support/samples.hpp"

int main(int /*count*/, char** arguments) {
  const support::Sample& llama = support::sample("llama");
  llama.write(arguments[1]);
  for (const auto& ids : {llama.prompt, llama.greedy}) {
    for (const auto id : ids) std::cout << id << ' ';
    std::cout << '\n';
  }
}

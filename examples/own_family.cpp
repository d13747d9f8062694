// A family that the library lacks, StableLM, declared in the program that uses it. See docs/adding-a-model.md.
// Usage: own_family FOLDER ID...     prints the ids of twelve greedy tokens
#include <iostream>
#include <string>
#include <vector>

#include "tensorshard/generate/generate.hpp"
#include "tensorshard/models/family.hpp"
#include "tensorshard/runtime/model.hpp"

namespace ts = tensorshard;

// Llama's topology and tensor names, but with LayerNorm, and with only a part of each head rotated.
struct StableLm : ts::DecoderDefaults {
  static constexpr std::string_view name = "StableLM";
  using Norm = ts::LayerNorm;

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"stablelm"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::require_switch(config, "qk_layernorm", false, "heads cannot have a norm each");
    ts::require_switch(config, "use_parallel_residual", false, "the branches must follow one another");
    ts::Dimensions model = ts::read_sizes(config, {.kv_heads = 32, .positions = 4096, .norm_epsilon = 1e-5F},
                                          {.head_size = "", .norm_epsilon = "layer_norm_eps"});
    model.biases.qkv = config.get("use_qkv_bias", false);
    model.rope = ts::read_rope(config, model, {.fraction = 0.25});
    return model;
  }
};

int main(int count, char** arguments) try {
  if (count < 3) throw std::invalid_argument("give the folder of a StableLM model, and some token ids");
  std::vector<ts::TokenId> prompt;
  for (int index = 2; index < count; ++index) prompt.push_back(std::stoi(arguments[index]));

  ts::Engine engine = ts::load<ts::f32, StableLm>(arguments[1], {.ranks = 2});
  ts::generate(engine, {&prompt, 1}, {.max_new_tokens = 12, .temperature = 0},
               [](const ts::Token& token) { std::cout << token.id << '\n'; });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

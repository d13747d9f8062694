// A sample with the names that its tensors have in a running PyTorch program.
#pragma once

#include <string>
#include <utility>

#include "support/samples.hpp"

namespace support {

inline Sample renamed(Sample model, const std::string& from, const std::string& to) {
  for (auto& [name, tensor] : std::exchange(model.tensors, {})) {
    const size_t at = name.find(from);
    model.tensors[at == std::string::npos ? name : std::string(name).replace(at, from.size(), to)] = std::move(tensor);
  }
  return model;
}

inline Sample wrapped(Sample model, const std::string& wrapper) { return renamed(std::move(model), "", wrapper); }

/// As transformers 5 converts a checkpoint when it loads it, by its conversion_mapping.py.
inline Sample as_state_dict(Sample model) {
  for (const auto& [from, to] : {std::pair{"embed_out.", "lm_head."},
                                 {".block_sparse_moe.", ".mlp."},
                                 {".w1.", ".gate_proj."},
                                 {".w3.", ".up_proj."},
                                 {".w2.", ".down_proj."}}) {
    if (model.config.at("model_type") == "mixtral" || model.config.at("model_type") == "gpt_neox")
      model = renamed(std::move(model), from, to);
  }
  for (size_t layer = 0; layer < 10; ++layer) {
    const std::string block = "model.layers." + std::to_string(layer) + ".mlp.experts.";
    for (size_t expert = 0; model.tensors.contains(block + std::to_string(expert) + ".up_proj.weight"); ++expert) {
      for (const std::string part : {"gate", "up", "down"}) {
        const SampleTensor matrix =
            model.tensors.extract(block + std::to_string(expert).append(".").append(part).append("_proj.weight"))
                .mapped();
        SampleTensor& stack = model.tensors[block + (part == "down" ? "down_proj" : "gate_up_proj")];
        stack.shape = {expert + 1, matrix.shape[0] * (part == "down" ? 1 : 2), matrix.shape[1]};
        stack.values.insert(stack.values.end(), matrix.values.begin(), matrix.values.end());
      }
    }
  }
  return model;
}

}  // namespace support

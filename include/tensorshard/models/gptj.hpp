// GPT-J, and CodeGen, which fuses its queries, keys and values.
#pragma once

#include "tensorshard/models/gpt2.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct GptJ : DecoderDefaults {
  static constexpr std::string_view name = "GPT-J";
  using Norm = LayerNorm;
  using Position = AdjacentRotary;
  using FeedForward = Mlp<GeluTanh>;
  using Block = ParallelOneNorm;
  static constexpr TensorNames names{.prefix = "transformer.",
                                     .embedding = "wte",
                                     .final_norm = "ln_f",
                                     .layer = "h.#.",
                                     .attention_norm = "ln_1",
                                     .qkv = "attn.qkv_proj",
                                     .query = "attn.q_proj",
                                     .key = "attn.k_proj",
                                     .value = "attn.v_proj",
                                     .output = "attn.out_proj",
                                     .up = "mlp.fc_in",
                                     .down = "mlp.fc_out"};

  static bool accepts(const Config& config) { return is_model_type(config, {"gptj"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = detail::read_gpt2_sizes(config, 2048);
    model.biases = {.mlp = true, .head = true};
    const size_t rotated = config.count("rotary_dim", 64);
    if (config.is_null("rotary_dim") || rotated % 2 != 0 || rotated > model.hidden / model.heads)
      config.refuse("rotary_dim", "it must be an even number of a head's features");
    model.rope.frequencies = detail::rope_frequencies(10000, rotated);
    return model;
  }
};

struct CodeGen : GptJ {
  static constexpr std::string_view name = "CodeGen";
  using Qkv = FusedQkv<QkvLayout::quarters>;

  static bool accepts(const Config& config) { return is_model_type(config, {"codegen"}); }

  static Dimensions read(const Config& config) {
    // Only this key marks CodeGen2, whose own code cuts the fused matrix differently in some sizes.
    if (config.has("head_dim")) config.refuse("head_dim", "CodeGen2 is not supported");
    return GptJ::read(config);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

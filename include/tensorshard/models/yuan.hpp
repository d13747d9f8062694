// Yuan 2.0, with its localised filter and its end-of-document mask.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Yuan : DecoderDefaults {
  static constexpr std::string_view name = "Yuan 2.0";
  using Qkv = FilteredQk;
  using Head = TiedHead;
  static constexpr TensorNames names{.filter_first = "self_attn.lf_gate.conv1",
                                     .filter_second = "self_attn.lf_gate.conv2",
                                     .filter_norm = "self_attn.lf_gate.output_layernorm",
                                     .gate = "mlp.up_proj",  // The activation is on the branch of this name.
                                     .up = "mlp.gate_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"yuan"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "use_shareqk", false, "queries and keys must come from the localised filter");
    if (config.has("moe_config")) config.refuse("moe_config", "Yuan2-M32 is not supported");
    Dimensions model =
        read_sizes(config, {.positions = 8192}, {.kv_heads = "", .head_size = "", .positions = "model_max_length"});
    model.rope = read_rope(config, model);
    // The authors' code builds the mask only if both are set, and leaves the positions as they are.
    if (config.get("reset_attention_mask", false) && config.get("reset_position_ids", false)) {
      const auto end = config.get<size_t>("eod_token");
      if (end >= model.vocabulary) config.refuse("eod_token", "it is outside the vocabulary");
      model.document_end = static_cast<TokenId>(end);
    }
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

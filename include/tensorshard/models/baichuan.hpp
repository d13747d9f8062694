// Baichuan 1 and 2. Their configs name neither the position scheme nor the version, so both are inferred, unless the
// keys "position_embedding" and "norm_head" are added.
#pragma once

#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Baichuan7B : DecoderDefaults {
  static constexpr std::string_view name = "Baichuan-7B";
  using Qkv = FusedQkv<QkvLayout::blocks>;
  static constexpr TensorNames names{.qkv = "self_attn.W_pack"};

  static bool accepts(const Config& config) { return is_model_type(config, {"baichuan"}) && rotates(config); }

  static Dimensions read(const Config& config) {
    Dimensions model =
        read_sizes(config, {.positions = 4096}, {.kv_heads = "", .head_size = "", .positions = "model_max_length"});
    constexpr size_t second_vocabulary = 125696;  // Fine-tunes may add to it. The first version has 64,000 tokens.
    model.normalize_head =
        config.get("norm_head", model.vocabulary >= second_vocabulary || config.has("z_loss_weight"));
    if (model.normalize_head) require_switch(config, "tie_word_embeddings", false, "a normalised head is not tied");
    if (rotates(config)) model.rope = read_rope(config, model);
    return model;
  }

 protected:
  static bool rotates(const Config& config) {
    if (const auto scheme = config.find<std::string>("position_embedding")) {
      if (scheme != "rotary" && scheme != "alibi") config.refuse("position_embedding", "it must be rotary or alibi");
      return scheme == "rotary";
    }
    const size_t hidden = config.count("hidden_size");
    if (hidden == 4096 || hidden == 5120) return hidden == 4096;  // The published sizes.
    return config.has("max_position_embeddings");
  }
};

struct Baichuan13B : Baichuan7B {
  static constexpr std::string_view name = "Baichuan-13B";
  using Position = Alibi;

  static bool accepts(const Config& config) { return is_model_type(config, {"baichuan"}) && !rotates(config); }
};

using Baichuan = AnyOf<Baichuan7B, Baichuan13B>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

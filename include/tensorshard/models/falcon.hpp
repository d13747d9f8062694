// Falcon, also under its first name, RefinedWeb. Its three kinds of block are three policies.
#pragma once

#include "tensorshard/models/bloom.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

/// Falcon-7B and -11B.
struct Falcon7B : DecoderDefaults {
  static constexpr std::string_view name = "Falcon-7B";
  using Norm = LayerNorm;
  using Qkv = FusedQkv<QkvLayout::per_head>;
  using FeedForward = Mlp<GeluErf>;
  using Block = ParallelOneNorm;
  using Head = TiedHead;
  static constexpr TensorNames names = [] {
    TensorNames own = Bloom::names;
    own.embedding_norm = "";
    return own;
  }();

  static bool accepts(const Config& config) { return parallel_norms(config) == 1; }
  static Dimensions read(const Config& config) { return read_variant(config, false); }

 protected:
  static bool grouped(const Config& config) { return config.get("new_decoder_architecture", config.has("n_head_kv")); }

  /// How many norms open a parallel block, or 0 for a sequential one. Nothing if this is no Falcon.
  static std::optional<size_t> parallel_norms(const Config& config) {
    if (!is_model_type(config, {"falcon", "RefinedWeb", "RefinedWebModel"})) return std::nullopt;
    if (grouped(config)) require_switch(config, "parallel_attn", true, "the new decoder architecture is parallel");
    if (!config.get("parallel_attn", true)) return 0;
    const size_t most = grouped(config) ? 2 : 1, norms = config.count("num_ln_in_parallel_attn", most);
    if (norms > most) config.refuse("num_ln_in_parallel_attn", "it must be 1, or 2 with new_decoder_architecture");
    return norms;
  }

  static Dimensions read_variant(const Config& config, bool alibi) {
    if (config.get("alibi", false) != alibi) config.refuse("alibi", "it must be the opposite of parallel_attn");
    Dimensions model = read_sizes(config, {.expansion = 4, .norm_epsilon = 1e-5F},
                                  {.hidden = config.first_of({"hidden_size", "n_embed"}),
                                   .intermediate = "ffn_hidden_size",
                                   .layers = config.first_of({"num_hidden_layers", "n_layer"}),
                                   .heads = config.first_of({"num_attention_heads", "n_head"}),
                                   .kv_heads = config.first_of({"num_kv_heads", "n_head_kv"}),
                                   .head_size = "",
                                   .norm_epsilon = "layer_norm_epsilon",
                                   .activation = "activation"});
    if (!grouped(config)) model.kv_heads = config.get("multi_query", true) ? 1 : model.heads;
    const bool bias = config.get("bias", false);
    model.biases = {.qkv = bias, .output = bias, .mlp = bias};
    if (!alibi) model.rope = read_rope(config, model);
    return model;
  }
};

/// Falcon-40B and -180B.
struct Falcon40B : Falcon7B {
  static constexpr std::string_view name = "Falcon-40B";
  using Block = Parallel;
  static constexpr TensorNames names = [] {
    TensorNames own = Falcon7B::names;
    own.attention_norm = "ln_attn";
    own.mlp_norm = "ln_mlp";
    return own;
  }();

  static bool accepts(const Config& config) { return parallel_norms(config) == 2; }
};

struct FalconRw : Falcon7B {
  static constexpr std::string_view name = "Falcon-RW";
  using Position = ScaledAlibi;
  using Block = PreNorm;

  static bool accepts(const Config& config) { return parallel_norms(config) == 0; }
  static Dimensions read(const Config& config) { return read_variant(config, true); }
};

using Falcon = AnyOf<Falcon7B, Falcon40B, FalconRw>;

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

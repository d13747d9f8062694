// BART, and the models for translation and summaries that share its layout.
#pragma once

#include <cmath>

#include "tensorshard/layers/sparse_attention.hpp"
#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Bart : DecoderDefaults {
  static constexpr std::string_view name = "BART";
  using Norm = LayerNorm;
  using Position = LearnedPositions<2>;
  using FeedForward = Mlp<GeluErf>;
  using Block = PostNorm;
  using Head = TiedHead;
  static constexpr TensorNames names{.embedding = "shared",
                                     .positions = "decoder.embed_positions",
                                     .embedding_norm = "decoder.layernorm_embedding",
                                     .final_norm = "decoder.layer_norm",
                                     .layer = "decoder.layers.#.",
                                     .attention_norm = "self_attn_layer_norm",
                                     .output = "self_attn.out_proj",
                                     .cross_norm = "encoder_attn_layer_norm",
                                     .cross_query = "encoder_attn.q_proj",
                                     .cross_key = "encoder_attn.k_proj",
                                     .cross_value = "encoder_attn.v_proj",
                                     .cross_output = "encoder_attn.out_proj",
                                     .mlp_norm = "final_layer_norm",
                                     .up = "fc1",
                                     .down = "fc2",
                                     .logit_offsets = "final_logits_bias"};
  static constexpr TensorNames encoder_names = [] {
    TensorNames own = names;
    own.positions = "encoder.embed_positions";
    own.embedding_norm = "encoder.layernorm_embedding";
    own.final_norm = "encoder.layer_norm";
    own.layer = "encoder.layers.#.";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"bart", "mvp", "plbart"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "use_prompt", false, "MVP's learned prompts are not supported");
    return read_common(config, /*final_norm=*/false, /*scales=*/is_model_type(config, {"plbart"}));
  }

  static void describe_encoder_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    layer.heads = layer.kv_heads = config.count("encoder_attention_heads");
    if (model.hidden % layer.heads != 0) config.refuse("encoder_attention_heads", "they must divide d_model");
    layer.head_size = model.hidden / layer.heads;
    layer.intermediate = config.count("encoder_ffn_dim");
  }

 protected:
  static constexpr auto without_embedding_norm = [](TensorNames own) {
    own.embedding_norm = {};
    return own;
  };

  /// `scales` says whether embeddings are multiplied by the root of their width, if the config does not.
  static Dimensions read_common(const Config& config, bool final_norm, bool scales, size_t positions = 1024) {
    // The common names are the encoder's here.
    const Config own = config.with("num_hidden_layers", "null").with("num_attention_heads", "null");
    Dimensions model = read_sizes(own, {.positions = positions, .norm_epsilon = 1e-5F},
                                  {.hidden = "d_model",
                                   .intermediate = "decoder_ffn_dim",
                                   .layers = "decoder_layers",
                                   .heads = "decoder_attention_heads",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .norm_epsilon = "",
                                   .activation = "activation_function"});
    model.encoder_layers = config.count("encoder_layers");
    model.encoder_parts.embeds_apart = true;
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.final_norm = final_norm;
    if (config.get("scale_embedding", scales)) model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
    model.default_padding = 1;
    return model;
  }
};

struct MBart : Bart {
  static constexpr std::string_view name = "mBART";
  using Block = PreNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"mbart"}); }
  static Dimensions read(const Config& config) { return read_common(config, /*final_norm=*/true, /*scales=*/false); }
};

struct Marian : Bart {
  static constexpr std::string_view name = "Marian";
  using Position = Sinusoidal;
  static constexpr TensorNames names = without_embedding_norm(Bart::names);
  static constexpr TensorNames encoder_names = without_embedding_norm(Bart::encoder_names);

  static bool accepts(const Config& config) { return is_model_type(config, {"marian"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "share_encoder_decoder_embeddings", true, "both languages must have one vocabulary");
    return read_common(config, /*final_norm=*/false, /*scales=*/false);
  }
};

struct Pegasus : Marian {
  static constexpr std::string_view name = "Pegasus";
  using Block = PreNorm;

  static bool accepts(const Config& config) { return is_model_type(config, {"pegasus"}); }
  static Dimensions read(const Config& config) { return read_common(config, /*final_norm=*/true, /*scales=*/false); }
};

struct M2M100 : Pegasus {
  static constexpr std::string_view name = "M2M-100";
  using Position = FairseqSinusoidal;
  using FeedForward = Mlp<Relu>;
  static constexpr TensorNames names = [] {
    TensorNames own = Pegasus::names;
    own.logit_offsets = {};
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"m2m_100"}); }

  static Dimensions read(const Config& config) {
    if (config.get<size_t>("pad_token_id", 1) != 1) config.refuse("pad_token_id", "positions start after id 1");
    return read_common(config, /*final_norm=*/true, /*scales=*/true);
  }
};

/// Its "layernorm_embedding" comes last.
struct BigBirdPegasus : Bart {
  static constexpr std::string_view name = "BigBird-Pegasus";
  using Position = LearnedPositions<>;
  using FeedForward = Mlp<GeluTanh>;
  using Block = PreNorm;
  static constexpr TensorNames names = [] {
    TensorNames own = without_embedding_norm(Bart::names);
    own.final_norm = Bart::names.embedding_norm;
    return own;
  }();
  static constexpr TensorNames encoder_names = [] {
    TensorNames own = without_embedding_norm(Bart::encoder_names);
    own.final_norm = Bart::encoder_names.embedding_norm;
    own.query = "self_attn.self.query";
    own.key = "self_attn.self.key";
    own.value = "self_attn.self.value";
    own.output = "self_attn.output";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"bigbird_pegasus"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_common(config, /*final_norm=*/true, /*scales=*/true, 4096);
    model.biases.qkv = model.biases.output = config.get("use_bias", false);
    return model;
  }

  static void describe_encoder_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    Bart::describe_encoder_layer(config, model, layer);
    const auto type = config.get<std::string>("attention_type", "block_sparse");
    if (type == "original_full") return;
    if (type != "block_sparse") config.refuse("attention_type", "the types are block_sparse and original_full");
    layer.mixer = detail::BlockSparseAttention{config.count("block_size", 64), config.count("num_random_blocks", 3)};
  }
};

/// M2M-100's decoder by itself.
struct Xglm : DecoderDefaults {
  static constexpr std::string_view name = "XGLM";
  using Norm = LayerNorm;
  using Position = FairseqSinusoidal;
  using FeedForward = Mlp<GeluErf>;
  using Head = TiedHead;
  static constexpr TensorNames names{.final_norm = "layer_norm",
                                     .attention_norm = "self_attn_layer_norm",
                                     .output = "self_attn.out_proj",
                                     .mlp_norm = "final_layer_norm",
                                     .up = "fc1",
                                     .down = "fc2"};

  static bool accepts(const Config& config) { return is_model_type(config, {"xglm"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "add_cross_attention", false, "there is no encoder");
    Dimensions model = read_sizes(config, {.norm_epsilon = 1e-5F},
                                  {.hidden = "d_model",
                                   .intermediate = "ffn_dim",
                                   .layers = "num_layers",
                                   .heads = "attention_heads",
                                   .kv_heads = "",
                                   .head_size = "",
                                   .norm_epsilon = "",
                                   .activation = "activation_function"});
    model.biases = {.qkv = true, .output = true, .mlp = true};
    if (config.get("scale_embedding", true)) model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
    model.default_padding = 1;
    return model;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

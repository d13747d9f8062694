// A user's own families. Together they use every tag, every tensor name and every field of Dimensions.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensorshard/models/family.hpp"

namespace release_0_1_0 {

namespace ts = tensorshard;
using std::size_t;

struct OwnLlama : ts::DecoderDefaults {
  static constexpr std::string_view name = "own Llama";

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"llama", "mistral"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config);
    model.biases.qkv = model.biases.output = config.get("attention_bias", false);
    model.biases.mlp = config.get("mlp_bias", false);
    model.rope = ts::read_rope(config, model);
    model.windows = ts::read_windows(config, model, ts::read_window(config));
    return model;
  }
};

/// Spells out every default, and fills Dimensions without read_sizes.
struct OwnMixtral : ts::DecoderDefaults {
  static constexpr std::string_view name = "own Mixtral";
  using Norm = ts::RmsNorm;
  using Position = ts::Rotary;
  using Qkv = ts::SeparateQkv;
  using FeedForward = ts::GatedMlp<ts::Silu>;
  using Block = ts::PreNorm;
  using Head = ts::UntiedHead;
  static constexpr bool transposed = false;
  static constexpr ts::TensorNames names{.router = "block_sparse_moe.gate",
                                         .expert = "block_sparse_moe.experts.#.",
                                         .expert_gate = "w1",
                                         .expert_up = "w3",
                                         .expert_down = "w2"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"mixtral"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model{.vocabulary = config.count("vocab_size"),
                         .hidden = config.count("hidden_size"),
                         .intermediate = config.count("intermediate_size"),
                         .layers = config.count("num_hidden_layers"),
                         .heads = config.count("num_attention_heads"),
                         .kv_heads = config.count("num_key_value_heads")};
    model.rope = ts::read_rope(config, model, {.theta = 1e6});
    model.mixture = {.experts = config.count("num_local_experts"), .chosen = 2, .width = model.intermediate};
    return model;
  }
};

struct OwnQwenMoe : ts::DecoderDefaults {
  static constexpr std::string_view name = "own Qwen-MoE";

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"qwen2_moe", "qwen3_moe"}); }

  static ts::Dimensions read(const ts::Config& config) {
    const bool third = ts::is_model_type(config, {"qwen3_moe"});
    ts::Dimensions model = ts::read_sizes(config);
    model.biases.qkv = !third;
    model.scores.normalize_heads = third;
    model.rope = ts::read_rope(config, model);
    model.mixture = {.experts = config.count(config.first_of({"num_local_experts", "num_experts"})),
                     .chosen = config.count("num_experts_per_tok"),
                     .width = config.count("moe_intermediate_size"),
                     .shared_width = config.count("shared_expert_intermediate_size", 0),
                     .renormalize = config.get("norm_topk_prob", false),
                     .dense_layers = config.get<std::vector<size_t>>("mlp_only_layers", {})};
    for (size_t layer = 0; layer < model.layers; ++layer) {
      if ((layer + 1) % config.count("decoder_sparse_step", 1) != 0) model.mixture.dense_layers.push_back(layer);
    }
    return model;
  }
};

struct OwnGpt2 : ts::DecoderDefaults {
  static constexpr std::string_view name = "own GPT-2";
  using Norm = ts::LayerNorm;
  using Position = ts::LearnedPositions<>;
  using Qkv = ts::FusedQkv<ts::QkvLayout::blocks>;
  using FeedForward = ts::Mlp<ts::GeluTanh>;
  using Head = ts::TiedHead;
  static constexpr bool transposed = true;
  static constexpr ts::TensorNames names{.prefix = "transformer.",
                                         .embedding = "wte",
                                         .positions = "wpe",
                                         .final_norm = "ln_f",
                                         .layer = "h.#.",
                                         .attention_norm = "ln_1",
                                         .qkv = "attn.c_attn",
                                         .output = "attn.c_proj",
                                         .mlp_norm = "ln_2",
                                         .up = "mlp.c_fc",
                                         .down = "mlp.c_proj"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"gpt2"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config, {.expansion = 4, .norm_epsilon = 1e-5F},
                                          {"vocab_size", "n_embd", "n_inner", "n_layer", "n_head", "", "",
                                           "n_positions", "layer_norm_epsilon", "activation_function"});
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.scores.divide_by_layer = config.get("scale_attn_by_inverse_layer_idx", false);
    return model;
  }
};

struct OwnCodeGen : OwnGpt2 {
  static constexpr std::string_view name = "own CodeGen";
  using Position = ts::AdjacentRotary;
  using Qkv = ts::FusedQkv<ts::QkvLayout::quarters>;
  using Block = ts::ParallelOneNorm;
  using Head = ts::UntiedHead;
  static constexpr bool transposed = false;
  static constexpr ts::TensorNames names = [] {
    ts::TensorNames own = OwnGpt2::names;
    own.qkv = "attn.qkv_proj";
    own.output = "attn.out_proj";
    own.up = "mlp.fc_in";
    own.down = "mlp.fc_out";
    return own;
  }();

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"codegen"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = OwnGpt2::read(config);
    model.biases = {.mlp = true, .head = true};
    const double fraction =
        static_cast<double>(config.count("rotary_dim") * model.heads) / config.get<double>("n_embd");
    model.rope = ts::read_rope(config, model, {.fraction = fraction});
    return model;
  }
};

struct OwnBloom : ts::DecoderDefaults {
  static constexpr std::string_view name = "own BLOOM";
  using Norm = ts::LayerNorm;
  using Position = ts::Alibi;
  using Qkv = ts::FusedQkv<ts::QkvLayout::per_head>;
  using FeedForward = ts::Mlp<ts::GeluTanh>;
  using Head = ts::TiedHead;
  static constexpr ts::TensorNames names{.prefix = "transformer.",
                                         .embedding = "word_embeddings",
                                         .embedding_norm = "word_embeddings_layernorm",
                                         .final_norm = "ln_f",
                                         .layer = "h.#.",
                                         .qkv = "self_attention.query_key_value",
                                         .output = "self_attention.dense",
                                         .up = "mlp.dense_h_to_4h",
                                         .down = "mlp.dense_4h_to_h"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"bloom"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model =
        ts::read_sizes(config, {.expansion = 4, .norm_epsilon = 1e-5F},
                       {.hidden = config.first_of({"hidden_size", "n_embed"}), .layers = "n_layer", .heads = "n_head"});
    model.biases = {true, true, true};
    model.normed_residual = config.get("apply_residual_connection_post_layernorm", false);
    return model;
  }
};

struct OwnFalconRw : OwnBloom {
  static constexpr std::string_view name = "own Falcon-RW";
  using Position = ts::ScaledAlibi;
  using FeedForward = ts::Mlp<ts::GeluErf>;
  static constexpr ts::TensorNames names = [] {
    ts::TensorNames own = OwnBloom::names;
    own.embedding_norm = "";
    return own;
  }();

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"falcon"}); }
};

struct OwnNeoX : ts::DecoderDefaults {
  static constexpr std::string_view name = "own GPT-NeoX";
  using Norm = ts::LayerNorm;
  using Qkv = ts::FusedQkv<ts::QkvLayout::per_head>;
  using FeedForward = ts::Mlp<ts::GeluErf>;
  using Block = ts::Parallel;
  static constexpr ts::TensorNames names{.prefix = "gpt_neox.",
                                         .embedding = "embed_in",
                                         .final_norm = "final_layer_norm",
                                         .head = "embed_out",
                                         .qkv = "attention.query_key_value",
                                         .output = "attention.dense",
                                         .up = "mlp.dense_h_to_4h",
                                         .down = "mlp.dense_4h_to_h"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"gpt_neox"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::require_switch(config, "use_parallel_residual", true, "the branches must be parallel");
    ts::Dimensions model = ts::read_sizes(config, {.norm_epsilon = 1e-5F}, {.norm_epsilon = "layer_norm_eps"});
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.rope =
        ts::read_rope(config, model, {.fraction = 0.25, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct"});
    return model;
  }
};

struct OwnPhi : ts::DecoderDefaults {
  static constexpr std::string_view name = "own Phi";
  using Norm = ts::LayerNorm;
  using FeedForward = ts::Mlp<ts::Relu>;  // Replaced by Dimensions::activation.
  using Block = ts::ParallelOneNorm;
  static constexpr ts::TensorNames names{.final_norm = "final_layernorm",
                                         .output = "self_attn.dense",
                                         .query_norm = "self_attn.q_layernorm",
                                         .key_norm = "self_attn.k_layernorm",
                                         .up = "mlp.fc1",
                                         .down = "mlp.fc2"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"phi"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config, {.norm_epsilon = 1e-5F});
    model.activation = ts::Activation::gelu_tanh;
    model.biases = {.qkv = true, .output = true, .mlp = true, .head = true};
    model.rope = ts::read_rope(config, model, {.fraction = 0.5});
    model.scores.normalize_heads = config.get("qk_layernorm", false);
    return model;
  }
};

struct OwnPhi3 : OwnLlama {
  static constexpr std::string_view name = "own Phi-3";
  using Qkv = ts::FusedQkv<ts::QkvLayout::blocks>;
  using FeedForward = ts::FusedGatedMlp<ts::Silu>;
  static constexpr ts::TensorNames names{.up = "mlp.gate_up_proj"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"phi3"}); }
  static ts::Dimensions read(const ts::Config& config) { return OwnLlama::read(config.with("rms_norm_eps", "1e-5")); }
};

struct OwnBaichuan2 : OwnLlama {
  static constexpr std::string_view name = "own Baichuan 2";
  using Qkv = ts::FusedQkv<ts::QkvLayout::blocks>;
  static constexpr ts::TensorNames names{.qkv = "self_attn.W_pack"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"baichuan"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = OwnLlama::read(config);
    model.normalize_head = true;
    return model;
  }
};

struct OwnYuan : OwnLlama {
  static constexpr std::string_view name = "own Yuan";
  using Qkv = ts::FilteredQk;
  static constexpr ts::TensorNames names{.filter_first = "self_attn.lf_gate.conv1",
                                         .filter_second = "self_attn.lf_gate.conv2",
                                         .filter_norm = "self_attn.lf_gate.output_layernorm",
                                         .gate = "mlp.up_proj",
                                         .up = "mlp.gate_proj"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"yuan"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = OwnLlama::read(config);
    model.document_end = static_cast<ts::TokenId>(config.get<size_t>("eod_token"));
    return model;
  }
};

struct OwnOptPreNorm : ts::DecoderDefaults {
  static constexpr std::string_view name = "own OPT";
  using Norm = ts::LayerNorm;
  using Position = ts::LearnedPositions<2>;
  using FeedForward = ts::Mlp<ts::Relu>;
  using Head = ts::TiedHead;
  static constexpr ts::TensorNames names{.embedding = "decoder.embed_tokens",
                                         .positions = "decoder.embed_positions",
                                         .project_in = "decoder.project_in",
                                         .project_out = "decoder.project_out",
                                         .final_norm = "decoder.final_layer_norm",
                                         .layer = "decoder.layers.#.",
                                         .attention_norm = "self_attn_layer_norm",
                                         .output = "self_attn.out_proj",
                                         .mlp_norm = "final_layer_norm",
                                         .up = "fc1",
                                         .down = "fc2"};

  static bool accepts(const ts::Config& config) {
    return ts::is_model_type(config, {"opt"}) && config.get("do_layer_norm_before", true);
  }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config, {.norm_epsilon = 1e-5F}, {.intermediate = "ffn_dim"});
    model.activation = ts::read_activation(config, "activation_function");
    model.biases.qkv = model.biases.output = model.biases.mlp = config.get("enable_bias", true);
    model.embedding_width = config.count("word_embed_proj_dim", model.hidden);
    model.norm_gain = config.get("layer_norm_elementwise_affine", true);
    model.final_norm = config.get("do_layer_norm_before", true);
    return model;
  }
};

struct OwnOptPostNorm : OwnOptPreNorm {
  static constexpr std::string_view name = "own OPT-350M";
  using Block = ts::PostNorm;

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"opt"}); }
};

struct OwnMpt : ts::DecoderDefaults {
  static constexpr std::string_view name = "own MPT";
  using Norm = ts::LayerNorm;
  using Position = ts::Alibi;
  using Qkv = ts::FusedQkv<ts::QkvLayout::blocks>;
  using FeedForward = ts::Mlp<ts::GeluErf>;
  using Head = ts::TiedHead;
  static constexpr ts::TensorNames names{.prefix = "transformer.",
                                         .embedding = "wte",
                                         .final_norm = "norm_f",
                                         .layer = "blocks.#.",
                                         .attention_norm = "norm_1",
                                         .qkv = "attn.Wqkv",
                                         .output = "attn.out_proj",
                                         .mlp_norm = "norm_2",
                                         .up = "ffn.up_proj",
                                         .down = "ffn.down_proj"};

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"mpt"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config, {.expansion = 4, .norm_epsilon = 1e-5F},
                                          {.hidden = "d_model", .layers = "n_layers", .heads = "n_heads"});
    const ts::Config attention = config.child("attn_config");
    model.biases.norm = false;
    model.scores = {.scale = attention.find<float>("softmax_scale"),
                    .clip = attention.get("clip_qkv", 0.0F),
                    .alibi_maximum = attention.get("alibi_bias_max", 8.0F)};
    if (config.is_text("logit_scale")) model.logit_scale = 1 / std::sqrt(static_cast<float>(model.hidden));
    return model;
  }
};

struct OwnT5 : ts::DecoderDefaults {
  static constexpr std::string_view name = "own T5";
  using Position = ts::BucketedBias;
  using FeedForward = ts::Mlp<ts::Relu>;
  using Head = ts::TiedHead;
  static constexpr ts::TensorNames names{.prefix = "",
                                         .embedding = "shared",
                                         .final_norm = "decoder.final_layer_norm",
                                         .layer = "decoder.block.#.layer.",
                                         .attention_norm = "0.layer_norm",
                                         .query = "0.SelfAttention.q",
                                         .key = "0.SelfAttention.k",
                                         .value = "0.SelfAttention.v",
                                         .output = "0.SelfAttention.o",
                                         .position_bias = "0.SelfAttention.relative_attention_bias",
                                         .cross_norm = "1.layer_norm",
                                         .cross_query = "1.EncDecAttention.q",
                                         .cross_key = "1.EncDecAttention.k",
                                         .cross_value = "1.EncDecAttention.v",
                                         .cross_output = "1.EncDecAttention.o",
                                         .mlp_norm = "2.layer_norm",
                                         .up = "2.DenseReluDense.wi",
                                         .down = "2.DenseReluDense.wo"};
  static constexpr ts::TensorNames encoder_names = [] {
    ts::TensorNames own = names;
    own.final_norm = "encoder.final_layer_norm";
    own.layer = "encoder.block.#.layer.";
    own.mlp_norm = "1.layer_norm";
    own.up = "1.DenseReluDense.wi";
    own.down = "1.DenseReluDense.wo";
    return own;
  }();

  static bool accepts(const ts::Config& config) { return ts::is_model_type(config, {"t5"}); }

  static ts::Dimensions read(const ts::Config& config) {
    ts::Dimensions model = ts::read_sizes(config, {.positions = 0},
                                          {.hidden = "d_model",
                                           .intermediate = "d_ff",
                                           .layers = "num_decoder_layers",
                                           .heads = "num_heads",
                                           .head_size = "d_kv"});
    model.encoder_layers = config.count("num_layers");
    model.scores = {.scale = 1,
                    .buckets = config.count("relative_attention_num_buckets"),
                    .bucket_distance = config.count("relative_attention_max_distance")};
    model.logit_scale = 1 / std::sqrt(static_cast<float>(model.hidden));
    return model;
  }
};

using OwnOpt = ts::AnyOf<OwnOptPreNorm, OwnOptPostNorm>;
using OwnFamilies = ts::AnyOf<OwnLlama, OwnMixtral, OwnQwenMoe, OwnGpt2, OwnCodeGen, OwnBloom, OwnFalconRw, OwnNeoX,
                              OwnPhi, OwnPhi3, OwnBaichuan2, OwnYuan, OwnOpt, OwnMpt, OwnT5>;

}  // namespace release_0_1_0

// ModernBERT.
#pragma once

#include "tensorshard/models/bert.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct ModernBert : Bert {
  static constexpr std::string_view name = "ModernBERT";
  using Position = Rotary;
  using Qkv = FusedQkv<QkvLayout::blocks>;
  using FeedForward = FusedGatedMlp<GeluErf>;
  using Block = PreNorm;
  static constexpr TensorNames names{.embedding = "embeddings.tok_embeddings",
                                     .embedding_norm = "embeddings.norm",
                                     .final_norm = "final_norm",
                                     .head = "decoder",
                                     .attention_norm = "attn_norm",
                                     .qkv = "attn.Wqkv",
                                     .output = "attn.Wo",
                                     .mlp_norm = "mlp_norm",
                                     .up = "mlp.Wi",
                                     .down = "mlp.Wo"};

  static bool accepts(const Config& config) { return is_model_type(config, {"modernbert"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_encoder(config, {.positions = 8192, .norm_epsilon = 1e-5F}, 0,
                                    {.norm_epsilon = "norm_eps", .activation = "hidden_activation"});
    const bool bias = config.get("attention_bias", false);
    model.biases = {
        .qkv = bias, .output = bias, .mlp = config.get("mlp_bias", false), .norm = config.get("norm_bias", false)};
    model.final_norm = true;
    const size_t period = config.count("global_attn_every_n_layers", 3);
    model.windows = read_windows(config, model, config.count("local_attention", 128) / 2 + 1,
                                 [&](size_t layer) { return layer % period != 0; });

    const auto pooling = config.get<std::string>("classifier_pooling", "cls");
    if (pooling != "cls" && pooling != "mean") config.refuse("classifier_pooling", "the kinds are cls and mean");
    const TaskHead head{.dense = "head.dense",
                        .activation = read_activation(config, "classifier_activation").value_or(Activation::gelu_erf),
                        .norm = "head.norm",
                        .pooling = pooling == "cls" ? Pooling::first : Pooling::mean,
                        .dense_bias = config.get("classifier_bias", false)};
    TaskHead of_words = head;
    of_words.output = "decoder.bias";
    of_words.output_bias = config.get("decoder_bias", true);
    return with_head(config, model, head, of_words, head, head.output);
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    if (layer.index == 0) layer.names.attention_norm = {};  // That of the embeddings serves.
    const double theta =
        layer.window > 0 ? config.get("local_rope_theta", 1e4) : config.get("global_rope_theta", 1.6e5);
    layer.rope = read_layer_rope(config, model, layer, theta);
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

// Perceiver IO on text, with its head for masked bytes or for texts.
#pragma once

#include "tensorshard/layers/heads.hpp"
#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Perceiver : DecoderDefaults {
  static constexpr std::string_view name = "Perceiver";
  using Norm = LayerNorm;
  using Position = LearnedPositions<>;
  using FeedForward = Mlp<GeluErf>;
  using Head = TiedHead;
  static constexpr TensorNames names{.prefix = "perceiver.",
                                     .embedding = "input_preprocessor.embeddings",
                                     .positions = "input_preprocessor.position_embeddings",
                                     .head = "embedding_decoder",
                                     .layer = "encoder.self_attends.#."};

  static bool accepts(const Config& config) { return is_model_type(config, {"perceiver"}); }

  static Dimensions read(const Config& config) {
    const HeadKind head = detail::head_kind_of(config);
    if (head != HeadKind::text && head != HeadKind::masked_word)
      config.refuse("architectures", "only PerceiverForMaskedLM and PerceiverForSequenceClassification take text");
    if (config.count("num_blocks", 1) != 1) config.refuse("num_blocks", "the layers run once");
    const bool words = head == HeadKind::masked_word;
    const size_t narrow = size(config, "d_model", 768), wide = size(config, "d_latents", 1280);
    Dimensions model{.vocabulary = config.count("vocab_size", 262),
                     .hidden = words ? narrow : wide,
                     .intermediate = wide,
                     .layers = config.count("num_self_attends_per_block", 26),
                     .heads = 1,
                     .head_size = 1,
                     .positions = config.count("max_position_embeddings", 2048),
                     .norm_epsilon = 1e-5F,  // transformers never applies this family's "layer_norm_eps".
                     .activation = read_activation(config, "hidden_act")};
    model.embedding_width = narrow;
    model.final_norm = false;
    model.encoder_parts.alone = true;
    model.encoder_parts.head = {.output = words ? "embedding_decoder.bias" : "decoder.decoder.final_layer",
                                .kind = head,
                                .labels = words ? model.vocabulary : detail::label_count(config)};

    const auto shape = config.get<std::string>("cross_attention_shape_for_attention", "kv");
    if (shape != "kv" && shape != "q") config.refuse("cross_attention_shape_for_attention", "it is q or kv");
    model.encoder_parts.latent_array = {
        .count = size(config, "num_latents", 256),
        .width = wide,
        .reading = layer(config, "cross", shape == "q" ? wide : narrow, config.get("use_query_residual", true)),
        .mixing = layer(config, "self", wide, true),
        .answering = words ? Layer{8, 256, narrow, 1, false} : Layer{1, wide, wide, 1, true},
        .one_query = !words};
    if (words && narrow % 8 != 0) config.refuse("d_model", "the decoder's 8 heads must divide it");
    return model;
  }

 private:
  using Layer = detail::LatentArray::Layer;

  static size_t size(const Config& config, std::string_view key, size_t fallback, size_t most = 16384) {
    if (config.count(key, fallback) > most) config.refuse(key, detail::concat("the most is ", most));
    return config.count(key, fallback);
  }

  /// `kind` is "cross" or "self", and `keys` holds where the config is silent.
  static Layer layer(const Config& config, std::string_view kind, size_t keys, bool residual) {
    const std::string heads = detail::concat("num_", kind, "_attention_heads");
    keys = size(config, "qk_channels", keys);
    const Layer own{size(config, heads, 8, 1024), keys, size(config, "v_channels", keys),
                    size(config, detail::concat(kind, "_attention_widening_factor"), 1, 64), residual};
    if (own.keys % own.heads != 0 || own.values % own.heads != 0)
      config.refuse(heads, "they must divide qk_channels and v_channels");
    return own;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

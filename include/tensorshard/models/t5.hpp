// T5, and its successors with a gated MLP: T5 1.1, Flan-T5, mT5 and LongT5.
#pragma once

#include <cmath>

#include "tensorshard/layers/sparse_attention.hpp"
#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct OriginalT5 : DecoderDefaults {
  static constexpr std::string_view name = "T5";
  using Position = BucketedBias;
  using FeedForward = Mlp<Relu>;
  using Head = TiedHead;
  static constexpr TensorNames names{.prefix = "",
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
  static constexpr TensorNames encoder_names = [] {
    TensorNames own = names;
    own.final_norm = "encoder.final_layer_norm";
    own.layer = "encoder.block.#.layer.";
    own.mlp_norm = "1.layer_norm";
    own.up = "1.DenseReluDense.wi";
    own.down = "1.DenseReluDense.wo";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"t5"}) && !gated(config); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_sizes(config, {.head_size = 64, .positions = 0},
                                  {.hidden = "d_model",
                                   .intermediate = "d_ff",
                                   .layers = "num_layers",
                                   .heads = "num_heads",
                                   .kv_heads = "",
                                   .head_size = "d_kv",
                                   .positions = "n_positions",
                                   .norm_epsilon = "layer_norm_epsilon",
                                   .activation = "dense_act_fn"});
    model.encoder_layers = model.layers;
    model.layers = config.count("num_decoder_layers", model.layers);
    if (!model.activation) {
      std::string function = projection(config) == "gated-gelu" ? "gelu_new" : projection(config);
      if (function.starts_with("gated-")) function.erase(0, function.find('-') + 1);
      model.activation = read_activation(config.with("feed_forward_proj", function), "feed_forward_proj");
    }
    model.scores = {.scale = 1,
                    .buckets = config.count("relative_attention_num_buckets", 32),
                    .bucket_distance = config.count("relative_attention_max_distance", 128)};
    if (config.get("scale_decoder_outputs", config.get("tie_word_embeddings", true)))
      model.logit_scale = 1 / std::sqrt(static_cast<float>(model.hidden));
    return model;
  }

 protected:
  static constexpr auto with_gate = [](TensorNames own, std::string_view gate, std::string_view up) {
    own.gate = gate;
    own.up = up;
    return own;
  };

  static std::string projection(const Config& config) { return config.get<std::string>("feed_forward_proj", "relu"); }
  static bool gated(const Config& config) {
    return config.get("is_gated_act", projection(config).starts_with("gated-"));
  }
};

struct FlanT5 : OriginalT5 {
  static constexpr std::string_view name = "Flan-T5";
  using FeedForward = GatedMlp<GeluTanh>;
  static constexpr TensorNames names = with_gate(OriginalT5::names, "2.DenseReluDense.wi_0", "2.DenseReluDense.wi_1");
  static constexpr TensorNames encoder_names =
      with_gate(OriginalT5::encoder_names, "1.DenseReluDense.wi_0", "1.DenseReluDense.wi_1");

  static bool accepts(const Config& config) { return is_model_type(config, {"t5"}) && gated(config); }
};

using T5 = AnyOf<OriginalT5, FlanT5>;

struct MT5 : FlanT5 {
  static constexpr std::string_view name = "mT5";

  static bool accepts(const Config& config) { return is_model_type(config, {"mt5"}); }

  static Dimensions read(const Config& stated) {
    const Config config = stated.has("feed_forward_proj") ? stated : stated.with("feed_forward_proj", "gated-gelu");
    if (!gated(config)) config.refuse("feed_forward_proj", "the MLP of this family is gated");
    return FlanT5::read(config.with("scale_decoder_outputs", "false"));
  }
};

struct LongT5 : FlanT5 {
  static constexpr std::string_view name = "LongT5";

  static bool accepts(const Config& config) { return is_model_type(config, {"longt5"}); }

  static Dimensions read(const Config& config) {
    if (!gated(config)) config.refuse("feed_forward_proj", "the MLP of this family is gated");
    return FlanT5::read(config);
  }

  static void describe_encoder_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    layer.window = config.count("local_radius", 127) + 1;
    TensorNames& own = layer.names;
    const auto type = config.get<std::string>("encoder_attention_type", "local");
    if (type == "local") {
      own.query = "0.LocalSelfAttention.q";
      own.key = "0.LocalSelfAttention.k";
      own.value = "0.LocalSelfAttention.v";
      own.output = "0.LocalSelfAttention.o";
      own.position_bias = "0.LocalSelfAttention.relative_attention_bias";
      return;
    }
    if (type != "transient-global") config.refuse("encoder_attention_type", "the types are local and transient-global");
    own.query = "0.TransientGlobalSelfAttention.q";
    own.key = "0.TransientGlobalSelfAttention.k";
    own.value = "0.TransientGlobalSelfAttention.v";
    own.output = "0.TransientGlobalSelfAttention.o";
    layer.mixer = detail::TransientGlobalAttention{config.count("global_block_size", 16)};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

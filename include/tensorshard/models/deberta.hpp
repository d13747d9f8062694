// DeBERTa v2 and v3.
#pragma once

#include "tensorshard/layers/disentangled_attention.hpp"
#include "tensorshard/models/bert.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Deberta : Bert {
  static constexpr std::string_view name = "DeBERTa v2";
  using Position = NoPositions;
  static constexpr TensorNames names = [] {
    TensorNames own = renamed("deberta.");
    own.query = "attention.self.query_proj";
    own.key = "attention.self.key_proj";
    own.value = "attention.self.value_proj";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"deberta-v2"}); }

  static Dimensions read(const Config& config) {
    constexpr std::string_view why = "this family knows positions only by their distance, in both directions";
    if (!config.get("relative_attention", false)) config.refuse("relative_attention", why);
    if (config.get("position_biased_input", true)) config.refuse("position_biased_input", why);
    if (!mentions(config, "pos_att_type", "c2p") || !mentions(config, "pos_att_type", "p2c"))
      config.refuse("pos_att_type", why);
    Dimensions model = read_encoder(config, {.positions = 512, .norm_epsilon = 1e-7F});
    model.encoder_parts.types = config.get<size_t>("type_vocab_size", 0);
    if (config.count("embedding_size", model.hidden) != model.hidden)
      config.refuse("embedding_size", "it must be hidden_size");
    const TaskHead of_texts{pooler.dense, read_activation(config, "pooler_hidden_act").value_or(Activation::gelu_erf)};
    constexpr TaskHead newer{"lm_predictions.lm_head.dense", Activation::identity, "lm_predictions.lm_head.LayerNorm",
                             "lm_predictions.lm_head.bias"};
    return with_head(config, model, of_texts, config.get("legacy", true) ? predictions : newer);
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    const auto positive = [&](std::string_view key, size_t fallback) {
      const size_t value = config.get<std::int64_t>(key, 0) > 0 ? config.count(key) : fallback;
      if (value > size_t{1} << 16U) config.refuse(key, "the most is 65536");
      return value;
    };
    const size_t farthest = positive("max_relative_positions", model.positions),
                 buckets = positive("position_buckets", 0);
    if (buckets > 0 && (buckets < 2 || farthest <= buckets / 2 + 1))
      config.refuse("position_buckets", "they do not fit the distances");
    layer.mixer = detail::DisentangledAttention{buckets > 0 ? buckets : farthest, buckets > 0 ? farthest : 0,
                                                mentions(config, "norm_rel_ebd", "layer_norm"),
                                                config.get("share_att_key", false)};
    const size_t taps = positive("conv_kernel_size", 0);
    if (layer.index > 0 || taps == 0) return;
    if (taps % 2 == 0) config.refuse("conv_kernel_size", "it must be odd");
    if (config.count("conv_groups", 1) != 1) config.refuse("conv_groups", "there must be one");
    layer.closing = detail::EmbeddingConvolution{taps, read_activation(config, "conv_act").value_or(Activation::tanh)};
  }

 private:
  /// The key is a list of words, or one string of them with bars between.
  static bool mentions(const Config& config, std::string_view key, std::string_view word) {
    return std::ranges::any_of(config.get<std::vector<std::string>>(key, {}),
                               [&](const std::string& words) { return words.find(word) != std::string::npos; });
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

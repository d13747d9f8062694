// A family and a config together, as plain data: the sizes of the whole model, and a spec for each layer.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorshard/checkpoint/packed/quantization.hpp"
#include "tensorshard/layers/family.hpp"
#include "tensorshard/layers/heads.hpp"
#include "tensorshard/layers/limits.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

/// Dimensions with every default filled in, and checked against each other.
struct Architecture : Dimensions, Topology {
  [[gnu::cold]] Architecture(const Family& family, Config text_config)
      : Dimensions(family.read(text_config)),
        Topology(family.topology),
        name(family.name),
        names(*family.names),
        encoder_names(*family.encoder_names),
        config(std::move(text_config)) {
    require(vocabulary > 0 && hidden > 0 && layers > 0 && heads > 0, "a size is zero");
    check_limits(config, *this);
    if (!family.reads_layer_configs && !config.child("per_layer_config").keys().empty())
      config.refuse("per_layer_config", "this family does not take its layers' settings from there");
    require(head_size > 0 || hidden % heads == 0, heads, " attention heads do not divide the hidden size ", hidden);
    if (kv_heads == 0) kv_heads = heads;
    if (head_size == 0) head_size = hidden / heads;
    if (embedding_width == 0) embedding_width = hidden;
    if (windows.empty()) windows.resize(layers);
    tied = config.get("tie_word_embeddings", tied);

    require(windows.size() == layers, "it has ", windows.size(), " layer types for ", layers, " layers");
    require(position != PositionKind::learned || positions > 0, "it does not say how many positions were learned");
    require(!parallel() || encoder_layers == 0, "parallel blocks can have neither experts nor an encoder");
    require(norm_epsilon >= 0, "the norms' epsilon is negative");
    require(logit_cap >= 0, "the logits' soft cap is negative");

    require((position != PositionKind::sinusoids && position != PositionKind::fairseq_sinusoids) ||
                (hidden % 2 == 0 && hidden > 2),
            "its sines and cosines cannot share ", hidden, " features");

    for (size_t index = 0; index < encoder_layers; ++index) {
      LayerSpec& spec = encoder.emplace_back(layer(index, encoder_names));
      spec.causal = false;
      family.describe_encoder_layer(config, *this, spec);
      check(spec);
    }
    for (size_t index = 0; index < layers; ++index) {
      LayerSpec& spec = decoder.emplace_back(layer(index, names));
      spec.window = windows[index];
      spec.causal = !encoder_parts.alone;
      if (family.mix != nullptr) spec.mixer = family.mix;
      family.describe_layer(config, *this, spec);
      check(spec);
    }
    if (encoder_parts.alone) make_encoder();
  }

  [[nodiscard]] bool has_decoder() const { return !decoder.empty(); }
  [[nodiscard]] bool hears() const { return encoder_parts.audio_frames > 0; }
  [[nodiscard]] Task task() const {
    return has_decoder() ? Task::generate : encoder_parts.head.kind == HeadKind::none ? Task::embed : Task::classify;
  }

  /// Leaves out what `wanted` does not need. A decoder that only embeds or classifies runs as an encoder does, with no
  /// cache, though its tokens still see only earlier ones.
  [[gnu::cold]] void fit_to(Task wanted) {
    if (wanted == Task::automatic || wanted == task()) return;
    if (wanted == Task::generate) refuse_generating();
    if (hears()) fail<Unsupported>(name, " takes audio, so it cannot embed or classify texts: use transcribe");
    if (wanted == Task::classify) encoder_parts.head = scoring_head();
    if (wanted == Task::embed) encoder_parts.head = {};
    if (encoder.empty()) make_encoder();
    decoder.clear();
    layers = 0;
  }

  [[noreturn]] void refuse_generating() const {
    fail<Unsupported>(name,
                      has_decoder() || encoder_parts.alone ? " has no decoder" : " was loaded without its decoder",
                      ", so it cannot generate: it can embed texts, or with a head classify them");
  }

  [[nodiscard]] NormSpec norm_spec() const {
    const bool centred = norm == NormKind::layer;
    return {.epsilon = norm_epsilon,
            .centred = centred,
            .gain = norm_gain,
            .bias = norm_gain && centred && biases.norm,
            .gain_offset = norm == NormKind::offset_rms ? 1.0F : 0.0F};
  }

  /// The most positions that a sequence may have, or 0 for no limit.
  [[nodiscard]] size_t position_limit() const {
    return position == PositionKind::learned || position == PositionKind::sinusoids ? positions : rope_limit_;
  }

  std::string_view name;
  TensorNames names;
  TensorNames encoder_names;
  Config config;  ///< Of the text model, in a multimodal folder.
  std::vector<LayerSpec> encoder;
  std::vector<LayerSpec> decoder;

 private:
  template <class... Parts>
  void require(bool holds, const Parts&... problem) const {
    if (!holds) fail<FileError>(config.name(), " is inconsistent: ", problem...);
  }

  void make_encoder() {
    encoder = std::exchange(decoder, {});
    encoder_names = names;
    encoder_layers = std::exchange(layers, 0);
    for (const LayerSpec& spec : encoder) {
      if (spec.keys_of || (spec.causal && spec.mixer && spec.latent.rank == 0))
        fail<Unsupported>("layer ", spec.index, " of this ", name, " needs a cache, so the model can only generate");
    }
  }

  /// What transformers puts on a decoder to classify texts.
  [[nodiscard]] TaskHead scoring_head() const {
    if (!encoder.empty() || head_kind_of(config) != HeadKind::text) {
      fail<Unsupported>(config.name(), " names no head that this ", name, " can classify with, in \"architectures\"");
    }
    return {.output = "score",
            .pooling = Pooling::last,
            .output_bias = false,
            .kind = HeadKind::text,
            .labels = label_count(config),
            .padding = static_cast<TokenId>(config.get<std::int64_t>("pad_token_id", default_padding))};
  }

  [[nodiscard, gnu::cold, gnu::noinline]] LayerSpec layer(size_t index, const TensorNames& own_names) const {
    LayerSpec spec{.index = index,
                   .hidden = hidden,
                   .norm = norm_spec(),
                   .residual_scale = residual_scale,
                   .biases = biases,
                   .names = own_names,
                   .heads = heads,
                   .kv_heads = kv_heads,
                   .head_size = head_size,
                   .rope = rope,
                   .scores = scores,
                   .latent = latent,
                   .intermediate = intermediate,
                   .activation = activation.value_or(default_activation),
                   .topology = *this};
    if (std::ranges::count(mixture.dense_layers, index) == 0) spec.mixture = mixture;
    return spec;
  }

  [[gnu::cold]] void check(const LayerSpec& spec) {
    require(spec.hidden == hidden && spec.topology == *this, "layer ", spec.index,
            " has a hidden size or tags of its own");
    const std::string problem = attention_problem(spec);
    require(problem.empty(), problem);
    const Mixture& routed = spec.mixture;
    require(routed.experts == 0 || (routed.chosen > 0 && routed.chosen <= routed.experts), "it routes a token to ",
            routed.chosen, " of ", routed.experts, " experts");
    const ExpertGroups& groups = routed.groups;
    require(groups.kept > 0 && groups.kept <= groups.count && routed.experts % groups.count == 0 &&
                (routed.experts == 0 || routed.experts / groups.count * groups.kept >= routed.chosen),
            "it routes a token to ", routed.chosen, " experts in ", groups.kept, " of ", groups.count,
            " equal groups, and has ", routed.experts);
    require(!parallel() || routed.experts == 0, "parallel blocks can have neither experts nor an encoder");

    const size_t length = spec.rope.base_length;
    if (!spec.rope.long_frequencies.empty()) {
      require(long_rope_ == 0 || long_rope_ == length,
              "its layers change their rotary frequencies at different lengths");
      long_rope_ = length;
    } else if (length > 0) {
      rope_limit_ = rope_limit_ == 0 ? length : std::min(rope_limit_, length);
    }
  }

  size_t rope_limit_ = 0;
  size_t long_rope_ = 0;
};

[[gnu::cold]] inline void refuse_unsupported(const Config& config) {
  quantization_of(config);
  if (!config.get("is_causal", true)) config.refuse("is_causal", "a decoder sees only earlier tokens");
}

/// The config of the text model in a multimodal folder. The folder's own config decides whether the head is tied.
[[gnu::cold]] inline Config text_config_of(const Config& config, bool tied_by_default) {
  constexpr std::string_view tied = "tie_word_embeddings";
  const Config text = config.child("text_config");
  refuse_unsupported(text);
  return text.with(tied, config.get(tied, tied_by_default && !config.is_null(tied)) ? "true" : "false");
}

[[gnu::cold]] inline Architecture recognize(const std::vector<Family>& families, const Config& config) {
  refuse_unsupported(config);
  const auto type = [&] { return config.get<std::string>("model_type", ""); };
  std::string known;
  for (const Family& family : families) {
    if (family.accepts(config)) return {family, config};
    if (!family.multimodal_type.empty() && family.multimodal_type == type()) {
      if (Config text = text_config_of(config, family.multimodal_tied); family.accepts(text))
        return {family, std::move(text)};
    }
    known += concat(known.empty() ? "" : ", ", family.name);
  }
  const auto inner =
      config.is_object("text_config") ? config.child("text_config").get<std::string>("model_type", "") : "";
  fail<Unsupported>(config.name(), " describes a model of type \"", type(), inner.empty() ? "" : "\" around \"", inner,
                    "\", which is not among this program's families: ", known);
}

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail

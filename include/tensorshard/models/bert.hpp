// BERT, and the encoders that have its layers, under other names or with other embeddings, scores or heads.
#pragma once

#include "tensorshard/layers/collision_attention.hpp"
#include "tensorshard/layers/heads.hpp"
#include "tensorshard/layers/relative_attention.hpp"
#include "tensorshard/models/family.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct Bert : DecoderDefaults {
  static constexpr std::string_view name = "BERT";
  using Norm = LayerNorm;
  using Position = LearnedPositions<>;
  using FeedForward = Mlp<GeluErf>;
  using Block = PostNorm;
  using Head = TiedHead;
  static constexpr TensorNames names{.prefix = "bert.",
                                     .embedding = "embeddings.word_embeddings",
                                     .positions = "embeddings.position_embeddings",
                                     .embedding_norm = "embeddings.LayerNorm",
                                     .project_in = "embeddings_project",
                                     .head = "cls.predictions.decoder",
                                     .layer = "encoder.layer.#.",
                                     .attention_norm = "attention.output.LayerNorm",
                                     .query = "attention.self.query",
                                     .key = "attention.self.key",
                                     .value = "attention.self.value",
                                     .output = "attention.output.dense",
                                     .mlp_norm = "output.LayerNorm",
                                     .up = "intermediate.dense",
                                     .down = "output.dense"};

  static bool accepts(const Config& config) { return is_model_type(config, {"bert"}); }
  static Dimensions read(const Config& config) { return with_head(config, read_encoder(config), pooler); }

 protected:
  using TaskHead = detail::TaskHead;

  static constexpr TaskHead pooler{"pooler.dense", Activation::tanh};
  static constexpr TaskHead projector{"classifier.dense", Activation::tanh, {}, "classifier.out_proj"};
  static constexpr TaskHead predictions{"cls.predictions.transform.dense", Activation::identity,
                                        "cls.predictions.transform.LayerNorm", "cls.predictions.bias"};
  static constexpr TaskHead lm_head{"lm_head.dense", Activation::gelu_erf, "lm_head.layer_norm", "lm_head.bias"};

  static constexpr auto renamed = [](std::string_view prefix, std::string_view head = names.head) {
    TensorNames own = names;
    own.prefix = prefix;
    own.head = head;
    return own;
  };

  static Dimensions read_encoder(const Config& config,
                                 const SizeDefaults& defaults = {.positions = 512, .norm_epsilon = 1e-12F},
                                 size_t types = 2, SizeKeys keys = {.norm_epsilon = "layer_norm_eps"},
                                 const std::string& positions = "absolute") {
    require_switch(config, "is_decoder", false, "this family runs as an encoder");
    if (config.get("position_embedding_type", positions) != positions)
      config.refuse("position_embedding_type", detail::concat("this family's is ", positions));
    keys.kv_heads = keys.head_size = {};
    Dimensions model = read_sizes(config, defaults, keys);
    model.biases = {.qkv = true, .output = true, .mlp = true};
    model.final_norm = false;
    model.encoder_parts = {
        .alone = true, .projects_last = true, .types = types == 0 ? 0 : config.get("type_vocab_size", types)};
    return model;
  }

  /// Adds the head that the config names. A dense layer with no activation has that of the layers.
  static Dimensions with_head(const Config& config, Dimensions model, const TaskHead& of_texts,
                              const TaskHead& of_words = predictions, const TaskHead& of_tokens = {},
                              std::string_view span_output = "qa_outputs") {
    const HeadKind kind = detail::head_kind_of(config);
    if (kind == HeadKind::none) return model;
    TaskHead& head = model.encoder_parts.head = kind == HeadKind::text          ? of_texts
                                                : kind == HeadKind::masked_word ? of_words
                                                                                : of_tokens;
    if (head.activation == Activation::identity) head.activation = model.activation.value_or(Activation::gelu_erf);
    if (kind == HeadKind::span) head.output = span_output;
    head.kind = kind;
    head.labels = kind == HeadKind::span          ? 2
                  : kind == HeadKind::masked_word ? model.vocabulary
                                                  : detail::label_count(config);
    return model;
  }

  /// As in fairseq, positions start after the id for padding.
  static Dimensions after_padding(Dimensions model, const Config& config, size_t padding) {
    if (padding >= model.positions - 1) config.refuse("max_position_embeddings", "it leaves no position for a token");
    model.positions -= model.encoder_parts.skipped_positions = padding + 1;
    return model;
  }
};

struct Ernie : Bert {
  static constexpr std::string_view name = "ERNIE";
  static constexpr TensorNames names = renamed("ernie.");

  static bool accepts(const Config& config) { return is_model_type(config, {"ernie"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = Bert::read(config);
    if (config.get("use_task_id", false)) model.encoder_parts.tasks = config.count("task_type_vocab_size", 3);
    return model;
  }
};

/// Its head, which selects spans by a question token, is not supported.
struct Splinter : Bert {
  static constexpr std::string_view name = "Splinter";
  static constexpr TensorNames names = renamed("splinter.");

  static bool accepts(const Config& config) { return is_model_type(config, {"splinter"}); }
  static Dimensions read(const Config& config) { return read_encoder(config); }
};

struct Roberta : Bert {
  static constexpr std::string_view name = "RoBERTa";
  static constexpr TensorNames names = renamed("roberta.", "lm_head.decoder");

  static bool accepts(const Config& config) { return is_model_type(config, {"roberta", "xlm-roberta", "camembert"}); }

  static Dimensions read(const Config& config) {
    return with_head(config, after_padding(read_encoder(config), config, config.get<size_t>("pad_token_id", 1)),
                     projector, lm_head);
  }
};

/// For words alone: there is no way to give it entities.
struct Luke : Bert {
  static constexpr std::string_view name = "LUKE";
  static constexpr TensorNames names = renamed("luke.", "lm_head.decoder");

  static bool accepts(const Config& config) { return is_model_type(config, {"luke"}); }

  static Dimensions read(const Config& config) {
    return with_head(config, after_padding(read_encoder(config), config, config.get<size_t>("pad_token_id", 1)), pooler,
                     lm_head);
  }
};

struct MpNet : Bert {
  static constexpr std::string_view name = "MPNet";
  static constexpr TensorNames names = [] {
    TensorNames own = renamed("mpnet.", "lm_head.decoder");
    own.attention_norm = "attention.LayerNorm";
    own.query = "attention.attn.q";
    own.key = "attention.attn.k";
    own.value = "attention.attn.v";
    own.output = "attention.attn.o";
    own.stack_position_bias = "encoder.relative_attention_bias";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"mpnet"}); }

  static Dimensions read(const Config& config) {
    if (config.count("relative_attention_num_buckets", 32) != 32)
      config.refuse("relative_attention_num_buckets", "transformers always takes 32");
    Dimensions model = after_padding(read_encoder(config, {.positions = 512, .norm_epsilon = 1e-12F}, 0), config, 1);
    model.scores = {.buckets = 32, .bucket_distance = 128};
    return with_head(config, model, projector, lm_head);
  }
};

struct DistilBert : Bert {
  static constexpr std::string_view name = "DistilBERT";
  static constexpr TensorNames names = [] {
    TensorNames own = renamed("distilbert.", "vocab_projector");
    own.layer = "transformer.layer.#.";
    own.attention_norm = "sa_layer_norm";
    own.query = "attention.q_lin";
    own.key = "attention.k_lin";
    own.value = "attention.v_lin";
    own.output = "attention.out_lin";
    own.mlp_norm = "output_layer_norm";
    own.up = "ffn.lin1";
    own.down = "ffn.lin2";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"distilbert"}); }

  static Dimensions read(const Config& config) {
    const SizeKeys keys{.hidden = "dim",
                        .intermediate = "hidden_dim",
                        .layers = "n_layers",
                        .heads = "n_heads",
                        .norm_epsilon = "",
                        .activation = "activation"};
    return with_head(config, read_encoder(config, {.positions = 512, .norm_epsilon = 1e-12F}, 0, keys),
                     {"pre_classifier", Activation::relu},
                     {"vocab_transform", Activation::identity, "vocab_layer_norm", "vocab_projector.bias"});
  }
};

struct Electra : Bert {
  static constexpr std::string_view name = "ELECTRA";
  static constexpr TensorNames names = renamed("electra.", "generator_lm_head");

  static bool accepts(const Config& config) { return is_model_type(config, {"electra"}); }

  static Dimensions read(const Config& config) {
    Dimensions model = read_encoder(config);
    model.embedding_width = config.count("embedding_size", 128);
    return with_head(config, model, {projector.dense, Activation::gelu_erf, {}, projector.output},
                     {"generator_predictions.dense", Activation::gelu_erf, "generator_predictions.LayerNorm",
                      "generator_lm_head.bias"});
  }
};

struct Albert : Bert {
  static constexpr std::string_view name = "ALBERT";
  static constexpr TensorNames names = [] {
    TensorNames own = renamed("albert.", "predictions.decoder");
    own.project_in = "encoder.embedding_hidden_mapping_in";
    own.layer = "encoder.albert_layer_groups.#.albert_layers.0.";
    own.attention_norm = "attention.LayerNorm";
    own.query = "attention.query";
    own.key = "attention.key";
    own.value = "attention.value";
    own.output = "attention.dense";
    own.mlp_norm = "full_layer_layer_norm";
    own.up = "ffn";
    own.down = "ffn_output";
    return own;
  }();

  static bool accepts(const Config& config) { return is_model_type(config, {"albert"}); }

  static Dimensions read(const Config& config) {
    for (const std::string_view key : {"num_hidden_groups", "inner_group_num"}) {
      if (config.count(key, 1) != 1) config.refuse(key, "all layers must share one set of weights");
    }
    Dimensions model = read_encoder(config);
    model.activation = model.activation.value_or(Activation::gelu_tanh);
    model.embedding_width = config.count("embedding_size", 128);
    if (model.embedding_width == model.hidden) config.refuse("embedding_size", "it must differ from hidden_size");
    model.encoder_parts.shares_layers = true;
    return with_head(config, model, {"pooler", Activation::tanh},
                     {"predictions.dense", Activation::identity, "predictions.LayerNorm", "predictions.bias"});
  }
};

struct RoFormer : Bert {
  static constexpr std::string_view name = "RoFormer";
  using Position = AdjacentRotary;
  static constexpr TensorNames names = renamed("roformer.");

  static bool accepts(const Config& config) { return is_model_type(config, {"roformer"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "rotary_value", false, "only queries and keys are rotated");
    Dimensions model = read_encoder(config, {.positions = 1536, .norm_epsilon = 1e-12F});
    model.embedding_width = config.count("embedding_size", model.hidden);
    model.rope = read_rope(config, model);
    model.rope.base_length = model.positions;
    return with_head(config, model, {projector.dense, Activation::identity, {}, projector.output});
  }
};

struct NeZha : Bert {
  static constexpr std::string_view name = "NeZha";
  using Position = NoPositions;
  static constexpr TensorNames names = renamed("nezha.");

  static bool accepts(const Config& config) { return is_model_type(config, {"nezha"}); }

  static void describe_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    const size_t reach = config.count("max_relative_position", 64);
    if (reach > 1024) config.refuse("max_relative_position", "the most is 1024");
    layer.mixer = detail::RelativeAttention{reach};
  }
};

struct Yoso : Bert {
  static constexpr std::string_view name = "YOSO";
  using Position = LearnedPositions<2>;
  static constexpr TensorNames names = renamed("yoso.");

  static bool accepts(const Config& config) { return is_model_type(config, {"yoso"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "use_expectation", true, "random hashes would give other results in each run");
    if (config.has("conv_window")) config.refuse("conv_window", "a convolution of the values is not supported");
    return with_head(config, read_encoder(config, {.positions = 4096, .norm_epsilon = 1e-12F}, 1),
                     {projector.dense, Activation::identity, {}, projector.output});
  }

  static void describe_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    layer.mixer = detail::CollisionAttention{config.count("hash_code_len", 9)};
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

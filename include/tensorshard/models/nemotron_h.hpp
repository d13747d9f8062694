// Nemotron-H, and so Nemotron Nano 2 and Nemotron 3. A layer is one branch: Mamba-2, attention, an MLP or experts.
#pragma once

#include <string>
#include <vector>

#include "tensorshard/layers/mamba2.hpp"
#include "tensorshard/models/mixture.hpp"
#include "tensorshard/models/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct NemotronH : DecoderDefaults {
  static constexpr std::string_view name = "Nemotron-H";
  using FeedForward = Mlp<Relu>;
  static constexpr TensorNames names{.prefix = "backbone.",
                                     .embedding = "embeddings",
                                     .final_norm = "norm_f",
                                     .attention_norm = "norm",
                                     .query = "mixer.q_proj",
                                     .key = "mixer.k_proj",
                                     .value = "mixer.v_proj",
                                     .output = "mixer.o_proj",
                                     .up = "mixer.up_proj",
                                     .down = "mixer.down_proj",
                                     .router = "mixer.gate",
                                     .expert = "mixer.experts.#.",
                                     .shared_expert = "mixer.shared_experts.",
                                     .choice_bias = "mixer.gate.e_score_correction_bias",
                                     .into_experts = "mixer.fc1_latent_proj",
                                     .out_of_experts = "mixer.fc2_latent_proj"};

  static bool accepts(const Config& config) { return is_model_type(config, {"nemotron_h"}); }

  /// Nothing rotates, and the pattern alone says how many layers there are.
  static Dimensions read(const Config& config) {
    require_switch(config, "attention_bias", false, "transformers gives this family's attention none");
    if (config.has("sliding_window")) config.refuse("sliding_window", "transformers gives this family none");
    const std::string pattern = read_pattern(config);
    Dimensions model =
        read_sizes(config.with("num_hidden_layers", std::to_string(pattern.size())),
                   {.kv_heads = 8, .head_size = 128, .positions = 4096, .norm_epsilon = 1e-5F, .intermediate = 21504},
                   {.norm_epsilon = "layer_norm_epsilon", .activation = ""});
    model.activation = read_activation(config, "mlp_hidden_act").value_or(Activation::relu_squared);
    model.biases.mlp = config.get("mlp_bias", false);
    if (pattern.find('E') == std::string::npos) return model;

    require_switch(config, "mlp_bias", false, "experts of this family have no biases");
    model.mixture = detail::read_grouped_mixture(config, model.layers, {.experts = 8, .chosen = 2, .width = 7688});
    model.mixture.gated = false;
    model.mixture.shared_width = config.count("moe_shared_expert_intermediate_size", 7688);
    model.mixture.latent_width = config.count("moe_latent_size", 0);
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& /*model*/, LayerSpec& layer) {
    const char letter = read_pattern(config)[layer.index];
    layer.branches = letter == 'M' || letter == '*' ? Branches::mixer : Branches::feed_forward;
    if (letter != 'E') layer.mixture = {};
    if (letter == 'M') layer.mixer = read_mamba(config);
  }

 private:
  static char letter_of(std::string_view type) {
    if (type == "mamba" || type == "linear_attention") return 'M';
    if (type == "attention" || type == "full_attention") return '*';
    return type == "mlp" ? '-' : type == "moe" ? 'E' : '?';
  }

  /// A letter for each layer.
  static std::string read_pattern(const Config& config) {
    const std::string_view key = config.first_of({"layers_block_type", "layer_types", "hybrid_override_pattern"});
    if (!config.has(key)) return "ME*-";
    std::string pattern;
    if (key == "hybrid_override_pattern") {
      pattern = config.get<std::string>(key);
    } else {
      for (const std::string& type : config.get<std::vector<std::string>>(key)) pattern += letter_of(type);
    }
    if (pattern.empty() || pattern.find_first_not_of("M*-E") != std::string::npos)
      config.refuse(key, "the layers are mamba (M), attention (*), mlp (-) and moe (E)");
    return pattern;
  }

  static detail::Mamba2 read_mamba(const Config& config) {
    using namespace detail;
    Mamba2 mixer{.prefix = "mixer.",
                 .head_size = count_up_to(config, "mamba_head_dim", 64, max_head_size),
                 .state_size = count_up_to(config, "ssm_state_size", 128, max_head_size),
                 .convolution = {count_up_to(config, config.first_of({"mamba_d_conv", "conv_kernel"}), 4, most_taps),
                                 config.get(config.first_of({"mamba_conv_bias", "use_conv_bias"}), true),
                                 read_activation(config, "mamba_hidden_act").value_or(Activation::silu)},
                 .bias = config.get("use_bias", false),
                 .limits = read_step_limits(config, config.first_of({"mamba_dt_limit", "time_step_limit"}))};
    mixer.heads = count_heads(config, "mamba_num_heads", 128, mixer.head_size);
    mixer.groups =
        count_shared_heads(config, config.first_of({"mamba_n_groups", "n_groups"}), 8, mixer.state_size, mixer.heads);
    return mixer;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

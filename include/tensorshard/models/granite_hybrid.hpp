// Granite 4: Mamba-2 or attention in each layer, and an MLP beside which there may be experts.
#pragma once

#include <string>
#include <utility>

#include "tensorshard/layers/mamba2.hpp"
#include "tensorshard/models/granite.hpp"
#include "tensorshard/models/stateful.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace models {

struct GraniteHybrid : Granite {
  static constexpr std::string_view name = "Granite hybrid";
  using FeedForward = FusedGatedMlp<Silu>;
  static constexpr TensorNames names{.up = "shared_mlp.input_linear",
                                     .down = "shared_mlp.output_linear",
                                     .router = "block_sparse_moe.router.layer",
                                     .expert = "block_sparse_moe.#.",
                                     .shared_expert = "",
                                     .expert_stack = ExpertStack::by_output,
                                     .stacked_up = "input_linear.weight",
                                     .stacked_down = "output_linear.weight"};

  static bool accepts(const Config& config) { return is_model_type(config, {"granitemoehybrid"}); }

  static Dimensions read(const Config& config) {
    require_switch(config, "mlp_bias", false, "this family's MLPs have no biases");
    Dimensions model = Granite::read(config);
    const auto positions = config.get<std::string>("position_embedding_type", "nope");
    if (positions != "rope" && positions != "nope")
      config.refuse("position_embedding_type", "the types are rope and nope");
    if (positions == "nope") model.rope = {};

    const size_t expert_width = std::exchange(model.intermediate, config.count("shared_intermediate_size", 1024));
    if (const auto experts = config.get<size_t>("num_local_experts", 8); experts > 0) {
      model.mixture = {.experts = experts,
                       .chosen = config.count("num_experts_per_tok", 2),
                       .width = expert_width,
                       .shared_width = model.intermediate,
                       .shared_gate = false};
    }
    return model;
  }

  static void describe_layer(const Config& config, const Dimensions& model, LayerSpec& layer) {
    using namespace detail;
    const std::string_view types = config.first_of({"layer_types", "layers_block_type"});
    if (config.has(types) && !has_state(config, types, model, layer.index, {"mamba", "linear_attention"})) return;
    Mamba2 mixer{.prefix = "mamba.",
                 .heads = count_heads(config, "mamba_n_heads", 128, 1),
                 .state_size = count_up_to(config, "mamba_d_state", 256, max_head_size),
                 .convolution = {count_up_to(config, "mamba_d_conv", 4, most_taps), config.get("mamba_conv_bias", true),
                                 layer.activation},
                 .bias = config.get("mamba_proj_bias", false),
                 .limits = read_step_limits(config, "time_step_limit")};
    const size_t width = count_up_to(config, "mamba_expand", 2, most_mixer_features / model.hidden) * model.hidden;
    mixer.head_size = width / mixer.heads;
    if (width % mixer.heads != 0 || mixer.head_size > max_head_size)
      config.refuse("mamba_n_heads",
                    concat("they must divide ", width, " features into heads of at most ", max_head_size));
    if (config.is_text("mamba_d_head") ? config.get<std::string>("mamba_d_head") != "auto"
                                       : config.count("mamba_d_head", mixer.head_size) != mixer.head_size) {
      config.refuse("mamba_d_head", concat("the other sizes make it ", mixer.head_size));
    }
    mixer.groups = count_shared_heads(config, "mamba_n_groups", 1, mixer.state_size, mixer.heads);
    layer.mixer = mixer;
  }
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::models

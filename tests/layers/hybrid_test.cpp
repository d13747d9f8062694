// What the families with a state refuse. tests/models compares their logits, and tests/runtime tests their snapshots.
#include <doctest/doctest.h>

#include "support/errors.hpp"
#include "support/samples.hpp"
#include "tensorshard/layers/architecture.hpp"
#include "tensorshard/models/hybrids.hpp"
#include "tensorshard/train/train.hpp"

namespace layers_test {

namespace ts = tensorshard;

TEST_CASE("a hybrid refuses to train, and names the layer and its mechanism") {
  const support::ScratchFolder scratch;
  const std::vector<support::Sample::Ids> sequences{{3, 4}};
  for (const auto& each :
       {std::pair{"qwen3-next", "gated DeltaNet"}, {"nemotron-h", "Mamba-2"}, {"lfm2", "short convolution"}}) {
    support::check_fails<ts::Unsupported>(
        [&] { ts::train<ts::models::Hybrids>(support::sample_folder(each.first), sequences, scratch / "run"); },
        {"layer 0", each.second, "no derivative"});
  }
  CHECK(!std::filesystem::exists(scratch / "run"));
}

TEST_CASE("a hybrid's config that is unsound, or too large, is refused by its key") {
  struct Case {
    const char *sample, *key, *value;
  };
  for (const Case& each : std::initializer_list<Case>{
           {"qwen3-next", "linear_num_key_heads", "4"},
           {"qwen3-next", "linear_num_value_heads", "3000"},
           {"qwen3-next", "linear_value_head_dim", "2000000000"},
           {"qwen3-next", "linear_conv_kernel_dim", "17"},
           {"qwen3-next", "layer_types", R"(["linear_attention"])"},
           {"qwen3-next", "layer_types", R"(["linear_attention", "sliding_attention", "full_attention"])"},
           {"qwen3-next", "attn_output_gate", "false"},
           {"qwen3.5-moe-text", "norm_topk_prob", "false"},
           {"granite-hybrid", "position_embedding_type", "alibi"},
           {"granite-hybrid", "mamba_n_heads", "7"},
           {"granite-hybrid", "mamba_n_groups", "4"},
           {"granite-hybrid", "mamba_d_head", "15"},
           {"granite-hybrid", "mamba_expand", "100000"},
           {"granite-hybrid", "time_step_limit", "[1, 0]"},
           {"granite-hybrid", "time_step_limit", "1"},
           {"nemotron-h", "hybrid_override_pattern", "MEX"},
           {"nemotron-h", "hybrid_override_pattern", R"("")"},
           {"nemotron-h", "layers_block_type", R"(["mamba", "conv"])"},
           {"nemotron-h", "mlp_bias", "true"},
           {"nemotron-h", "sliding_window", "8"},
           {"lfm2", "conv_L_cache", "100"},
           {"lfm2-options", "tie_embedding", "false"},
           {"lfm2", "block_ffn_dim_multiplier", "-1"}}) {
    INFO(std::string(each.sample), " with ", std::string(each.value));
    const ts::Config config = ts::Config::parse(support::sample(each.sample).config.dump(), "config.json");
    support::check_fails<ts::Unsupported>(
        [&] { recognize(ts::detail::families_of<ts::models::Hybrids>(), config.with(each.key, each.value)); },
        {"config.json", each.key});
  }
}

}  // namespace layers_test

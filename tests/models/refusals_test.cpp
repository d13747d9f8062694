// What cannot be computed as its reference does is refused by name.
#include "models/helpers.hpp"
#include "tensorshard/models/mistral.hpp"

namespace models_test {

struct Refusal {
  const char* sample;
  const char* patch;
  const char* mention;
};

template <class Kind>
void check_refusals(std::initializer_list<Refusal> refusals) {
  for (const Refusal& refusal : refusals) {
    INFO(std::string(refusal.sample), " with ", std::string(refusal.patch));
    support::check_fails<Kind>([&] { architecture_of(patched(refusal.sample, refusal.patch).config); },
                               {"config.json", refusal.mention});
  }
}

TEST_CASE("an option that is not implemented is refused by name") {
  check_refusals<ts::Unsupported>({
      {"llama", R"({"model_type": "mamba"})", "mamba"},
      {"llama", R"({"quantization_config": {"quant_method": "aqlm"}})", "quantization_config"},
      {"llama", R"({"is_causal": false})", "is_causal"},
      {"llama", R"({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}})", "per_layer_config"},
      {"llama", R"({"hidden_act": "mish"})", "hidden_act"},
      {"deepseek-v2", R"({"norm_topk_prob": true})", "norm_topk_prob"},
      {"deepseek-v2", R"({"topk_method": "noaux_tc"})", "topk_method"},
      {"deepseek-v3", R"({"scoring_func": "softmax"})", "scoring_func"},
      {"deepseek-v3", R"({"moe_layer_freq": 2})", "moe_layer_freq"},
      {"glm4-moe-lite", R"({"mlp_layer_types": ["dense"]})", "mlp_layer_types"},
      {"gpt-oss", R"({"swiglu_limit": 0})", "swiglu_limit"},
      {"gemma4", R"({"use_bidirectional_attention": "all"})", "use_bidirectional_attention"},
      {"gemma4", R"({"num_kv_shared_layers": 1})", "num_kv_shared_layers"},
      {"gemma4", R"({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}})", "rms_norm_eps"},
      {"gemma4", R"({"global_head_dim": 2000000000})", "2000000000 features in a head"},
      {"gemma4-e", R"({"vocab_size_per_layer_input": 50})", "vocab_size_per_layer_input"},
      {"llama4", R"({"layer_types": ["full_attention", "sliding_attention", "full_attention"]})", "layer_types"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"rope_scaling": {"rope_type": "spiral"}})", "spiral"},
      {"llama", R"({"rope_parameters": {"sliding_attention": {"rope_theta": 5}}})", "full_attention"},
      {"llama", R"({"rope_theta": 0})", "rope_theta"},
      {"llama", R"({"rope_theta": 1e-300})", "not finite"},
      {"rope-llama3", R"({"rope_scaling": {"high_freq_factor": 0.5}})", "high_freq_factor"},
      {"rope-long", R"({"rope_scaling": {"long_factor": [1, 2]}})", "long_factor"},
      {"rope-long", R"({"rope_scaling": {"short_factor": [1, 1, 0, 1]}})", "short_factor"},
      {"rope-long", R"({"rope_scaling": {"long_mscale": 1.2}})", "long_mscale"},
      {"qwen3-layer-types",
       R"({"rope_parameters": {"full_attention": {"rope_theta": 5}, "sliding_attention": {"rope_theta": 6}}})",
       "rope_parameters"},
      {"qwen3-layer-types", R"({"use_sliding_window": false})", "layer_types"},
      {"qwen2", R"({"layer_types": ["full_attention", "linear_attention"]})", "layer_types"},
      {"qwen2", R"({"dual_chunk_attention_config": {"chunk_size": 8}})", "dual_chunk_attention_config"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"starcoder", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"starcoder", R"({"scale_attn_by_inverse_layer_idx": true})", "scale_attn_by_inverse_layer_idx"},
      {"bloom", R"({"slow_but_exact": true})", "slow_but_exact"},
      {"falcon-7b", R"({"alibi": true})", "alibi"},
      {"falcon-rw", R"({"alibi": false})", "alibi"},
      {"falcon-7b", R"({"num_ln_in_parallel_attn": 2})", "num_ln_in_parallel_attn"},
      {"falcon-40b", R"({"parallel_attn": false})", "parallel_attn"},
      {"baichuan-7b", R"({"position_embedding": "learned"})", "position_embedding"},
      {"baichuan2-7b", R"({"tie_word_embeddings": true})", "tie_word_embeddings"},
      {"yuan", R"({"use_shareqk": true})", "use_shareqk"},
      {"yuan", R"({"moe_config": {"moe_num_experts": 32}})", "moe_config"},
      {"yuan", R"({"eod_token": 101})", "eod_token"},
      {"t5", R"({"feed_forward_proj": "gated-mish"})", "feed_forward_proj"},
      {"gptj", R"({"rotary_dim": 3})", "rotary_dim"},
      {"gptj", R"({"rotary_dim": 10})", "rotary_dim"},
      {"codegen", R"({"head_dim": 128})", "head_dim"},
      {"pythia", R"({"rotary_pct": 0.2})", "odd number"},
      {"pythia", R"({"rotary_pct": 25})", "rotary_pct"},
      {"pythia", R"({"rotary_emb_base": -1})", "rotary_emb_base"},
      {"mpt", R"({"no_bias": false})", "no_bias"},
      {"mpt", R"({"norm_type": "rmsnorm"})", "norm_type"},
      {"mpt", R"({"final_logit_softcapping": 30})", "final_logit_softcapping"},
      {"mpt", R"({"block_overrides": {"order": []}})", "block_overrides"},
      {"mpt", R"({"attn_config": {"alibi": false}})", "attn_config.alibi"},
      {"mpt", R"({"attn_config": {"fused_qkv": false}})", "attn_config.fused_qkv"},
      {"mpt", R"({"attn_config": {"prefix_lm": true}})", "attn_config.prefix_lm"},
      {"mpt", R"({"attn_config": {"qk_ln": true}})", "attn_config.qk_ln"},
      {"mpt", R"({"attn_config": {"qk_gn": true}})", "attn_config.qk_gn"},
      {"mpt", R"({"attn_config": {"rope": true}})", "attn_config.rope"},
      {"mpt", R"({"attn_config": {"attn_type": "multiquery_attention"}})", "attn_config.attn_type"},
      {"mpt", R"({"attn_config": {"sliding_window_size": 8}})", "attn_config.sliding_window_size"},
      {"mpt", R"({"attn_config": {"attn_logit_softcapping": 50}})", "attn_config.attn_logit_softcapping"},
      {"mpt", R"({"ffn_config": {"ffn_type": "mptglu"}})", "ffn_config.ffn_type"},
      {"mpt", R"({"ffn_config": {"ffn_act_fn": {"name": "relu"}}})", "ffn_config.ffn_act_fn"},
      {"chatglm", R"({"position_encoding_2d": true})", "position_encoding_2d"},
      {"chatglm", R"({"pre_seq_len": 128})", "pre_seq_len"},
      {"chatglm", R"({"quantization_bit": 4})", "quantization_bit"},
      {"chatglm", R"({"multi_query_attention": null})", "multi_query_attention"},
      {"chatglm", R"({"rmsnorm": false})", "rmsnorm"},
      {"chatglm", R"({"rope_ratio": 16})", "rope_ratio"},
  });
}

TEST_CASE("a config that lacks a size or contradicts itself is an error") {
  check_refusals<ts::FileError>({
      {"llama", R"({"hidden_size": null})", "hidden_size"},
      {"llama", R"({"num_attention_heads": 0})", "num_attention_heads"},
      {"llama", R"({"num_key_value_heads": 3})", "3 key-value heads"},
      {"gpt2", R"({"n_head": 7})", "7 attention heads"},
      {"deepseek-v3", R"({"n_group": 5})", "of 5 equal groups"},
      {"deepseek-v3", R"({"topk_group": 1, "num_experts_per_tok": 4})", "4 experts in 1 of 4"},
      {"deepseek-v3", R"({"kv_lora_rank": 1020})", "a latent"},
      {"codegen", R"({"n_head": 2})", "four sections"},
      {"mixtral", R"({"num_experts_per_tok": 6})", "6 of 5 experts"},
      {"qwen2", R"({"layer_types": ["full_attention"]})", "1 layer types for 2 layers"},
      {"t5", R"({"relative_attention_max_distance": 4})", "buckets"},
      {"mpt", R"({"logit_scale": "twice"})", "logit_scale"},
  });
}

struct ParallelExperts : ts::models::Mixtral {
  using Block = ts::Parallel;
};

TEST_CASE("a family cannot put experts in a parallel block") {
  const ts::Config config = ts::Config::parse(sample("mixtral").config.dump(), "config.json");
  const auto families = ts::detail::families_of<ParallelExperts>();
  support::check_fails<ts::FileError>([&] { ts::detail::recognize(families, config); }, {"parallel blocks"});
}

TEST_CASE("dynamic rotary scaling is refused past the length at which it would begin to act") {
  ts::Engine engine = open("rope-dynamic");
  ts::Sequence sequence = engine.new_sequence();
  engine.forward(sequence, sample("rope-dynamic").ids);
  support::check_fails<ts::InvalidArgument>([&] { engine.forward(sequence, Sample::Ids{5}); },
                                            {"25 tokens", "24 positions"});
}

TEST_CASE("an absurd size is an error before anything is allocated for it") {
  check_refusals<ts::Unsupported>({
      {"llama", R"({"vocab_size": 2000000000})", "2000000000 tokens"},
      {"llama", R"({"hidden_size": 2000000000})", "2000000000 hidden"},
      {"llama", R"({"head_dim": 2000000000})", "2000000000 features in a head"},
      {"llama", R"({"intermediate_size": 2000000000})", "2000000000 features in an MLP"},
      {"llama", R"({"num_attention_heads": 2000000000})", "2000000000 attention heads"},
      {"mistral", R"({"num_hidden_layers": 2000000000})", "2000000000 layers"},
      {"mixtral", R"({"num_local_experts": 2000000000})", "2000000000 experts"},
      {"mixtral", R"({"num_local_experts": 4000, "num_hidden_layers": 1000})", "4000000 experts in all"},
      {"qwen2-moe", R"({"moe_intermediate_size": 2000000000})", "2000000000 features in an expert"},
      {"qwen2-moe", R"({"shared_expert_intermediate_size": 2000000000})", "2000000000 features in a shared expert"},
      {"opt", R"({"word_embed_proj_dim": 2000000000})", "2000000000 features in an embedding"},
      {"t5", R"({"num_decoder_layers": 2000000000})", "2000000000 layers"},
      {"t5", R"({"relative_attention_max_distance": 2000000000})", "2000000000 relative positions"},
  });
}

TEST_CASE("a list with an entry for each layer is limited as the layers are") {
  const std::string types = Json{{"layer_types", std::vector<std::string>(1025, "full_attention")}}.dump();
  const std::string dense = Json{{"mlp_only_layers", std::vector(2049, 0)}}.dump();
  check_refusals<ts::Unsupported>({
      {"qwen3-layer-types", types.c_str(), "so many layers"},
      {"qwen3-moe", dense.c_str(), "2049 layers without experts"},
  });
}

TEST_CASE("any integer in a config may be extreme: the model then runs, or the library's own error is thrown") {
  const auto attempt = [](const std::string& name, const std::string& key, const char* value) {
    ts::Options options = Layout().options();
    options.overrides = {{key, value}};
    try {
      logits_of(compiled::open_engine(support::sample_folder(name), "f32", options), sample(name));
      return std::string("it ran");
    } catch (const ts::Error& error) {
      return std::string(error.what());
    }
  };
  for (const std::string& name : one_of_each_family()) {
    for (const auto& entry : sample(name).config.items()) {
      if (!entry.value().is_number_integer()) continue;
      for (const char* value : {"-1", "1", "1000", "2147483648"}) {
        INFO(name, " with ", entry.key(), " = ", std::string(value));
        CHECK_NOTHROW(attempt(name, entry.key(), value));
      }
    }
  }
}

}  // namespace models_test

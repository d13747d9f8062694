"""The models that make_gguf.py converts. Configs are spelled as published ones are, since the converter reads them.

A name's last word may choose the file's form: q8_0, fused (queries with keys and values, and experts' gates with their
ups), or older (as earlier converters wrote it).
"""

SIZES = dict(vocab_size=23, hidden_size=16, intermediate_size=12, num_hidden_layers=1, max_position_embeddings=64)
SIZES |= dict(num_attention_heads=2, num_key_value_heads=1, bos_token_id=1, eos_token_id=2, pad_token_id=0)
GPT = dict(vocab_size=23, n_embd=8, n_layer=1, n_head=2, n_positions=16, n_ctx=16, layer_norm_epsilon=0.01)
EXPERTS = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=8)
GEMMA = dict(hidden_size=8, intermediate_size=4, head_dim=6, query_pre_attn_scalar=6, sliding_window=3)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=16)
LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LONG = dict(type="longrope", short_factor=[1.0, 1.5, 2.0], long_factor=[3.0, 4.0, 9.0])


def model(model_type, **keys):
    return dict(model_type=model_type, rms_norm_eps=0.01, rope_theta=100.0) | SIZES | keys


MODELS = {
    "chatglm": model("glm", head_dim=8, rms_norm_eps=1e-5, rope_theta=1e4),  # The converter assumes these two.
    "gemma2": model("gemma2", **GEMMA, num_hidden_layers=2, rope_theta=1e4)
    | dict(attn_logit_softcapping=0.5, final_logit_softcapping=2.0),
    "gemma3": model(
        "gemma3_text",
        **GEMMA,
        num_hidden_layers=6,
        rope_local_base_freq=30.0,
        rope_scaling=dict(rope_type="linear", factor=8.0),
    ),
    "gpt2": dict(model_type="gpt2") | GPT,
    "gpt2-q8_0": dict(model_type="gpt2") | GPT | dict(n_embd=32),
    "granite": model(
        "granite", attention_multiplier=0.6, embedding_multiplier=3.0, residual_multiplier=0.4, logits_scaling=2.0
    ),
    "llama": model("llama", num_attention_heads=4, num_key_value_heads=2, head_dim=6, vocab_size=None),
    "llama-biases": model("llama", attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "llama-fused": model("llama", attention_bias=True),
    "llama3": model("llama", rope_scaling=LLAMA3 | dict(original_max_position_embeddings=32)),
    "ministral3": model(
        "ministral3",
        head_dim=8,
        rope_parameters=YARN
        | dict(rope_theta=100.0, original_max_position_embeddings=4, factor=16.0)
        | dict(mscale=1.0, mscale_all_dim=0.5, llama_4_scaling_beta=0.5),
    ),
    "mixtral-q8_0": model("mixtral", hidden_size=32, intermediate_size=32, num_local_experts=3, num_experts_per_tok=2),
    "olmo2": model("olmo2"),
    "olmo3": model("olmo3", num_hidden_layers=2, rope_theta=5e5, rope_scaling=YARN)
    | dict(sliding_window=3, layer_types=["full_attention", "sliding_attention"]),
    "phi2": model("phi", num_key_value_heads=2, intermediate_size=64, layer_norm_eps=0.01, rope_theta=1e4)
    | dict(partial_rotary_factor=0.5),
    "phi3": model(
        "phi3", rope_scaling=LONG, original_max_position_embeddings=8, partial_rotary_factor=0.75, sliding_window=5
    ),
    "qwen2": model("qwen2", vocab_size=None, tie_word_embeddings=True),
    "qwen2moe": model("qwen2_moe", **EXPERTS, shared_expert_intermediate_size=10),
    "qwen3": model("qwen3", head_dim=12, rope_scaling=YARN | dict(beta_fast=2.0, beta_slow=0.5)),
    "qwen3moe": model("qwen3_moe", **EXPERTS, norm_topk_prob=True),
    "smollm3": model("smollm3", hidden_size=8, intermediate_size=4, num_hidden_layers=4),
    "starcoder": dict(model_type="gpt_bigcode") | GPT,
    "starcoder2": model("starcoder2", norm_epsilon=0.01),
}


def multimodal(model_type, text, **keys):
    vision = dict(
        depth=1,
        hidden_size=8,
        intermediate_size=8,
        num_heads=2,
        num_position_embeddings=4,
        patch_size=2,
        out_hidden_size=16,
        deepstack_visual_indexes=[0],
    )
    return (
        dict(
            model_type=model_type,
            text_config=model(f"{model_type}_text", **text),
            vision_config=vision,
            tie_word_embeddings=False,
        )
        | keys
    )


# fmt: off
GROUPED = dict(n_routed_experts=6, num_experts_per_tok=2, moe_intermediate_size=4, n_shared_experts=2, n_group=3,
               topk_group=1, routed_scaling_factor=1.5, norm_topk_prob=True)
LATENT = GROUPED | dict(num_hidden_layers=2, first_k_dense_replace=1, num_key_value_heads=2, kv_lora_rank=10,
                        q_lora_rank=12, qk_nope_head_dim=6, qk_rope_head_dim=4, v_head_dim=8)
LATENT_32 = dict(hidden_size=32, num_hidden_layers=1, first_k_dense_replace=1, kv_lora_rank=32, qk_nope_head_dim=32,
                 v_head_dim=16, intermediate_size=32, q_lora_rank=None)
V2 = LATENT | dict(norm_topk_prob=False, scoring_func="softmax", topk_method="group_limited_greedy",
                   rope_scaling=YARN | dict(mscale=0.707, mscale_all_dim=0.707))
V3 = LATENT | dict(scoring_func="sigmoid", rope_scaling=YARN | dict(mscale=1.0, mscale_all_dim=1.0))
WINDOWS = ["sliding_attention", "full_attention"]
OSS = dict(num_hidden_layers=2, head_dim=12, num_local_experts=3, num_experts_per_tok=2, sliding_window=3,
           rope_scaling=YARN | dict(truncate=False))
GEMMA4 = dict(num_hidden_layers=2, layer_types=WINDOWS, sliding_window=3, head_dim=4, global_head_dim=12,
              hidden_size_per_layer_input=0, num_kv_shared_layers=0, moe_intermediate_size=None,
              rope_parameters=dict(sliding_attention=dict(rope_type="default", rope_theta=30.0),
                                   full_attention=dict(rope_type="proportional", rope_theta=100.0,
                                                       partial_rotary_factor=0.34)))
SECTIONS = dict(rope_type="default", rope_theta=100.0, mrope_section=[1, 1, 0], mrope_interleaved=True)
VL = dict(head_dim=4, rope_parameters=SECTIONS)
DELTA = dict(num_hidden_layers=2, layer_types=["linear_attention", "full_attention"], head_dim=8,
             linear_conv_kernel_dim=3, linear_num_key_heads=2, linear_num_value_heads=6, linear_key_head_dim=4,
             linear_value_head_dim=3, partial_rotary_factor=0.5)
DELTA_32 = dict(hidden_size=32, intermediate_size=32, head_dim=16, linear_value_head_dim=16)
SHARED = EXPERTS | dict(shared_expert_intermediate_size=10)
GRANITE = dict(num_hidden_layers=2, layer_types=["mamba", "attention"], mamba_n_heads=4, mamba_d_head=8,
               mamba_expand=2, mamba_d_state=5, mamba_n_groups=1, mamba_d_conv=3, mamba_chunk_size=4,
               shared_intermediate_size=10, position_embedding_type="nope", attention_multiplier=0.6,
               embedding_multiplier=3.0, residual_multiplier=0.4, logits_scaling=2.0)
NEMOTRON = dict(num_hidden_layers=3, head_dim=6, mamba_num_heads=8, mamba_head_dim=8, ssm_state_size=3, n_groups=2,
                conv_kernel=3, chunk_size=4, layer_norm_epsilon=0.01)
LFM = dict(num_hidden_layers=2, layer_types=["conv", "full_attention"], conv_L_cache=4, norm_eps=0.01)

MODELS |= {
    "deepseek2": model("deepseek_v2", **V2),
    "deepseek2-older": model("deepseek_v2", **V2 | dict(q_lora_rank=None, n_group=1, topk_method="greedy")),
    "deepseek2-v3": model("deepseek_v3", **V3),
    "deepseek2-v3-q8_0": model("deepseek_v3", **V3 | LATENT_32),
    "deepseek2-glm": model("glm4_moe_lite", **LATENT),
    "gemma4": model("gemma4_text", **GEMMA4 | dict(num_hidden_layers=4, layer_types=WINDOWS * 2,
        num_kv_shared_layers=2, use_double_wide_mlp=True, hidden_size_per_layer_input=3, vocab_size_per_layer_input=23,
        final_logit_softcapping=2.0)),
    "gemma4-experts": model("gemma4_text", **GEMMA4 | dict(enable_moe_block=True, num_experts=3, top_k_experts=2,
        moe_intermediate_size=4, attention_k_eq_v=True, num_key_value_heads=2, num_global_key_value_heads=1)),
    "gemma4-fused": model("gemma4_text", **GEMMA4),
    "glm4moe": model("glm4_moe", **GROUPED, num_hidden_layers=2, first_k_dense_replace=1, head_dim=12,
        attention_bias=True, use_qk_norm=True, partial_rotary_factor=0.5, num_nextn_predict_layers=1),
    "gpt-oss": model("gpt_oss", **OSS),
    "gpt-oss-q8_0": model("gpt_oss", **OSS | dict(hidden_size=32, intermediate_size=32, num_experts_per_tok=3,
        rope_scaling=dict(rope_type="default"))),
    "granitehybrid": model("granitemoehybrid", **GRANITE, num_local_experts=3, num_experts_per_tok=2),
    "granitehybrid-q8_0": model("granitemoehybrid", **GRANITE | dict(hidden_size=32, mamba_d_head=16,
        shared_intermediate_size=32, num_local_experts=0, num_experts_per_tok=0)),
    "lfm2": model("lfm2", **LFM, block_ff_dim=20, block_auto_adjust_ff_dim=True, block_ffn_dim_multiplier=1.0,
        block_multiple_of=4),
    "lfm2moe": model("lfm2_moe", **LFM | EXPERTS, num_dense_layers=1),
    "llama4": model("llama4_text", num_hidden_layers=4, hidden_size=8, head_dim=6, intermediate_size=4,
        intermediate_size_mlp=6, num_local_experts=3, num_experts_per_tok=1, interleave_moe_layer_step=2,
        rope_scaling=LLAMA3 | dict(original_max_position_embeddings=32)),
    "nemotron_h": model("nemotron_h", **NEMOTRON, hybrid_override_pattern="M*-"),
    "nemotron_h_moe": model("nemotron_h", **NEMOTRON | GROUPED, hybrid_override_pattern="ME*",
        moe_shared_expert_intermediate_size=10, moe_latent_size=8),
    "qwen35": model("qwen3_5_text", **DELTA),
    "qwen35-joined": model("qwen3_5_text", **DELTA),
    "qwen35-q8_0": model("qwen3_5_text", **DELTA | DELTA_32),
    "qwen35moe-fused": model("qwen3_5_moe_text", **DELTA | SHARED),
    "qwen3next": model("qwen3_next", **DELTA | SHARED),
    "qwen3next-older": model("qwen3_next", **DELTA | SHARED),
    "qwen3vl": multimodal("qwen3_vl", VL),
    "qwen3vlmoe": multimodal("qwen3_vl_moe", VL | EXPERTS | dict(moe_intermediate_size=4)),
}
del MODELS["qwen35moe-fused"]["intermediate_size"]
for config in MODELS.values():
    if config["model_type"] in ("phi", "starcoder2", "nemotron_h", "lfm2", "lfm2_moe"):
        del config["rms_norm_eps"]

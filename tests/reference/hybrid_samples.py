"""The samples of the families with layers that keep a state."""

from functools import partial

from model_samples import EXPERTS, FAINT_TOKENS, GENTLE_NORMS, GQA, Sample, model, without

SLOW_DECAY = {"A_log": 2}  # Or no head would remember more than a few tokens.
# These mixers multiply several projections, and a state carries an expert's flip on to all later tokens. Where branches
# outweigh the residual, that magnifies the rounding of the narrow dtypes many times.
STEADY = {"embed_tokens": 7, "embeddings": 7, "out_proj": 0.4, "down_proj": 0.4, "w2": 0.4}
QWEN_NORMS = GENTLE_NORMS | {"linear_attn.norm": 2.5}
granite = partial(Sample, boost=SLOW_DECAY)  # Its multipliers do the same.
hybrid = partial(Sample, boost=SLOW_DECAY | STEADY)
qwen = partial(Sample, boost=SLOW_DECAY | STEADY | QWEN_NORMS)
tied = partial(Sample, boost=SLOW_DECAY | QWEN_NORMS | FAINT_TOKENS)


def multimodal(model_type, text, **keys):
    vision = dict(depth=1, hidden_size=8, intermediate_size=8, num_heads=2, num_position_embeddings=4, patch_size=2)
    text_config = model(f"{model_type}_text", text)
    return dict(model_type=model_type, text_config=text_config, vision_config=vision | dict(out_hidden_size=48)) | keys


# fmt: off
THREE = GQA | dict(num_hidden_layers=3, intermediate_size=36)
LINEAR_FIRST = ["linear_attention", "full_attention", "linear_attention"]
DELTA = THREE | dict(head_dim=16, linear_num_key_heads=3, linear_num_value_heads=6, linear_key_head_dim=9,
                     linear_value_head_dim=10)
SHARED = EXPERTS | dict(moe_intermediate_size=20, shared_expert_intermediate_size=28)
SECTIONS = dict(rope_type="default", rope_theta=1000.0, partial_rotary_factor=0.5, mrope_section=[2, 1, 1],
                mrope_interleaved=True)
DELTA_3_5 = DELTA | dict(layer_types=LINEAR_FIRST, rope_parameters=SECTIONS, attn_output_gate=True)
NARROW = dict(hidden_size=16, intermediate_size=20)  # The class supplies the heads.

GRANITE = THREE | dict(mamba_n_heads=6, mamba_d_state=10, mamba_chunk_size=16, shared_intermediate_size=28,
                       embedding_multiplier=3.0, attention_multiplier=0.25, residual_multiplier=0.6, logits_scaling=1.5)
NEMOTRON = without(THREE, "num_hidden_layers") | dict(head_dim=12, mamba_num_heads=6, mamba_head_dim=10,
                                                      ssm_state_size=9, chunk_size=16)
ROUTED = dict(n_routed_experts=6, moe_intermediate_size=20, moe_shared_expert_intermediate_size=28)
LFM = THREE | dict(layer_types=["conv", "full_attention", "conv"])

SAMPLES = {
    "qwen3-next": qwen(model("qwen3_next", DELTA | SHARED, full_attention_interval=2, rope_theta=1000.0,
        partial_rotary_factor=0.5), 37),
    "qwen3-next-options": qwen(model("qwen3_next", DELTA | SHARED, layer_types=LINEAR_FIRST, attention_bias=True,
        linear_num_key_heads=1, linear_num_value_heads=3, linear_value_head_dim=40, linear_conv_kernel_dim=2,
        hidden_act="gelu", norm_topk_prob=False, mlp_only_layers=[0, 1],
        rope_parameters=dict(rope_type="default", rope_theta=500.0))),
    "qwen3.5": qwen(multimodal("qwen3_5", DELTA_3_5), 37),
    "qwen3.5-tied": tied(multimodal("qwen3_5", DELTA_3_5 | dict(tie_word_embeddings=True), tie_word_embeddings=True)),
    "qwen3.5-text-defaults": qwen(model("qwen3_5_text", NARROW, num_hidden_layers=2, full_attention_interval=2), 12),
    "qwen3.5-text-long": qwen(model("qwen3_5_text", DELTA, num_hidden_layers=4, linear_num_value_heads=3), 150),
    "qwen3.5-moe": qwen(multimodal("qwen3_5_moe", without(DELTA_3_5, "intermediate_size") | SHARED), 37),
    "qwen3.5-moe-text": qwen(model("qwen3_5_moe_text", DELTA | SHARED, num_hidden_layers=1)),

    "granite-hybrid": granite(model("granitemoehybrid", GRANITE, layer_types=["mamba", "attention", "mamba"],
        position_embedding_type="nope", num_local_experts=5, intermediate_size=20, mamba_d_head=16), 37),
    "granite-hybrid-dense": granite(model("granitemoehybrid", GRANITE, layer_types=LINEAR_FIRST, num_local_experts=0,
        num_experts_per_tok=0, position_embedding_type="rope", rope_theta=1000.0, attention_bias=True,
        mamba_n_groups=2, mamba_expand=1, mamba_d_head="auto", mamba_d_conv=3, mamba_conv_bias=False,
        mamba_proj_bias=True, time_step_limit=[0.4, 0.9])),
    "granite-hybrid-defaults": granite(model("granitemoehybrid", NARROW, hidden_size=64, num_attention_heads=2,
        num_hidden_layers=1, mamba_chunk_size=4), 12),

    "nemotron-h": hybrid(model("nemotron_h", NEMOTRON | ROUTED, hybrid_override_pattern="ME*M-", num_hidden_layers=5,
        n_groups=3, routed_scaling_factor=1.5, time_step_limit=[0.0, {"__float__": "Infinity"}]), 37),
    "nemotron-h-dense": hybrid(model("nemotron_h", NEMOTRON, layers_block_type=["mamba", "mlp", "attention", "mamba"],
        mamba_n_groups=6, mamba_d_conv=2, mamba_conv_bias=False, use_bias=True, mlp_bias=True, mlp_hidden_act="gelu",
        mamba_hidden_act="relu", mamba_dt_limit=[0.3, 1.0], layer_norm_epsilon=0.01)),
    "nemotron-h-latent": hybrid(model("nemotron_h", NEMOTRON | ROUTED, mamba_num_heads=8, moe_latent_size=24, n_group=3,
        topk_group=2, norm_topk_prob=False)),

    "lfm2": hybrid(model("lfm2", LFM, block_ff_dim=100, block_multiple_of=12, block_ffn_dim_multiplier=0.9,
        tie_word_embeddings=False), 37),
    "lfm2-options": tied(model("lfm2", THREE, hidden_size=60, full_attn_idxs=[2], conv_bias=True, conv_L_cache=5,
        block_auto_adjust_ff_dim=False, norm_eps=0.01, rope_theta=1000.0)),
    "lfm2-moe": hybrid(model("lfm2_moe", LFM | EXPERTS, num_dense_layers=1, routed_scaling_factor=1.5,
        tie_word_embeddings=False), 37),
}

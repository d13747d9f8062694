"""The samples of DeepSeek, GLM-4-MoE, gpt-oss, Gemma 4, Llama 4 and Qwen3-VL."""

from model_samples import ALTERNATING, GQA, THREE, TOWER, YARN, eager, model, without

# fmt: off
MLA = THREE | dict(num_attention_heads=3, num_key_value_heads=3, kv_lora_rank=20, q_lora_rank=28, qk_nope_head_dim=13,
                   qk_rope_head_dim=8, v_head_dim=10, num_hidden_layers=2)
ROUTED = dict(n_routed_experts=6, num_experts_per_tok=2, moe_intermediate_size=20, first_k_dense_replace=1)
GROUPED = ROUTED | dict(n_routed_experts=12, num_experts_per_tok=3, n_group=4, topk_group=2)
STRETCHED = YARN | dict(type="yarn", mscale=1.3, mscale_all_dim=0.707)
BARE_MLA = dict(hidden_size=24, intermediate_size=20, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
OSS = GQA | dict(intermediate_size=36, head_dim=12, num_local_experts=5, num_experts_per_tok=2, sliding_window=5)
GEMMA4 = GQA | dict(intermediate_size=36, head_dim=8, global_head_dim=16, sliding_window=5,
                    layer_types=ALTERNATING[:2], hidden_size_per_layer_input=0)
SHARING = dict(num_hidden_layers=5, num_kv_shared_layers=2, use_double_wide_mlp=True, hidden_size_per_layer_input=10,
               layer_types=[*ALTERNATING[:3], *ALTERNATING[:2]], vocab_size_per_layer_input=101)
GEMMA4_ROPE = dict(sliding_attention=dict(rope_type="default", rope_theta=100.0),
                   full_attention=dict(rope_type="proportional", rope_theta=1000.0, partial_rotary_factor=0.4,
                                       factor=2.0))
LLAMA4 = THREE | dict(head_dim=8, intermediate_size=28, intermediate_size_mlp=36, num_local_experts=5)
VL = GQA | dict(head_dim=8, rope_scaling=dict(rope_type="default", mrope_interleaved=True, mrope_section=[2, 1, 1]))
VL_TOWER = dict(depth=1, hidden_size=8, intermediate_size=12, num_heads=2, out_hidden_size=48, patch_size=2,
                num_position_embeddings=4, deepstack_visual_indexes=[])
LLAMA4_TOWER = TOWER | dict(intermediate_size=32, vision_output_dim=8, projector_input_dim=8, projector_output_dim=8)

STACKS = {"experts.gate_up_proj": 7, "experts.down_proj": 6, "proj_bias": 0.3}  # Their spread counts the outputs too.
# In the narrow dtypes a router may flip. Where the experts outweigh the residual, that spoils all later tokens too.
STEADY = STACKS | {"embed_tokens": 7, "mlp.experts.down_proj": 0.15}
GEMMA4_SCALES = STACKS | {"embed_tokens.": 0.3, "q_norm": 0.4, "layer_scalar": 0.7}


def wrapped(model_type, text, **keys):
    return dict(model_type=model_type, text_config=dict(vocab_size=101) | text, eos_token_id=2) | keys


SAMPLES = {
    "deepseek-v2": eager(model("deepseek_v2", MLA | ROUTED, q_lora_rank=None, qk_nope_head_dim=12,
        rope_scaling=STRETCHED)),
    "deepseek-v2-groups": eager(model("deepseek_v2", MLA | GROUPED, topk_method="group_limited_greedy",
        routed_scaling_factor=3.0, attention_bias=True, rms_norm_eps=0.05, qk_nope_head_dim=6)),
    "deepseek-v3": eager(model("deepseek_v3", MLA | GROUPED, rope_scaling=STRETCHED)),
    "deepseek-v3-defaults": eager(model("deepseek_v3", BARE_MLA)),
    "deepseek-v3-long": eager(model("deepseek_v3", MLA, vocab_size=13, kv_lora_rank=150, v_head_dim=16,
        num_attention_heads=5, num_key_value_heads=5, max_position_embeddings=512, rope_interleave=False), 330),
    "kimi-k2": eager(model("kimi_k2", MLA | ROUTED, n_group=1, topk_group=1, norm_topk_prob=False),
        reference_config=model("deepseek_v3", MLA | ROUTED, n_group=1, topk_group=1, norm_topk_prob=False)),
    "glm4-moe": eager(model("glm4_moe", GQA | ROUTED, head_dim=12, attention_bias=True, use_qk_norm=True)),
    "glm4-moe-groups": eager(model("glm4_moe", GQA | GROUPED, n_shared_experts=2, routed_scaling_factor=2.0)),
    "glm4-moe-lite": eager(model("glm4_moe_lite", MLA | without(ROUTED, "first_k_dense_replace"), v_head_dim=20)),
    "glm4-moe-lite-layers": eager(model("glm4_moe_lite", MLA | ROUTED, mlp_layer_types=["sparse", "dense"],
        rope_parameters=dict(rope_type="default", rope_theta=300.0))),

    "gpt-oss": eager(model("gpt_oss", OSS, swiglu_limit=1.25, swiglu_alpha=1.3, rope_theta=1000.0,
        rope_scaling=YARN | dict(rope_type="yarn", truncate=False)), boost=STEADY),
    "gpt-oss-defaults": eager(model("gpt_oss", dict(hidden_size=24, intermediate_size=8, num_hidden_layers=2,
        num_attention_heads=8, num_local_experts=6)), boost=STACKS | {"gate_up_proj": 4}),
    "gpt-oss-many": eager(model("gpt_oss", OSS, hidden_size=2056, intermediate_size=4, num_hidden_layers=1,
        num_local_experts=130, vocab_size=29), 12, boost={"down_proj": 40}),  # A router that the ranks share.

    "gemma4": eager(model("gemma4_text", GEMMA4, final_logit_softcapping=3.0), boost=GEMMA4_SCALES),
    "gemma4-e": eager(model("gemma4_text", GEMMA4 | SHARING, rope_parameters=GEMMA4_ROPE), boost=GEMMA4_SCALES),
    "gemma4-moe": eager(model("gemma4_text", GEMMA4, enable_moe_block=True, num_experts=5, top_k_experts=2,
        moe_intermediate_size=20, attention_k_eq_v=True, num_global_key_value_heads=3), boost=GEMMA4_SCALES),
    "gemma4-multimodal": eager(wrapped("gemma4", without(GEMMA4, "global_head_dim") | dict(model_type="gemma4_text",
        per_layer_config={"01": dict(head_dim=24, num_key_value_heads=1)}), vision_config=None), boost=GEMMA4_SCALES),
    "gemma4-unified": eager(model("gemma4_unified_text", without(GEMMA4, "layer_types", "hidden_size_per_layer_input"),
        attention_k_eq_v=True, num_global_key_value_heads=1),
        boost=GEMMA4_SCALES | {"k_norm": 0.5, "pre_feedforward": 0.4, "post_feedforward": 0.5}),

    "llama4": eager(model("llama4_text", LLAMA4, attention_chunk_size=7, no_rope_layers=[1, 0, 1], floor_scale=4,
        attn_scale=0.3, moe_layers=[1, 2], num_experts_per_tok=2), boost=STACKS),
    "llama4-long": eager(model("llama4_text", LLAMA4, vocab_size=13, num_hidden_layers=2, attention_chunk_size=100,
        no_rope_layer_interval=2, no_rope_layers=[], interleave_moe_layer_step=2, use_qk_norm=False), 230,
        boost=STACKS),
    "llama4-multimodal": eager(wrapped("llama4", LLAMA4 | dict(model_type="llama4_text", num_hidden_layers=1),
        vision_config=LLAMA4_TOWER), boost=STACKS),

    "qwen3-vl": eager(wrapped("qwen3_vl", VL | dict(model_type="qwen3_vl_text"), vision_config=VL_TOWER)),
    "qwen3-vl-moe": eager(wrapped("qwen3_vl_moe", VL | dict(model_type="qwen3_vl_moe_text", num_experts=5,
        num_experts_per_tok=2, moe_intermediate_size=20), vision_config=VL_TOWER), boost=STEADY),
}
TRAINED = ["glm4-moe", "glm4-moe-groups", "gpt-oss", "gemma4-e", "gemma4-moe", "gemma4-unified", "llama4", "qwen3-vl",
           "qwen3-vl-moe"]

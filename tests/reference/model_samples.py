"""The samples that make_models.py writes. Configs are stored as they stand here, so a key left out tests a default.

The shapes are awkward on purpose: odd head counts, a prime vocabulary, widths that fill no vector.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from transformers.models.mpt.modeling_mpt import build_mpt_alibi_tensor


@dataclass
class Sample:
    config: dict
    length: int = 24
    reference_config: dict | None = None  # The same model, for a spelling that transformers does not read.
    authors: str = ""  # Whose code runs it, if transformers has none.
    own_head: bool = False  # The checkpoint stores a head, though transformers would tie it.
    stepwise: bool = False  # Each row of logits comes from its own pass over the tokens so far.
    boost: dict[str, float] = field(default_factory=dict)  # Scales the tensors whose names hold a key.
    tokens: dict[int, int] = field(default_factory=dict)  # Ids at given positions.
    patch: Callable | None = None  # Adds an option that the reference code lacks.
    note: str = ""  # What the reference then is.
    attention: str | None = None  # transformers' implementation, if not its default.
    renames: dict[str, str] = field(default_factory=dict)  # Patterns in the names that transformers saves.
    computed: tuple[str, ...] = ()  # Words in the names of tensors that are left out, as transformers makes them.

    def stored_name(self, name):
        for pattern, replacement in self.renames.items():
            name = re.sub(pattern, replacement, name)
        return name


eager = partial(Sample, attention="eager")  # SDPA drops soft caps.


def model(model_type, sizes, **keys):
    return (
        {"model_type": model_type, "vocab_size": 101, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        | sizes
        | keys
    )


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def gemma3(text, **keys):
    vision = TOWER | dict(model_type="siglip_vision_model", vision_use_head=False)
    parts = dict(text_config=dict(model_type="gemma3_text", vocab_size=101) | text, vision_config=vision)
    return dict(model_type="gemma3", eos_token_id=2, mm_tokens_per_image=4) | parts | keys


def mistral3(text, **keys):
    vision = TOWER | dict(model_type="pixtral", head_dim=4)
    return dict(model_type="mistral3", text_config=dict(vocab_size=101) | text, vision_config=vision) | keys


def normalize_head(reference):
    reference.lm_head.weight.copy_(torch.nn.functional.normalize(reference.lm_head.weight))


def mpt_options(reference):
    reference.transformer.build_mpt_alibi_tensor = partial(build_mpt_alibi_tensor, alibi_bias_max=16)
    reference.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits * 48**-0.5)


def chatglm_base(reference):
    rotary = reference.transformer.rotary_pos_emb
    rotary.forward_impl = partial(rotary.forward_impl, base=10000 * 50)


# fmt: off
MHA = dict(hidden_size=48, intermediate_size=100, num_hidden_layers=2, num_attention_heads=6)
GQA = MHA | dict(num_key_value_heads=2, max_position_embeddings=256)
DEEP = GQA | dict(num_hidden_layers=4, intermediate_size=36)
WIDE = GQA | dict(hidden_size=264, intermediate_size=700, head_dim=80, max_position_embeddings=1024)
ROPE = GQA | dict(num_hidden_layers=1, head_dim=16, vocab_size=53)
GPT2 = dict(n_embd=40, n_head=5, n_layer=2, n_positions=128)
FALCON = dict(hidden_size=72, num_attention_heads=9, num_hidden_layers=2)
REFINED_WEB = dict(hidden_size=72, n_head=9, n_layer=2, alibi=False, bias=False, parallel_attn=True)
T5 = dict(d_model=40, d_kv=12, d_ff=70, num_heads=5, num_layers=2, decoder_start_token_id=0)
SHORT_T5 = T5 | dict(num_decoder_layers=3, relative_attention_num_buckets=8, relative_attention_max_distance=20)
OPT = dict(hidden_size=40, num_attention_heads=5, ffn_dim=90, num_hidden_layers=2, max_position_embeddings=128)
NEOX = MHA | dict(num_attention_heads=3)
MPT = dict(d_model=48, n_heads=6, n_layers=2, max_seq_len=128)
EXPERTS = dict(num_experts=5, num_experts_per_tok=2, moe_intermediate_size=36)
BAICHUAN = MHA | dict(tie_word_embeddings=False)
CHATGLM = dict(model_type="chatglm", padded_vocab_size=101, hidden_size=48, ffn_hidden_size=100, num_layers=2,
               num_attention_heads=6, kv_channels=8, multi_query_attention=True, multi_query_group_num=2,
               seq_length=256, original_rope=True, tie_word_embeddings=False, eos_token_id=2, pad_token_id=0)
YUAN = MHA | dict(max_position_embeddings=256, tie_word_embeddings=True, causal_mask=True, use_flash_attention=False,
                  use_loss_mask=False, eod_token=2, sep_token=1, reset_attention_mask=True, reset_position_ids=True)
DOCUMENT_ENDS = {3: 2, 14: 2, 15: 2}
THREE = DEEP | dict(num_hidden_layers=3)
GEMMA = THREE | dict(head_dim=12, query_pre_attn_scalar=20, sliding_window=5)
BARE = dict(hidden_size=40, intermediate_size=36, num_hidden_layers=2)  # The class supplies the heads.
TOWER = dict(hidden_size=8, intermediate_size=12, num_hidden_layers=1, num_attention_heads=2, image_size=8,
             patch_size=2)
NEO = dict(hidden_size=40, num_heads=5, num_layers=2, max_position_embeddings=128)

GENTLE_NORMS = {"norm": 0.4}  # For gains of 1 + w.
FAINT_TOKENS = GENTLE_NORMS | {"embed_tokens": 0.4}  # Or a tied head of few rows only repeats its input.
UNSCALED = {"q_proj": 0.35}  # For scores that nothing divides by the root of the head size.
SIGLIP = {r"^vision_tower\.(?!vision_model)": "vision_tower.vision_model."}
MODULE_NAMES = {r"^language_model\.model\.": "model.language_model.", r"^language_model\.lm_head": "lm_head",
                r"^(vision_tower|multi_modal_projector)": r"model.\1"}

LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
              original_max_position_embeddings=32)
YARN = dict(factor=4.0, original_max_position_embeddings=64)
LONG = dict(short_factor=[1.0, 1.1, 1.3, 1.7], long_factor=[1.5, 3.0, 9.0, 20.0])
PHI3_LONG = GQA | dict(original_max_position_embeddings=8)
WINDOW = dict(use_sliding_window=True, sliding_window=4)
ALTERNATING = ["sliding_attention", "full_attention"] * 2
FULL_FIRST = ["full_attention", "sliding_attention", "sliding_attention"]
LINEAR = dict(rope_type="linear", factor=8.0)
TEMPERED = dict(rope_type="yarn", type="yarn", rope_theta=1000.0, factor=16.0, original_max_position_embeddings=7,
                beta_fast=32.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.4)
MINISTRAL = GQA | dict(head_dim=12, max_position_embeddings=112, rope_parameters=TEMPERED, sliding_window=None)

SAMPLES = {
    # One for each family, as it is most often published.
    "llama": Sample(model("llama", GQA, num_attention_heads=4, head_dim=16, attention_bias=True, mlp_bias=True), 37),
    "mistral": Sample(model("mistral", GQA, sliding_window=None), 37),
    "mixtral": Sample(model("mixtral", GQA, num_local_experts=5, intermediate_size=44), 37),
    "gpt2": Sample(model("gpt2", GPT2), 37),
    "bloom": Sample(model("bloom", dict(n_embed=48, num_attention_heads=6, n_layer=2, pretraining_tp=2)), 37),
    "falcon-7b": Sample(model("falcon", FALCON, hidden_size=56, num_attention_heads=7, num_kv_heads=7), 37),
    "falcon-40b": Sample(model("falcon", FALCON, num_kv_heads=3, new_decoder_architecture=True), 37),
    "falcon-rw": Sample(model("falcon", FALCON, alibi=True, bias=True, multi_query=False, parallel_attn=False), 37),
    "starcoder": Sample(model("gpt_bigcode", GPT2, n_head=4), 37),
    "starcoder2": Sample(model("starcoder2", GQA, sliding_window=9), 37),
    "baichuan-7b": Sample(model("baichuan", BAICHUAN, max_position_embeddings=256), 37, authors="baichuan-7b"),
    "baichuan-13b": Sample(model("baichuan", BAICHUAN, model_max_length=256), 37, authors="baichuan-13b"),
    "yuan": Sample(model("yuan", YUAN), 37, authors="yuan", tokens=DOCUMENT_ENDS),
    "t5": Sample(model("t5", SHORT_T5), 37),
    "flan-t5": Sample(model("t5", SHORT_T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False), 37,
        own_head=True),
    "qwen2": Sample(model("qwen2", GQA, sliding_window=4, max_window_layers=1, use_sliding_window=False), 37),
    "qwen2-moe": Sample(model("qwen2_moe", GQA | EXPERTS, shared_expert_intermediate_size=52), 37),
    "qwen3": Sample(model("qwen3", GQA, head_dim=16, tie_word_embeddings=True), 37),
    "qwen3-moe": Sample(model("qwen3_moe", GQA | EXPERTS, head_dim=16, norm_topk_prob=True, mlp_only_layers=[0]), 37),
    "opt": Sample(model("opt", OPT), 37),
    "opt-350m": Sample(model("opt", OPT, do_layer_norm_before=False, word_embed_proj_dim=20), 37),
    "gptj": Sample(model("gptj", GPT2, rotary_dim=4), 37),
    "codegen": Sample(model("codegen", GPT2, n_embd=64, n_head=8, rotary_dim=4), 37),
    "pythia": Sample(model("gpt_neox", NEOX), 37),
    "redpajama": Sample(model("gpt_neox", NEOX, use_parallel_residual=False, rotary_pct=1.0, rotary_emb_base=500), 37),
    "mpt": Sample(model("mpt", MPT), 37),
    "phi": Sample(model("phi", MHA), 37),
    "phi3": Sample(model("phi3", GQA), 37),
    "chatglm": Sample(CHATGLM | dict(add_qkv_bias=True), 37, authors="chatglm"),
    "gemma2": eager(model("gemma2", GEMMA, hidden_act="gelu_pytorch_tanh", hidden_activation="gelu_pytorch_tanh",
        attn_logit_softcapping=1.5, final_logit_softcapping=2.5, rope_theta=10000.0), 37, boost=GENTLE_NORMS),
    "gemma3-text": eager(model("gemma3_text", GEMMA, num_key_value_heads=1, sliding_window_pattern=2, rope_theta=5000.0,
        rope_local_base_freq=100.0, rope_scaling=None, attn_logit_softcapping=None, final_logit_softcapping=None), 37,
        boost=GENTLE_NORMS),
    "gemma3": eager(gemma3(BARE | dict(num_hidden_layers=6, rope_scaling=LINEAR, sliding_window=5)), 37,
        boost=GENTLE_NORMS, renames=SIGLIP),
    "olmo2": eager(model("olmo2", GQA, rms_norm_eps=1e-6, rope_theta=500000, rope_scaling=None), 37),
    "olmo3": eager(model("olmo3", THREE, sliding_window=5, layer_types=ALTERNATING[:3], rope_theta=500000,
        rope_scaling=YARN | dict(rope_type="yarn", attention_factor=1.2, beta_fast=32, beta_slow=1)), 37),
    "granite": eager(model("granite", GQA, attention_multiplier=0.125, embedding_multiplier=3.0, logits_scaling=8.0,
        residual_multiplier=0.6, rms_norm_eps=1e-5, rope_theta=1e7, tie_word_embeddings=True), 37),
    "smollm3": eager(model("smollm3", THREE, no_rope_layers=[1, 0, 1], no_rope_layer_interval=4, rope_theta=5e6,
        layer_types=["full_attention"] * 3, use_sliding_window=False, sliding_window=None), 37),
    "glm": eager(model("glm", GQA, head_dim=12, attention_bias=True, partial_rotary_factor=0.5), 37),
    "ministral3": eager(model("ministral3", MINISTRAL), 37),
    "gpt-neo": eager(model("gpt_neo", NEO, attention_types=[[["global", "local"], 1]], intermediate_size=None,
        attention_layers=["global", "local"], window_size=5), 37, boost=UNSCALED),
    "openai-gpt": eager(model("openai-gpt", GPT2, afn="gelu", n_ctx=128), 37),

    # Long and wide enough to cross key spans, pages, blocks of K and quantisation groups.
    "wide": Sample(model("mistral", WIDE, sliding_window=300), 600),
    "wide-moe": Sample(model("mixtral", WIDE, num_local_experts=5, intermediate_size=148, vocab_size=53), 600),
    "long-t5": Sample(model("t5", T5, vocab_size=29, num_layers=1), 300),
    "long-bloom": Sample(model("bloom", dict(hidden_size=48, n_head=6, n_layer=1, vocab_size=29)), 300),
    "long-falcon-rw": Sample(model("falcon", FALCON, alibi=True, parallel_attn=False, vocab_size=29), 300),
    "long-yuan": Sample(model("yuan", YUAN, vocab_size=29, max_position_embeddings=512), 300, authors="yuan",
        tokens={70: 2, 270: 2}),
    "gemma2-long": eager(model("gemma2", GEMMA, vocab_size=29, num_hidden_layers=2, max_position_embeddings=512,
        sliding_window=70, attn_logit_softcapping=1.5, final_logit_softcapping=2.5), 300, boost=FAINT_TOKENS),
    "gemma3-text-long": eager(model("gemma3_text", GEMMA, vocab_size=29, max_position_embeddings=512,
        sliding_window=261, sliding_window_pattern=2, rope_scaling=LINEAR), 300, boost=FAINT_TOKENS),

    # Head counts and widths that other engines got wrong.
    "seven-heads": Sample(model("llama", MHA, hidden_size=56, num_attention_heads=7, head_dim=None)),
    "eight-over-four-heads": Sample(model("llama", GQA, num_attention_heads=8, num_key_value_heads=4)),
    "own-head-size": Sample(model("llama", GQA, hidden_size=40, num_attention_heads=4, head_dim=16)),
    "t5-huge-activations": Sample(model("t5", SHORT_T5), boost={"Dense.wi": 1000, "Dense.wo": 200}),

    # Rotary scalings.
    "rope-linear": Sample(model("llama", ROPE, rope_scaling=dict(type="linear", factor=4.0))),
    "rope-dynamic": Sample(model("llama", ROPE, max_position_embeddings=24, rope_scaling=dict(type="dynamic",
        factor=2.0))),
    "rope-llama3": Sample(model("llama", ROPE, tie_word_embeddings=True, rope_theta=500000.0, rope_scaling=LLAMA3)),
    "rope-yarn": Sample(model("qwen2", ROPE, rope_theta=1000.0, rope_scaling=YARN | dict(type="yarn"))),
    "rope-yarn-tuned": Sample(model("llama", ROPE, rope_parameters=YARN | dict(rope_type="yarn", rope_theta=100.0,
        beta_fast=8.0, beta_slow=2.0, mscale=1.5, mscale_all_dim=0.5, truncate=False))),
    "rope-yarn-attention-factor": Sample(model("llama", ROPE, rope_scaling=dict(rope_type="yarn", factor=2.0,
        attention_factor=1.3))),
    "rope-long": Sample(model("phi3", PHI3_LONG, rope_scaling=LONG | dict(type="longrope")), stepwise=True),
    "rope-long-partial": Sample(model("phi3", PHI3_LONG, num_attention_heads=4, partial_rotary_factor=0.75, head_dim=8,
        hidden_size=32, tie_word_embeddings=True, rope_scaling=dict(type="longrope", short_factor=[1.0, 1.2, 1.5],
        long_factor=[2.0, 4.0, 9.0], attention_factor=1.2)), stepwise=True),

    # Windows.
    "mistral-window": Sample(model("mistral", GQA, sliding_window=4)),
    "mistral-layer-types": Sample(model("mistral", DEEP, head_dim=8, sliding_window=4, layer_types=ALTERNATING)),
    "mixtral-window": Sample(model("mixtral", GQA, num_experts=3, num_experts_per_tok=1, sliding_window=5)),
    "phi3-window": Sample(model("phi3", GQA, sliding_window=5)),
    "qwen2-window": Sample(model("qwen2", DEEP | WINDOW, max_window_layers=3)),
    "qwen3-layer-types": Sample(model("qwen3", DEEP | WINDOW, head_dim=8, attention_bias=True,
        layer_types=ALTERNATING)),
    "qwen2-moe-window": Sample(model("qwen2_moe", DEEP | WINDOW | EXPERTS, max_window_layers=2, decoder_sparse_step=2,
                                     qkv_bias=False, norm_topk_prob=True, shared_expert_intermediate_size=20)),
    "qwen3-moe-window": Sample(model("qwen3_moe", GQA | WINDOW, num_local_experts=9, moe_intermediate_size=12)),

    # Other options and spellings.
    "mistral-defaults": Sample(model("mistral", MHA, hidden_size=64, num_attention_heads=16, hidden_act="gelu")),
    "qwen3-defaults": Sample(model("qwen3", MHA, num_attention_heads=2, num_key_value_heads=None, rms_norm_eps=0.01)),
    "gpt2-layer-scale": Sample(model("gpt2", GPT2, scale_attn_by_inverse_layer_idx=True, reorder_and_upcast_attn=True,
                                     n_inner=52, activation_function="relu", layer_norm_epsilon=0.01)),
    "gpt2-no-scale": Sample(model("gpt2", dict(hidden_size=40, num_attention_heads=5, num_hidden_layers=2,
        max_position_embeddings=32), scale_attn_weights=False, tie_word_embeddings=False)),
    "bloom-normed-residual": Sample(model("bloom", dict(hidden_size=48, n_head=6, n_layer=2),
                                          apply_residual_connection_post_layernorm=True)),
    "falcon-11b": Sample(model("falcon", FALCON, num_kv_heads=3, new_decoder_architecture=True,
        num_ln_in_parallel_attn=1, ffn_hidden_size=100, rope_theta=500042.0, tie_word_embeddings=False)),
    "refinedweb-7b": Sample(model("RefinedWebModel", REFINED_WEB, multi_query=True), reference_config=model("falcon",
        FALCON)),
    "refinedweb-40b": Sample(model("RefinedWeb", REFINED_WEB, n_head_kv=3),
                             reference_config=model("falcon", FALCON, num_kv_heads=3, new_decoder_architecture=True)),
    "starcoder-multi-head": Sample(model("gpt_bigcode", GPT2, multi_query=False, scale_attn_weights=False,
        activation_function="gelu_fast")),
    "starcoder2-no-bias": Sample(model("starcoder2", MHA, use_bias=False, norm_epsilon=0.01, rope_theta=1e5)),
    "t5-saved-by-5": Sample(model("t5", SHORT_T5, feed_forward_proj="gated-gelu", dense_act_fn="gelu_new",
        is_gated_act=True, tie_word_embeddings=True, scale_decoder_outputs=False), own_head=True),
    "t5-gated-silu": Sample(model("t5", SHORT_T5, feed_forward_proj="gated-silu", num_layers=3, num_decoder_layers=1)),
    "galactica": Sample(model("opt", OPT, enable_bias=False, layer_norm_elementwise_affine=False,
        activation_function="gelu")),
    "opt-no-final-norm": Sample(model("opt", OPT, _remove_final_layer_norm=True, num_hidden_layers=1)),
    "opt-wide-embedding": Sample(model("opt", OPT, word_embed_proj_dim=200)),
    "gpt-neox-20b": Sample(model("gpt_neox", NEOX, hidden_act="gelu_fast", attention_bias=False, rope_parameters=dict(
        rope_type="default", rope_theta=2000.0, partial_rotary_factor=0.5))),
    "mpt-clipped": Sample(model("mpt", MPT, attn_config=dict(clip_qkv=0.8, softmax_scale=0.6))),
    "mpt-storywriter": Sample(model("mpt", MPT, attn_config=dict(alibi_bias_max=16), logit_scale="inv_sqrt_d_model"),
                              patch=mpt_options, note="transformers, with `alibi_bias_max` and `logit_scale` added"),
    "phi-qk-layernorm": Sample(model("phi", GQA, hidden_size=60, qk_layernorm=True, partial_rotary_factor=0.4)),
    "baichuan2-7b": Sample(model("baichuan", BAICHUAN, max_position_embeddings=256, z_loss_weight=0),
        authors="baichuan-7b", patch=normalize_head, note="the authors' code, with version 2's normalised head added"),
    "baichuan2-13b": Sample(model("baichuan", BAICHUAN, model_max_length=256, norm_head=True), authors="baichuan-13b",
                            patch=normalize_head, note="the authors' code, with version 2's normalised head added"),
    "yuan-no-mask": Sample(model("yuan", YUAN, reset_position_ids=False), authors="yuan", tokens=DOCUMENT_ENDS),
    "chatglm-options": Sample(CHATGLM | dict(add_bias_linear=True, post_layer_norm=False,
                                             apply_residual_connection_post_layernorm=True), authors="chatglm"),
    "chatglm-32k": Sample(CHATGLM | dict(rope_ratio=50), authors="chatglm", patch=chatglm_base,
                          note="the authors' code, with `rope_ratio` added"),

    # Gemma. The first has scores and logits so large that the default caps show.
    "gemma2-defaults": eager(model("gemma2", BARE, hidden_act="relu", sliding_window_pattern=1),
        boost={"layernorm": 0.4, "q_proj": 8, "model.norm": 8}),
    "gemma2-no-caps": eager(model("gemma2", GEMMA, attn_logit_softcapping=None, final_logit_softcapping=None,
        layer_types=FULL_FIRST, attention_bias=True, hidden_activation="silu", rms_norm_eps=0.01,
        tie_word_embeddings=False, rope_parameters=LINEAR | dict(rope_theta=300.0)), boost={"layernorm": 0.4}),
    "gemma3-text-layer-types": eager(model("gemma3_text", GEMMA, layer_types=FULL_FIRST, _sliding_window_pattern=2,
        rope_parameters=dict(full_attention=YARN | dict(rope_type="yarn", rope_theta=2000.0),
        sliding_attention=dict(rope_type="linear", factor=2.0, rope_theta=50.0))), boost=GENTLE_NORMS),
    "gemma3-text-caps": eager(model("gemma3_text", GEMMA, num_hidden_layers=2, sliding_window_pattern=2,
        attn_logit_softcapping=1.5, final_logit_softcapping=2.5, attention_bias=True, hidden_activation="silu",
        rms_norm_eps=0.01, tie_word_embeddings=False), boost=GENTLE_NORMS),  # Only the final cap counts.
    "gemma3-untied": eager(gemma3(GEMMA | dict(num_hidden_layers=2, layer_types=FULL_FIRST[:2],
        tie_word_embeddings=True, final_logit_softcapping=2.5, rope_parameters=dict(full_attention=LINEAR,
        sliding_attention=dict(rope_type="default", rope_theta=50.0))), tie_word_embeddings=False, pad_token_id=5),
        boost=GENTLE_NORMS, renames=SIGLIP | MODULE_NAMES),  # The cap, the inner tie and the outer pad do not count.

    # OLMo.
    "olmo2-defaults": eager(without(model("olmo2", MHA), "pad_token_id"), tokens={8: 1}),
    "olmo2-options": eager(model("olmo2", GQA, num_key_value_heads=3, head_dim=10, attention_bias=True,
        hidden_act="gelu", rms_norm_eps=0.01, tie_word_embeddings=True,
        rope_parameters=LINEAR | dict(rope_theta=300.0))),
    "olmo3-defaults": eager(model("olmo3", MHA, num_hidden_layers=5, intermediate_size=36, sliding_window=4)),
    "olmo3-rope-by-layer": eager(model("olmo3", THREE, num_key_value_heads=3, sliding_window=4, layer_types=FULL_FIRST,
        attention_bias=True, rope_parameters=dict(full_attention=YARN | dict(rope_type="yarn", rope_theta=2000.0),
        sliding_attention=dict(rope_type="default", rope_theta=50.0)))),

    # Granite, SmolLM3 and GLM.
    "granite-defaults": eager(model("granite", MHA), boost=UNSCALED),
    "granite-biases": eager(model("granite", GQA, head_dim=12, attention_bias=True, mlp_bias=True,
        attention_multiplier=0.4, embedding_multiplier=12, residual_multiplier=0.22, logits_scaling=3,
        rope_parameters=LINEAR | dict(rope_theta=300.0))),
    "smollm3-defaults": eager(model("smollm3", MHA, num_attention_heads=8, num_hidden_layers=5, intermediate_size=36,
        sliding_window=4)),
    "smollm3-window": eager(model("smollm3", THREE | WINDOW, no_rope_layer_interval=2, attention_bias=True,
        mlp_bias=True, tie_word_embeddings=False, rope_theta=1000.0, rope_scaling=YARN | dict(type="yarn"))),
    "smollm3-layer-types": eager(model("smollm3", THREE, head_dim=12, no_rope_layers=[0, 1, 0], layer_types=FULL_FIRST,
        sliding_window=4, use_sliding_window=False, rope_parameters=dict(rope_type="default", rope_theta=300.0))),
    "glm-defaults": eager(model("glm", BARE, num_attention_heads=4), boost={"embed_tokens": 0.01}),  # Shows epsilon.
    "glm-edge": eager(model("glm", GQA, head_dim=12, attention_bias=False, partial_rotary_factor=1.0, rope_theta=300.0,
        rms_norm_eps=0.01, tie_word_embeddings=True)),
    "glm-rope-parameters": eager(model("glm", GQA, head_dim=16, hidden_act="gelu",
        rope_parameters=YARN | dict(rope_type="yarn", rope_theta=300.0, partial_rotary_factor=0.75))),

    # Ministral 3, and the folders that wrap it or Mistral. Mistral Small's has a head, but does not say so.
    "ministral3-defaults": eager(without(model("ministral3", BARE, num_attention_heads=8, num_hidden_layers=1),
        "pad_token_id"), tokens={8: 11}),
    "ministral3-window": eager(model("ministral3", MINISTRAL, sliding_window=5, tie_word_embeddings=True,
        rope_parameters=dict(rope_type="default", rope_theta=300.0, original_max_position_embeddings=4,
        llama_4_scaling_beta=0.7))),
    "ministral3-multimodal": eager(mistral3(MINISTRAL | dict(model_type="ministral3", tie_word_embeddings=True))),
    "ministral3-multimodal-untied": eager(mistral3(MINISTRAL | dict(model_type="ministral3", num_hidden_layers=1),
        tie_word_embeddings=False), renames=MODULE_NAMES),
    "mistral-multimodal": eager(mistral3(GQA | dict(model_type="mistral", head_dim=12, rope_theta=1e9,
        sliding_window=None)), own_head=True),

    # The first Qwen, and Arctic.
    "qwen1": Sample(model("qwen", MHA, kv_channels=8, seq_length=64, rotary_emb_base=300, fp32=True,
        use_flash_attn=False, tie_word_embeddings=False), authors="qwen"),
    "arctic": Sample(model("arctic", GQA, intermediate_size=36, num_local_experts=5, num_experts_per_tok=2,
        moe_layer_frequency=1, parallel_attn_mlp_res=True, tie_word_embeddings=False), authors="arctic"),
    "arctic-defaults": Sample(model("arctic", GQA, intermediate_size=20, tie_word_embeddings=False), authors="arctic"),

    # GPT-Neo and OpenAI GPT.
    "gpt-neo-options": eager(model("gpt_neo", NEO, num_layers=4, attention_types=[[["local"], 2], [["global", "local"],
        1]], window_size=3, intermediate_size=52, activation_function="relu", layer_norm_epsilon=0.01,
        tie_word_embeddings=False), boost=UNSCALED),
    "gpt-neo-layers": eager(model("gpt_neo", NEO, attention_types=[[["global", "local"], 1]],
        attention_layers=["local", "global"], window_size=4), boost=UNSCALED),  # The list of layers wins.
    "gpt-neo-long": eager(model("gpt_neo", NEO, vocab_size=13, max_position_embeddings=272,
        attention_types=[[["global", "local"], 1]]), 272, boost=UNSCALED),  # The default window.
    "openai-gpt-defaults": eager(model("openai-gpt", dict(n_embd=36, n_layer=1))),
    "openai-gpt-swish": eager(model("openai-gpt", dict(hidden_size=40, num_attention_heads=5, num_hidden_layers=2,
        max_position_embeddings=32), afn="swish", layer_norm_epsilon=0.01, tie_word_embeddings=False)),
}

"""The samples of BART and its kin, mT5 and LongT5."""

from functools import partial

from model_samples import SHORT_T5, eager, model

# fmt: off
SIZES = dict(d_model=30, encoder_layers=2, decoder_layers=2, encoder_attention_heads=5, decoder_attention_heads=3,
             encoder_ffn_dim=50, decoder_ffn_dim=44, max_position_embeddings=64, decoder_start_token_id=0,
             forced_eos_token_id=None)
FAINT = {"shared": 0.3, "embed_tokens": 0.3, "final_logits_bias": 0.5}  # Or a tied head only repeats its input.
LONG = SHORT_T5 | dict(num_decoder_layers=2, feed_forward_proj="gated-gelu", local_radius=4, tie_word_embeddings=False)

pair = partial(eager, boost=FAINT, computed=("embed_positions",))

SAMPLES = {
    "bart": eager(model("bart", SIZES), boost=FAINT),
    "bart-older": eager(model("bart", SIZES, scale_embedding=True, activation_function="relu"), boost=FAINT,
        computed=("final_logits_bias",), renames={"model.shared": "model.decoder.embed_tokens"}),
    "mvp": eager(model("mvp", SIZES), boost=FAINT),
    "plbart": eager(model("plbart", SIZES), boost=FAINT),
    "mbart": eager(model("mbart", SIZES), boost=FAINT),
    "marian": pair(model("marian", SIZES, scale_embedding=True, activation_function="swish")),
    "pegasus": pair(model("pegasus", SIZES, scale_embedding=True)),
    "m2m-100": pair(model("m2m_100", SIZES, pad_token_id=1)),
    "bigbird-pegasus": eager(model("bigbird_pegasus", SIZES, block_size=3, num_random_blocks=2), 32, boost=FAINT),
    "bigbird-pegasus-short": eager(model("bigbird_pegasus", SIZES, use_bias=True), boost=FAINT),
    "xglm": pair(model("xglm", dict(d_model=40, attention_heads=5, ffn_dim=70, num_layers=2), pad_token_id=1)),
    "mt5": eager(model("mt5", SHORT_T5), own_head=True),
    "longt5": eager(model("longt5", LONG, encoder_attention_type="transient-global", global_block_size=5),
                    own_head=True),
    "longt5-local": eager(model("longt5", LONG), own_head=True),
}
TRAINED = ["bart", "mbart", "marian", "m2m-100", "xglm", "mt5", "longt5-local"]

#!/usr/bin/env python3
"""Write the samples in tests/data/encoders: tiny models, with the states and logits that transformers gives.

Usage: make_encoders.py [NAME ...]     (needs torch, transformers 5 and numpy; NeZha needs transformers 4.44)

They have the form of make_models.py's. NAME.f32 holds the last states, and the record the head's logits.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from make_models import OUTPUT as MODELS
from make_models import spread_of, weights
from model_samples import GQA, SHORT_T5, Sample
from safetensors.torch import load_file, save_file

OUTPUT = MODELS.parent / "encoders"
SIZES = dict(vocab_size=23, hidden_size=40, intermediate_size=70, num_hidden_layers=2, num_attention_heads=5)
LABELS = dict(id2label={"0": "low", "1": "middle", "2": "high"})
COMPUTED = ("embed_positions", "inv_freq")
TEXT, TOKEN, SPAN, WORD = "SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"


def sample(model_type, stem, head, sizes=SIZES, renames=None, length=19, **keys):
    architecture = f"{stem}For{head}" if head else f"{stem}Model"
    config = dict(model_type=model_type, architectures=[architecture]) | sizes
    return Sample(config | (LABELS if head in (TEXT, TOKEN) else {}) | keys, length, renames=renames or {})


# fmt: off
NARROW = SIZES | dict(embedding_size=24)
DISTIL = dict(vocab_size=23, dim=40, hidden_dim=70, n_layers=2, n_heads=5)
DEBERTA = SIZES | dict(relative_attention=True, position_biased_input=False, pos_att_type="p2c|c2p",
                       max_position_embeddings=16, pooler_hidden_size=40)
V3 = DEBERTA | dict(position_buckets=8, share_att_key=True, norm_rel_ebd="layer_norm")
MODERN = SIZES | dict(num_hidden_layers=4, intermediate_size=44, local_attention=8, pad_token_id=0, bos_token_id=1,
                      eos_token_id=2, cls_token_id=1, sep_token_id=2)
ESM = SIZES | dict(position_embedding_type="rotary", pad_token_id=1, mask_token_id=5)
PERCEIVER = dict(vocab_size=23, d_model=24, d_latents=42, num_latents=7, num_self_attends_per_block=2,
                 num_self_attention_heads=3, num_cross_attention_heads=2, max_position_embeddings=21)
OLD_NORMS = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}

SAMPLES = {
    "bert": sample("bert", "Bert", None),
    "bert-long": sample("bert", "Bert", None, length=300, hidden_size=12, num_attention_heads=2),
    "bert-text": sample("bert", "Bert", TEXT, hidden_act="relu", layer_norm_eps=0.01),
    "bert-token": sample("bert", "Bert", TOKEN),
    "bert-span": sample("bert", "Bert", SPAN),
    "bert-word": sample("bert", "Bert", WORD, renames=OLD_NORMS),
    "ernie": sample("ernie", "Ernie", TEXT, use_task_id=True),
    "splinter": sample("splinter", "Splinter", None),
    "roberta": sample("roberta", "Roberta", WORD, max_position_embeddings=21),
    "xlm-roberta": sample("xlm-roberta", "XLMRoberta", TEXT, type_vocab_size=1),
    "camembert": sample("camembert", "Camembert", SPAN, pad_token_id=0),
    "luke": sample("luke", "Luke", TEXT, entity_vocab_size=5, entity_emb_size=8),
    "mpnet": sample("mpnet", "MPNet", WORD, length=40),
    "distilbert": sample("distilbert", "DistilBert", TEXT, DISTIL),
    "distilbert-word": sample("distilbert", "DistilBert", WORD, DISTIL),
    "electra": sample("electra", "Electra", TEXT, NARROW),
    "electra-word": sample("electra", "Electra", WORD, NARROW),
    "albert": sample("albert", "Albert", TEXT, NARROW, num_hidden_layers=3),
    "albert-word": sample("albert", "Albert", WORD, NARROW),
    "roformer": sample("roformer", "RoFormer", TEXT, NARROW),
    "nezha": sample("nezha", "Nezha", TEXT, max_relative_position=5, max_position_embeddings=32),
    "yoso": sample("yoso", "Yoso", TEXT, max_position_embeddings=32),
    "esm": sample("esm", "Esm", WORD, ESM, token_dropout=True),
    "modernbert": sample("modernbert", "ModernBert", TEXT, MODERN, classifier_pooling="mean"),
    "modernbert-word": sample("modernbert", "ModernBert", WORD, MODERN, norm_bias=True, mlp_bias=True,
        attention_bias=True, global_attn_every_n_layers=2, local_rope_theta=100.0),
    "deberta-v3": sample("deberta-v2", "DebertaV2", TEXT, V3),
    "deberta-v2": sample("deberta-v2", "DebertaV2", TOKEN, V3, conv_kernel_size=3),
    "deberta-unshared": sample("deberta-v2", "DebertaV2", WORD, DEBERTA, pos_att_type=["c2p", "p2c"],
        type_vocab_size=2),
    "perceiver": sample("perceiver", "Perceiver", WORD, PERCEIVER, qk_channels=12, v_channels=42),
    "perceiver-text": sample("perceiver", "Perceiver", TEXT, PERCEIVER, use_query_residual=False,
        cross_attention_widening_factor=2),
    "qwen3": sample("qwen3", "Qwen3", None, GQA, vocab_size=23, head_dim=8),
    "qwen3-text": sample("qwen3", "Qwen3", TEXT, GQA, vocab_size=23, head_dim=8, pad_token_id=14),  # Its last id.
    "t5": sample("t5", "T5Encoder", None, SHORT_T5, vocab_size=23),
}
# fmt: on


def perceive(model, inputs):
    """Its states are what the decoder's queries find. It has one for the text, or one for every possible position."""
    found, length = [], inputs["input_ids"].shape[1]
    decoder = getattr(model.perceiver.decoder, "decoder", model.perceiver.decoder)
    decoder.decoding_cross_attention.register_forward_hook(lambda _, __, output: found.append(output[0][0]))
    logits = model(**inputs).logits[0]
    return found[0][:length].expand(length, -1), {"logits": logits[:length] if logits.dim() == 2 else logits}


def make(own: Sample):
    model_class, recipes = getattr(hf, own.config["architectures"][0]), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch), json.dumps(own.config)
        (folder / "config.json").write_text(text)
        model_class(hf.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        stored = {own.stored_name(name): tensor for name, tensor in load_file(folder / "model.safetensors").items()}
        for name, tensor in stored.items():
            if not any(word in name for word in COMPUTED):
                recipes[name] = [spread_of(own, name, tensor.shape), list(tensor.shape)]
        stored |= {name: weights(0, name, *recipe) for name, recipe in recipes.items()}
        save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(text)
        model = model_class.from_pretrained(folder, attn_implementation="eager").float().eval()

    ids = np.random.default_rng(0).integers(3, 23, own.length).tolist()
    typed = getattr(model.config, "type_vocab_size", 0) > 1
    types = [int(position > 6) for position in range(len(ids))] if typed else []
    inputs = {"input_ids": ids, "attention_mask": [1] * len(ids)} | ({"token_type_ids": types} if typed else {})
    inputs = {key: torch.tensor([value]) for key, value in inputs.items()}
    if own.config["model_type"] == "perceiver":
        states, output = perceive(model, inputs)
    else:
        states, output = model.base_model(**inputs).last_hidden_state[0], model(**inputs)
    head = output.get("logits", torch.zeros(0))
    if "start_logits" in output:
        head = torch.stack([output.start_logits, output.end_logits], -1)
    record = dict(reference="transformers", config=own.config, seed=0, stepwise=False, source=[], prompt=[], greedy=[])
    logits = [float(f"{value:.7g}") for value in head.flatten().tolist()]
    return record | dict(ids=ids, type_ids=types, head=logits, tensors=recipes), states


def main():
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)
    for name in sys.argv[1:] or SAMPLES:
        if not hasattr(hf, SAMPLES[name].config["architectures"][0]):
            print(f"{name}: skipped, for this release of transformers lacks it")
            continue
        record, states = make(SAMPLES[name])
        lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
        (OUTPUT / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")
        states.numpy().astype("<f4").tofile(OUTPUT / f"{name}.f32")
        print(name, flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Write the samples in tests/data/models: tiny models, with the logits that their reference code gives in float32.

Usage: make_models.py [--authors FOLDER] [NAME ...]     (needs torch, transformers 5 and numpy)

A sample is NAME.json (config, tensor names and shapes, token ids) and NAME.f32 (logits). Weights are not stored: they
are a function of the seed, the tensor's name and the index, here and in tests/support/samples.hpp.

Baichuan, ChatGLM and Yuan are not in transformers, so they run on their authors' code. For those, FOLDER must hold
clones of github.com/baichuan-inc/Baichuan-7B and github.com/intel/intel-extension-for-pytorch, which keeps copies.
So do the first Qwen and Arctic, whose copy is in github.com/EfficientMoE/MoE-Infinity; both need transformers 4.44.
"""

import argparse
import importlib
import json
import math
import sys
import tempfile
import types
from itertools import product
from pathlib import Path

import hybrid_samples
import mixture_samples
import model_samples
import numpy as np
import seq2seq_samples
import torch
import transformers as hf
from model_samples import Sample
from safetensors.torch import load_file, save_file
from transformers.models.t5.modeling_t5 import T5Attention

SAMPLES = model_samples.SAMPLES | mixture_samples.SAMPLES | hybrid_samples.SAMPLES | seq2seq_samples.SAMPLES
OUTPUT = Path(__file__).parent.parent / "data" / "models"
COPIES = "intel-extension-for-pytorch/tests/cpu/hf_configs"
AUTHORS = {  # folder, config class, model class
    "baichuan-7b": (
        "Baichuan-7B/models",
        "configuration_baichuan.BaiChuanConfig",
        "modeling_baichuan.BaiChuanForCausalLM",
    ),
    "baichuan-13b": (
        f"{COPIES}/baichuan",
        "configuration_baichuan.BaichuanConfig",
        "modeling_baichuan.BaichuanForCausalLM",
    ),
    "chatglm": (
        f"{COPIES}/chatglm",
        "configuration_chatglm.ChatGLMConfig",
        "modeling_chatglm.ChatGLMForConditionalGeneration",
    ),
    "qwen": (f"{COPIES}/qwen", "configuration_qwen.QWenConfig", "modeling_qwen.QWenLMHeadModel"),
    "arctic": (
        "MoE-Infinity/moe_infinity/models/modeling_arctic",
        "configuration_arctic.ArcticConfig",
        "modeling_arctic.ArcticForCausalLM",
    ),
    "yuan": (f"{COPIES}/yuan", "configuration_yuan.YuanConfig", "yuan_hf_model.YuanForCausalLM"),
}


def scramble(bits):
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def weights(seed, name, spread, shape):
    """Uniform within the spread, and cut to bfloat16 so that storing them is exact."""
    key = seed
    for byte in name.encode():
        key = (key * 131 + byte) % 2**64
    counter = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    bits = scramble(scramble(np.array([key], dtype=np.uint64)) + counter * np.uint64(0x9E3779B97F4A7C15))
    values = (spread * ((bits >> np.uint64(48)) / 32768 - 1)).astype(np.float32)
    return torch.from_numpy((values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32).reshape(shape))


def spread_of(sample, name, shape):
    """Keeps activations near one. Biases and gains are random too, so that a dropped or doubled one shows."""
    if len(shape) == 1:
        spread = 0.35 if name.endswith("bias") else 1.7
    elif "relative_attention" in name:
        spread = 1.7
    else:
        spread = math.sqrt(3 / math.prod(shape[1:])) * (0.3 if "Attention.q." in name else 1)  # T5 has no score scale
    return round(spread * math.prod(factor for part, factor in sample.boost.items() if part in name), 3)


def stored_in(folder, sample):
    return {sample.stored_name(name): tensor for name, tensor in load_file(folder / "model.safetensors").items()}


def from_transformers(sample, make_tensors):
    """Goes through files, so that transformers itself reads the config's spelling and the tensors' names."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch), json.dumps(sample.reference_config or sample.config)
        (folder / "config.json").write_text(text)
        config = hf.AutoConfig.from_pretrained(folder)
        auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
        if "vision_config" in sample.config:
            auto = hf.AutoModelForImageTextToText
        model = auto.from_config(config)
        if sample.own_head:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        model.save_pretrained(folder)
        stored = stored_in(folder, sample)
        computed = {name: stored.pop(name) for name in list(stored) if any(word in name for word in sample.computed)}
        save_file(make_tensors(stored) | computed, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(text)
        model, report = auto.from_pretrained(
            folder, dtype=torch.float32, attn_implementation=sample.attention, output_loading_info=True
        )
        assert not any(report.values()), report
        return model


def from_authors(sample, make_tensors, root):
    folder, *classes = AUTHORS[sample.authors]
    package = sys.modules.setdefault(sample.authors, types.ModuleType(sample.authors))
    package.__path__ = [str(root / folder)]
    sys.modules.setdefault("xformers", types.SimpleNamespace(ops=None))  # Imported, but used only in training.
    torch.jit.script = lambda function: function  # It only makes code faster, and newer PyTorch lacks it.
    config_class, model_class = (
        getattr(importlib.import_module(f"{sample.authors}.{module}"), name)
        for module, name in (dotted.split(".") for dotted in classes)
    )
    config = config_class(**sample.config)
    config.max_length, config.use_cache = 20, False  # transformers 4 gave every config these.
    model = model_class(config).float()
    if sample.config["tie_word_embeddings"]:
        model.lm_head.weight = model.get_input_embeddings().weight
    parameters = dict(model.named_parameters())
    for name, value in make_tensors(parameters).items():
        parameters[name].copy_(value)
    return model


def make(sample: Sample, seed, authors):
    """The sample's record and logits, or None if its continuation is too dull or too close a call to prove much."""
    recipes = {}

    def make_tensors(stored):
        recipes.update({name: [spread_of(sample, name, t.shape), list(t.shape)] for name, t in stored.items()})
        return {name: weights(seed, name, *recipe) for name, recipe in recipes.items()}

    model = from_authors(sample, make_tensors, authors) if sample.authors else from_transformers(sample, make_tensors)
    model.eval()
    if sample.patch:
        sample.patch(model)

    def logits(source, ids):
        inputs = {"input_ids": source, "decoder_input_ids": ids} if source else {"input_ids": ids}
        return model(**{key: torch.tensor([value]) for key, value in inputs.items()}, use_cache=False).logits[0]

    vocabulary = getattr(model.config, "text_config", model.config).vocab_size
    ids = np.random.default_rng(seed).integers(3, vocabulary, sample.length).tolist()
    for position, token in sample.tokens.items():
        ids[position] = token
    prompt, source = ids[:6], []
    if model.config.is_encoder_decoder:
        source, ids = ids, [0, *reversed(ids[9:])]

    rows = logits(source, ids)  # First, as a short text turns BigBird's sparse attention off for good.
    start, greedy = ((prompt, [0]) if source else ([], prompt)), []
    for _ in range(12):
        best = logits(start[0], start[1] + greedy)[-1].topk(2)
        if best.values[0] - best.values[1] < 1e-3:
            return None
        greedy.append(int(best.indices[0]))
    if len(set(greedy)) < 4:
        return None

    if sample.stepwise:
        rows = torch.stack([logits(source, ids[: length + 1])[-1] for length in range(len(ids))])
    record = {
        "reference": sample.note or ("the authors' code" if sample.authors else "transformers"),
        "config": sample.config,
        "seed": seed,
        "stepwise": sample.stepwise,
        "source": source,
        "ids": ids,
        "prompt": prompt,
        "greedy": greedy,
        "tensors": recipes,
    }
    return record, rows


def write_buckets():
    """T5's bucket for each distance, key minus query, to a little beyond the last one that matters."""
    lines = []
    for (buckets, distance), both_ways in product([(32, 128), (8, 20), (64, 256), (10, 45)], [False, True]):
        distances = torch.arange(-distance - 5, distance + 6)
        expected = T5Attention._relative_position_bucket(distances, both_ways, buckets, distance).tolist()
        table = {"buckets": buckets, "distance": distance, "both_ways": both_ways, "expected": expected}
        lines.append(json.dumps(table, separators=(",", ":")))
    (OUTPUT / "buckets.json").write_text("[" + ",\n".join(lines) + "]\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--authors", type=Path)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)
    write_buckets()
    for name in arguments.names or SAMPLES:
        if SAMPLES[name].authors and not arguments.authors:
            print(f"{name}: skipped, for it needs --authors")
            continue
        record, rows = next(filter(None, (make(SAMPLES[name], seed, arguments.authors) for seed in range(40))))
        lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
        (OUTPUT / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")
        rows.numpy().astype("<f4").tofile(OUTPUT / f"{name}.f32")
        print(name, flush=True)


if __name__ == "__main__":
    main()

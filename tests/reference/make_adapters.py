#!/usr/bin/env python3
"""Write the samples in tests/data/adapters: PEFT adapters for models of tests/data/models, and PEFT's float32 logits.

Usage: make_adapters.py [NAME ...]     (needs torch, transformers 5, peft and numpy)

A sample is NAME.json (its base, the config and the tensors' names and shapes as PEFT saved them) and NAME.f32 (the
logits of the base's first ids). Weights are not stored: they are seeded, like those of make_models.py.
"""

import json
import math
import sys
import tempfile
import warnings
from pathlib import Path

import peft
import torch
import transformers as hf
from make_models import OUTPUT as MODELS
from make_models import from_transformers, weights
from model_samples import SAMPLES
from safetensors.torch import load_file, save_file

OUTPUT = MODELS.parent / "adapters"
SEED, LENGTH = 100, 8
ALL = dict(target_modules="all-linear")
ADAPTERS = {  # The base, and the arguments of LoraConfig.
    "patterns": ("llama", ALL | dict(
        use_rslora=True, rank_pattern={"down_proj": 19, r"layers\.1\..*[kv]_proj": 2},
        alpha_pattern={r"^model.layers.\d+.mlp.(gate|down)_proj": 3, "down_proj": 40, "proj": 50, "q_proj": 1.5})),
    "dora": ("llama", dict(target_modules=["k_proj", "up_proj", "down_proj", "lm_head"], use_dora=True)),
    "saved": ("llama", dict(target_modules=["v_proj"], modules_to_save=["embed_tokens", "lm_head", "norm", "o_proj"])),
    "biases": ("qwen2", dict(target_modules=["q_proj", "o_proj"], use_dora=True, bias="all")),
    "tied-embedding": ("gemma2", dict(target_modules=["embed_tokens"], modules_to_save=["input_layernorm"])),
    "tied-saved-head": ("gemma2", dict(target_modules=["gate_proj"], modules_to_save=["lm_head"])),
    "tied-saved-embedding": ("gemma2", dict(target_modules=["q_proj"], modules_to_save=["embed_tokens"])),
    "transposed": ("gpt2", dict(target_modules=["c_attn", "c_proj", "c_fc", "wte", "wpe"], use_dora=True)),
    "tied-head": ("gpt2", dict(target_modules=["lm_head"], modules_to_save=["c_fc"], bias="all")),
    "fused": ("phi3", ALL),
    "fused-by-head": ("gpt-neox-20b", ALL),
    "encoder": ("flan-t5", ALL | dict(modules_to_save=["final_layer_norm"])),
    "router": ("qwen2-moe", dict(target_modules=["shared_expert_gate", "o_proj"])),
}


def base_model(name, record):
    tensors = {tensor: weights(record["seed"], tensor, *recipe) for tensor, recipe in record["tensors"].items()}
    return from_transformers(SAMPLES[name], lambda _: tensors)


def spread_of(name, shape):
    if len(shape) == 1:
        return 0.35 if name.endswith("bias") else 1.7
    return round(math.sqrt(3 / shape[1]) * (0.3 if name.endswith(("lora_B.weight", "embedding_B")) else 1), 3)


def make(base, arguments):
    """PEFT saves the adapter, we fill in its tensors, and PEFT loads it onto a fresh base."""
    record = json.loads((MODELS / f"{base}.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = base_model(base, record)
        model.name_or_path = ""
        peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **arguments)).save_pretrained(folder)
        file = folder / "adapter_model.safetensors"
        stored = load_file(file)
        recipes = {name: [spread_of(name, tensor.shape), list(tensor.shape)] for name, tensor in stored.items()}
        tensors = {name: weights(SEED, name, *recipe) for name, recipe in recipes.items()}
        save_file(tensors, file)
        config = json.loads((folder / "adapter_config.json").read_text())
        adapted = peft.PeftModel.from_pretrained(base_model(base, record), folder).eval()

    ids, source = record["ids"][:LENGTH], record["source"]
    inputs = {"input_ids": source, "decoder_input_ids": ids} if source else {"input_ids": ids}
    logits = adapted(**{key: torch.tensor([value]) for key, value in inputs.items()}, use_cache=False).logits[0]
    config["target_modules"] = arguments["target_modules"]  # PEFT lists them in the order of a set.
    return {"base": base, "config": config, "seed": SEED, "tensors": recipes}, logits


def main():
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    OUTPUT.mkdir(exist_ok=True)
    for name in sys.argv[1:] or ADAPTERS:
        record, logits = make(*ADAPTERS[name])
        lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
        (OUTPUT / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")
        logits.numpy().astype("<f4").tofile(OUTPUT / f"{name}.f32")
        print(name, flush=True)


if __name__ == "__main__":
    main()

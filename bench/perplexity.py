"""Tabulate a text's perplexity in each dtype, beside that of llama.cpp's Q4_0 weights.

Usage: perplexity.py CLI LLAMA_QUANTIZE TEXT MODEL...    (needs the packages torch, transformers and gguf)

A MODEL is a Llama or a GPT-2. Its Q4_0 weights are decoded and run as f32, so that only the weights differ.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import transformers
from make_gguf import finish
from transformers.pytorch_utils import Conv1D

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gpt2": gguf.MODEL_ARCH.GPT2}


def report(*words: object) -> Any:
    return json.loads(subprocess.run([*map(str, words), "--json"], stdout=subprocess.PIPE, check=True).stdout)


def gguf_tensors(model: Any) -> dict[str, np.ndarray]:
    """Views of the weights under GGUF's names, as [out, in]. A tied head is listed once, as the embedding."""
    names = gguf.get_tensor_name_map(ARCHITECTURES[model.config.model_type], model.config.num_hidden_layers)
    tensors = {}
    for name, parameter in model.named_parameters():
        module, _, suffix = name.rpartition(".")
        values = parameter.detach().numpy()
        transposed = isinstance(model.get_submodule(module), Conv1D)
        tensors[f"{names[module]}.{suffix}"] = values.T if transposed else values
    return tensors


def write_gguf(path: Path, config: Any, tensors: dict[str, np.ndarray]) -> None:
    """With only the keys that llama-quantize reads."""
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(len(tensors["blk.0.ffn_up.weight"]))
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    finish(writer)


def save_through_q4_0(quantizer: str, name: str, folder: Path) -> int:
    """Returns the bytes of the quantised tensors."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tensors = gguf_tensors(model)
    write_gguf(folder / "f32.gguf", model.config, tensors)
    subprocess.run([quantizer, folder / "f32.gguf", folder / "q4.gguf", "Q4_0"], capture_output=True, check=True)
    quantised = gguf.GGUFReader(folder / "q4.gguf").tensors
    for tensor in quantised:
        tensors[tensor.name][...] = gguf.dequantize(tensor.data, tensor.tensor_type)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return sum(tensor.n_bytes for tensor in quantised)


def main() -> None:
    if len(sys.argv) < 5:
        raise SystemExit(__doc__)
    cli, quantizer, text, *models = sys.argv[1:]

    def score(model: object, dtype: str) -> Any:
        return report(cli, "perplexity", "--model", model, "--dtype", dtype, "--file", text, "--context", 512)

    for name in models:
        scores = {dtype: score(name, dtype) for dtype in ("f32", "bf16", "f16", "int8", "int4")}
        with tempfile.TemporaryDirectory() as folder:
            their_bytes = save_through_q4_0(quantizer, name, Path(folder))
            scores["Q4_0"] = score(folder, "f32")
        own_bytes = report(cli, "plan", "--model", name, "--dtype", "int4", "--tp", 1)["ranks"][0]["weight_bytes"]
        print(f"{name}: {scores['f32']['tokens']} tokens; int4 {own_bytes / 1e6:.1f} MB, Q4_0 {their_bytes / 1e6:.1f}")
        for label, result in scores.items():
            excess = result["perplexity"] / scores["f32"]["perplexity"] - 1
            print(f"  {label:5} {result['perplexity']:.3f} ({excess:+.2%})", flush=True)


if __name__ == "__main__":
    main()

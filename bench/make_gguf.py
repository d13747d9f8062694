"""Write a bf16 GGUF file with random weights for a shape in bench/shapes, for timing llama.cpp and its forks.

Usage: make_gguf.py SHAPE.json OUT.gguf    (needs the packages numpy and gguf)
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def tensor_shapes(config: dict[str, int]) -> dict[str, tuple[int, ...]]:
    hidden, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    kv_width = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    experts = (config["num_local_experts"],) if "num_local_experts" in config else ()
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (hidden,), "ffn_norm": (hidden,)}
    for name, rows in (("q", hidden), ("k", kv_width), ("v", kv_width), ("output", hidden)):
        layer[f"attn_{name}"] = (rows, hidden)
    for name, shape in (("gate", (inner, hidden)), ("up", (inner, hidden)), ("down", (hidden, inner))):
        layer[f"ffn_{name}_exps" if experts else f"ffn_{name}"] = (*experts, *shape)
    if experts:
        layer["ffn_gate_inp"] = (*experts, hidden)

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (vocabulary, hidden), "output_norm": (hidden,)}
    if not config.get("tie_word_embeddings"):
        shapes["output"] = (vocabulary, hidden)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    config = json.loads(Path(sys.argv[1]).read_text())
    writer = gguf.GGUFWriter(sys.argv[2], "llama")
    for key, name in {
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "block_count": "num_hidden_layers",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "vocab_size": "vocab_size",
        "expert_count": "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
    }.items():
        if name in config:
            writer.add_uint32(f"llama.{key}", config[name])
    writer.add_context_length(8192)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("no_vocab")

    random = np.random.default_rng(0)
    for name, shape in tensor_shapes(config).items():
        values = random.standard_normal(shape, dtype=np.float32) * 0.02 if len(shape) > 1 else np.ones(shape, "f4")
        if len(shape) == 1 or name.endswith("gate_inp"):
            writer.add_tensor(f"{name}.weight", values)
        else:
            upper_halves = (values.view(np.uint32) >> 16).astype(np.uint16)
            writer.add_tensor(f"{name}.weight", upper_halves.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    finish(writer)


if __name__ == "__main__":
    main()

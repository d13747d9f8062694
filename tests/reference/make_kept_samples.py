"""Have a release write samples of its stored formats, and transformers say what they must give.

Usage: make_kept_samples.py CLI     (needs torch, transformers, safetensors, numpy, gguf and xxhash)

A sample that exists is never written again. For a quantised folder, sharded/logits has the logits of transformers on
the weights that read_sharded.py decodes. For a training checkpoint, saved after three steps, a JSON file beside it has
the rows and PyTorch's losses of all six.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers as hf
from make_models import weights
from read_sharded import read
from safetensors.torch import load_file, save_file

DATA = Path(__file__).resolve().parents[1] / "data"
SHARDED = {  # The model sample and the dtype, and the layout.
    "baichuan2-7b-int8": "--tp 2 --sharding megatron",
    "codegen-int4": "--tp 2",
    "falcon-40b-int4": "--tp 2 --sharding megatron",
    "gpt2-int4": "--tp 3",
    "gpt2-layer-scale-int8": "--tp 2 --sharding megatron",
    "mixtral-bf16": "--tp 2 --ep 2",
    "phi3-window-f16": "--tp 3",
    "qwen2-moe-int4": "--tp 4 --ep 2 --sharding megatron",
    "t5-int4": "--tp 2",
    "yuan-bf16": "--tp 2",
}
VERSION_2 = {  # The quantised sample, and the flags.
    "awq": "--dtype int4 --tp 2",
    "fp8": "--tp 2 --sharding megatron",
    "gguf": "--tp 2",
    "gptq-experts": "--tp 2 --ep 2",
    "mlx": "--tp 3",
    "nf4": "--tp 1",
}
SIZES = {"vocab_size": 11, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "initializer_range": 0.5}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4, "shared_expert_intermediate_size": 6}
TRAINED = {  # The config, and the layout.
    "qwen2_moe": (EXPERTS | {"intermediate_size": 7, "num_key_value_heads": 1}, "--dp 2 --ep 2"),
    "gpt2": ({"n_positions": 9, "n_inner": 7, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}, "--dp 2 --zero 2"),
    "gpt_neox": ({"intermediate_size": 7, "rotary_pct": 0.5}, "--dp 3"),
    "phi3": ({"intermediate_size": 7, "num_key_value_heads": 1}, "--dp 1"),
}
BATCH, RATE, DECAY = 2, 0.03, 0.1


def write_model(folder, config, tensors):
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def sharded(cli, name, layout, scratch):
    sample, dtype = name.rsplit("-", 1)
    record = json.loads((DATA / "models" / f"{sample}.json").read_text())
    folder, logits = DATA / "sharded" / "version-1" / name, DATA / "sharded" / "logits" / f"{name}.f32"
    if not folder.exists():
        tensors = {key: weights(record["seed"], key, *recipe).bfloat16() for key, recipe in record["tensors"].items()}
        write_model(scratch, record["config"], tensors)
        flags = ["--model", scratch, "--output", folder, "--dtype", dtype, *layout.split()]
        subprocess.run([cli, "shard", *flags], check=True)
    if logits.exists() or not dtype.startswith("int") or record["reference"] != "transformers":
        return
    decoded = {key: torch.tensor(value).float().contiguous() for key, value in read(folder)}
    write_model(scratch, record["config"], decoded)
    source, ids = record["source"], record["ids"]
    auto = hf.AutoModelForSeq2SeqLM if source else hf.AutoModelForCausalLM
    inputs = {"input_ids": source, "decoder_input_ids": ids} if source else {"input_ids": ids}
    model = auto.from_pretrained(scratch, dtype=torch.float32)
    rows = model(**{key: torch.tensor([value]) for key, value in inputs.items()}, use_cache=False).logits[0]
    logits.parent.mkdir(exist_ok=True)
    rows.detach().numpy().astype("<f4").tofile(logits)


def write_gguf(path):
    """A Llama with the types whose encodings no other sample has. Each matrix repeats a few random blocks."""
    blocks = load_file(DATA / "quantised" / "ggml.safetensors")
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    sizes = {"vocab_size": 40, "embedding_length": 256, "feed_forward_length": 32, "block_count": 1}
    sizes |= {"context_length": 64, "attention.head_count": 2, "attention.head_count_kv": 2}
    for key, size in (sizes | {"attention.key_length": 16, "attention.value_length": 16}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    matrices = {"token_embd": ("Q6_K", 40, 256), "output": ("Q5_K", 40, 256)}
    layer = {"attn_q": "Q4_K", "attn_k": "Q2_K", "attn_v": "Q3_K", "ffn_gate": "IQ4_XS", "ffn_up": "IQ4_XS"}
    matrices |= {f"blk.0.{name}": (kind, 32, 256) for name, kind in layer.items()}
    matrices |= {"blk.0.attn_output": ("MXFP4", 256, 32), "blk.0.ffn_down": ("Q5_1", 256, 32)}
    for name, (kind, rows, depth) in matrices.items():
        columns, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
        chosen = random.choice(blocks[kind].numpy().reshape(-1, size), rows * depth // columns)
        writer.add_tensor(f"{name}.weight", chosen.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType[kind])
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", random.normal(0, 1e-4, 256).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def sharded_again(cli, name, flags, scratch):
    folder, logits = DATA / "sharded" / "version-2" / name, DATA / "sharded" / "logits" / f"version-2-{name}.f32"
    if not folder.exists():
        source = DATA / "quantised" / name
        if name == "gguf":
            write_gguf(source := scratch / "model.gguf")
        subprocess.run([cli, "shard", "--model", source, "--output", folder, *flags.split()], check=True)
    if logits.exists():
        return
    config = {k: v for k, v in json.loads((folder / "config.json").read_text()).items() if "quantization" not in k}
    write_model(scratch, config, {key: torch.tensor(value).float().contiguous() for key, value in read(folder)})
    rows = hf.AutoModelForCausalLM.from_pretrained(scratch, dtype=torch.float32)(torch.arange(40)[None]).logits
    rows.detach().numpy().astype("<f4").tofile(logits)


def trained(cli, family, config, layout, scratch):
    folder = DATA / "train" / "saves" / f"version1-{family}"
    if folder.exists():
        return
    torch.manual_seed(0)
    rows = torch.randint(11, (6 * BATCH, 9))
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **SIZES, **config))
    model.save_pretrained(scratch / "model")
    (scratch / "rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows.tolist()))
    flags = f"--steps 3 --batch {BATCH} --lr {RATE} --weight-decay {DECAY} --clip 0 --no-shuffle {layout}"
    paths = ["--model", scratch / "model", "--data", scratch / "rows.jsonl", "--output", scratch / "run"]
    subprocess.run([cli, "train", *paths, *flags.split()], check=True)
    shutil.copytree(scratch / "run", folder)

    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": DECAY * decays}
        for decays in (False, True)
    ]
    optimizer, losses = torch.optim.AdamW(groups, lr=RATE), []
    for batch in rows.split(BATCH):
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    folder.with_suffix(".json").write_text(json.dumps({"rows": rows.tolist(), "losses": losses}) + "\n")


def main():
    hf.logging.disable_progress_bar()
    for name, layout in SHARDED.items():
        with tempfile.TemporaryDirectory() as scratch:
            sharded(sys.argv[1], name, layout, Path(scratch))
    for name, flags in VERSION_2.items():
        with tempfile.TemporaryDirectory() as scratch:
            sharded_again(sys.argv[1], name, flags, Path(scratch))
    for family, (config, layout) in TRAINED.items():
        with tempfile.TemporaryDirectory() as scratch:
            trained(sys.argv[1], family, config, layout, Path(scratch))


if __name__ == "__main__":
    main()

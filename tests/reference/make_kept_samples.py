"""Have a release write samples of its stored formats, and transformers say what they must give.

Usage: make_kept_samples.py CLI     (needs torch, transformers, safetensors, numpy and xxhash)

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

import torch
import transformers as hf
from make_models import weights
from read_sharded import read
from safetensors.torch import save_file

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
    for family, (config, layout) in TRAINED.items():
        with tempfile.TemporaryDirectory() as scratch:
            trained(sys.argv[1], family, config, layout, Path(scratch))


if __name__ == "__main__":
    main()

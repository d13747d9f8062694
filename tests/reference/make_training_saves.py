"""Has DeepSpeed train a tiny Llama for six steps, and save after the third, in tests/data/train/saves.

Usage: make_training_saves.py [CLI]     (needs deepspeed, torch, transformers and safetensors)

later.json has the rows and the losses of all six steps, so whatever goes on from a save can be compared with it. Given
CLI, it instead has that program run the first three steps, for a sample of its format. Never replace an older one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from make_deepspeed import deepspeed, dist, ds_to_universal, torch, transformers

SAVES = Path(__file__).resolve().parents[1] / "data" / "train" / "saves"
RANKS, BATCH, RATE, DECAY = 2, 2, 0.03, 0.1
ZERO = {"zero1_aligned": {"stage": 1, "parameter_alignment": True}, "zero2": {"stage": 2}, "zero3": {"stage": 3}}
ROWS = torch.randint(11, (6 * BATCH, 9), generator=torch.Generator().manual_seed(0))


def tiny_llama() -> Any:
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "hidden_size": 6, "intermediate_size": 7, "num_attention_heads": 3, "head_dim": 2}
    config = transformers.LlamaConfig(
        **sizes, num_key_value_heads=1, num_hidden_layers=1, tie_word_embeddings=True, initializer_range=0.5
    )
    return transformers.LlamaForCausalLM(config)


def train(rank: int, name: str, meeting_point: str) -> None:
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    deepspeed.init_distributed("gloo", False, init_method=f"file://{meeting_point}", rank=rank, world_size=RANKS)
    model, folder = tiny_llama(), SAVES / name
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == axes], "weight_decay": decay}
        for axes, decay in ((2, DECAY), (1, 0))
    ]
    config = {"train_batch_size": BATCH, "zero_optimization": ZERO[name] | {"reduce_bucket_size": 1000}}
    config |= {"gradient_clipping": 0}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=RATE), config=config)[0]
    losses = torch.zeros(6)
    for step, batch in enumerate(ROWS.split(BATCH)):
        if step == 3:
            engine.save_checkpoint(folder)
        ids = batch.chunk(RANKS)[rank]
        loss = engine(ids, labels=ids).loss
        engine.backward(loss)
        engine.step()
        losses[step] = loss.item() / RANKS
    dist.all_reduce(losses)
    if rank == 0:
        model.config.save_pretrained(folder)
        for script in folder.glob("*.py"):  # DeepSpeed copies its converters in.
            script.unlink()
        (folder / "later.json").write_text(json.dumps({"rows": ROWS.tolist(), "losses": losses.tolist()}) + "\n")


def universal() -> None:
    source, folder = SAVES / "zero2", SAVES / "universal"
    folder.mkdir()
    for name in ("config.json", "later.json"):
        shutil.copy(source / name, folder)
    paths = ["--input_folder", source / "global_step3", "--output_folder", folder / "global_step3_universal"]
    sys.argv[1:] = [*map(str, paths), "--inject_missing_state", "--num_extract_workers=1", "--num_merge_workers=1"]
    ds_to_universal.main(ds_to_universal.parse_arguments())


def own_save(cli: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, data, output = (Path(scratch) / name for name in ("model", "rows.jsonl", "run"))
        tiny_llama().save_pretrained(model)
        data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in ROWS.tolist()))
        flags = f"--steps 3 --batch {BATCH} --lr {RATE} --weight-decay {DECAY} --clip 0 --no-shuffle --dp {RANKS}"
        subprocess.run([cli, "train", "--model", model, "--data", data, "--output", output, *flags.split()], check=True)
        shutil.copytree(output, SAVES / f"version{json.loads((output / 'tensorshard.json').read_text())['version']}")


def main() -> None:
    if len(sys.argv) > 1:
        own_save(sys.argv[1])
        return
    for name in (*ZERO, "universal"):
        shutil.rmtree(SAVES / name, ignore_errors=True)
    for name in ZERO:
        with tempfile.TemporaryDirectory() as scratch:
            torch.multiprocessing.start_processes(train, (name, f"{scratch}/ranks"), RANKS, start_method="fork")
    universal()


if __name__ == "__main__":
    main()

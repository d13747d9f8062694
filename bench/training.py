"""Measure `tensorshard train`. Each job prints its figures, and fails if they miss their target.

speed    tokens/s and the optimiser's step against PyTorch, in alternating rounds (needs torch and transformers)
lora     tokens/s against PEFT in the faster of its dtypes, likewise (also needs peft)
bf16     tokens/s in bf16 over those in f32, in alternating rounds
memory   the weights, the optimiser's state and the gradients on each rank, and the peak memory of all ranks together
frozen   the peak memory of LoRA on an int4 base, with 512 tokens in a step
onebit   1-bit Adam against AdamW, training a small Llama from random weights on the bytes of a text
depth    the time of a step at 1,000 layers over that at 100, for a tiny Llama
kills    a run that is killed at random moments, and resumed on another number of ranks each time
"""

import argparse
import json
import random
import struct
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

Step = dict[str, float]
LORA_RANK = 16
MEMORY_KEYS = ("weight_bytes", "optimizer_bytes", "gradient_bytes", "bucket_bytes", "activation_bytes")


@dataclass
class Bench:
    cli: Path
    model: Path
    scratch: Path

    def write_rows(self, rows: list[list[int]]) -> None:
        (self.scratch / "rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))

    def write_random_rows(self, count: int, length: int) -> list[list[int]]:
        vocabulary = json.loads((self.model / "config.json").read_text())["vocab_size"]
        rows = [random.choices(range(vocabulary), k=length) for _ in range(count)]
        self.write_rows(rows)
        return rows

    def info(self) -> Any:
        return json.loads(subprocess.check_output([self.cli, "info", "--json"]))

    def start(self, flags: str) -> "subprocess.Popen[str]":
        files = {"--model": self.model, "--data": self.scratch / "rows.jsonl", "--output": self.scratch / "run"}
        words = [self.cli, "train", "--json", *(word for pair in files.items() for word in pair), *flags.split()]
        return subprocess.Popen([str(word) for word in words], stdout=subprocess.PIPE, text=True)

    def steps(self, count: int, flags: str) -> list[Step]:
        """Ends the run before it has saved anything. Each step also has the process's peak memory so far."""
        with self.start(f"--steps {count + 1} {flags}") as run:
            steps = [
                step | {"peak_bytes": peak_bytes(run.pid)} for _, step in zip(range(count), lines(run), strict=False)
            ]
            run.kill()
        require(len(steps) == count, "the run ended early")
        return steps


def lines(run: "subprocess.Popen[str]") -> Iterator[Step]:
    return map(json.loads, run.stdout or [])


def peak_bytes(process: int) -> int:
    return 1024 * int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0])


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(f"error: {problem}")


def pytorch_steps(bench: Bench, dtype: str, lora: bool) -> Iterator[tuple[float, float]]:
    """Tokens/s and the optimiser's seconds, on the rows that `bench` has written."""
    import torch
    import transformers

    ids = torch.tensor([json.loads(line)["input_ids"] for line in (bench.scratch / "rows.jsonl").open()])
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(bench.model, dtype=getattr(torch, dtype)).train()
    if lora:
        import peft

        config = peft.LoraConfig(r=LORA_RANK, target_modules="all-linear")
        model = peft.get_peft_model(model, config, autocast_adapter_dtype=False)  # It is faster without float32.
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(learnt, lr=5e-5, fused=True)
    while True:
        start = time.perf_counter()
        logits = model(ids[:, :-1], use_cache=False).logits.float()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(learnt, 1.0)
        update = time.perf_counter()
        optimizer.step()
        end = time.perf_counter()
        optimizer.zero_grad()
        yield 1024 / (end - start), end - update


def second_step(bench: Bench, flags: str) -> Step:
    """A first step also touches its memory for the first time, so neither side's counts."""
    return bench.steps(2, f"--batch 4 {flags}")[1]


def median_ratio(rounds: int, pair: Callable[[], tuple[float, float]]) -> float:
    ratios = []
    for _ in range(rounds):
        ours, theirs = pair()
        ratios.append(ours / theirs)
        print(f"{ours:.0f} against {theirs:.0f} tokens/s", flush=True)
    print(f"ratio of speed: median {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")
    return median(ratios)


def speed(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(4, 257)
    theirs, updates = pytorch_steps(bench, "float32", lora=False), []
    next(theirs)

    def pair() -> tuple[float, float]:
        ours, (their_speed, their_update) = second_step(bench, f"--dtype f32 {arguments.flags}"), next(theirs)
        updates.append(their_update / ours["optimizer_seconds"])
        return ours["tokens_per_s"], their_speed

    whole = median_ratio(arguments.rounds, pair)
    print(f"the optimiser's: median {median(updates):.2f}, from {min(updates):.2f} to {max(updates):.2f}")
    target = 2.5 if bench.info()["instruction_set"].startswith("avx512") else 1.5
    require(whole >= target and median(updates) >= 1, f"the targets are {target} and 1")


def lora(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(4, 257)
    runs = {dtype: pytorch_steps(bench, dtype, lora=True) for dtype in ("float32", "bfloat16")}
    speeds = {dtype: max(next(run)[0] for _ in range(2)) for dtype, run in runs.items()}
    print("PEFT:", ", ".join(f"{speed:.0f} tokens/s in {dtype}" for dtype, speed in speeds.items()))
    theirs, flags = runs[max(speeds, key=speeds.__getitem__)], f"--lora-rank {LORA_RANK} {arguments.flags}"
    ratio = median_ratio(arguments.rounds, lambda: (second_step(bench, flags)["tokens_per_s"], next(theirs)[0]))
    require(ratio >= 2, "the target is 2")


def bf16(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(4, 257)

    def speed_in(dtype: str) -> float:
        return second_step(bench, f"--dtype {dtype} {arguments.flags}")["tokens_per_s"]

    ratio = median_ratio(arguments.rounds, lambda: (speed_in("bf16"), speed_in("f32")))
    require(ratio >= 1.5, "the target is 1.5, on a CPU with bf16 products")


def frozen(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(2, 513)
    step = bench.steps(2, f"--batch 1 --dtype int4 --lora-rank {LORA_RANK} {arguments.flags}")[1]
    print(", ".join(f"{key[:-6]} {step[key] / 1e6:.0f} MB" for key in (*MEMORY_KEYS, "peak_bytes")))
    require(step["peak_bytes"] < 1.5e9, "the target for 1.1B parameters is 1500 MB")


def memory(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(4, 9)
    print("ranks, stage; MB on rank 0 of weights, optimiser, gradients, bucket, activations; peak MB for each rank")
    whole: Step = {}
    for ranks, stage in ((1, 0), (2, 1), (2, 2), (3, 2), (4, 1), (4, 2), (4, 3)):
        step = bench.steps(1, f"--batch 4 --dtype f32 --dp {ranks} --zero {stage} {arguments.flags}")[0]
        whole = whole or step
        print(ranks, stage, *(round(step[key] / 1e6) for key in MEMORY_KEYS), round(step["peak_bytes"] / ranks / 1e6))
        for key in MEMORY_KEYS[1 : 1 + min(stage, 2)]:
            require(step[key] <= 1.1 * whole[key] / ranks, f"{key} is more than its share")
        accounted = ranks * sum(step[key] for key in MEMORY_KEYS)
        require(step["peak_bytes"] <= 1.1 * accounted, "memory is unaccounted for")
    require(step["peak_bytes"] / 4 < 0.4 * whole["peak_bytes"], "the target for stage 3 is 0.4 of one rank's peak")


def write_small_llama(folder: Path, tied: bool, hidden: int = 96, inner: int = 256, layers: int = 3) -> None:
    config = {"model_type": "llama", "vocab_size": 256, "hidden_size": hidden, "intermediate_size": inner}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 3, "tie_word_embeddings": tied}
    shapes = {"model.embed_tokens": [256, hidden], "model.norm": [hidden]} | (
        {} if tied else {"lm_head": [256, hidden]}
    )
    layer = {f"self_attn.{letter}_proj": [hidden, hidden] for letter in "qkvo"}
    layer |= {"mlp.gate_proj": [inner, hidden], "mlp.up_proj": [inner, hidden], "mlp.down_proj": [hidden, inner]}
    layer |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    shapes |= {f"model.layers.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    header, values = {}, array("f")
    for name, shape in shapes.items():
        first = 4 * len(values)
        values.extend([random.gauss(0, 0.02) for _ in range(shape[0] * shape[1])] if shape[1:] else [1] * hidden)
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [first, 4 * len(values)]}
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + values.tobytes())


def onebit(bench: Bench, arguments: argparse.Namespace) -> None:
    text = list(arguments.input.read_bytes())
    bench.model = bench.scratch / "model"
    bench.write_rows([text[first : first + 65] for first in random.choices(range(len(text) - 65), k=8 * 600)])
    for ranks, tied in ((2, False), (4, True)):
        write_small_llama(bench.model, tied)
        flags = f"--dp {ranks} --zero 0 --batch 8 --lr 0.002 --warmup 20 --schedule cosine {arguments.flags}"
        runs = [bench.steps(600, f"{flags} --optimizer {name}")[-50:] for name in ("adamw", "onebit-adam")]
        plain, compressed = (mean(step["loss"] for step in run) for run in runs)
        saving = runs[0][-1]["bytes_sent"] / runs[1][-1]["bytes_sent"]
        print(f"{ranks} ranks: AdamW {plain:.4f}, 1-bit {compressed:.4f} ({compressed / plain - 1:+.2%}), ", end="")
        print(f"{saving:.1f} times fewer bytes", flush=True)
        require(compressed <= 1.02 * plain and saving >= 25, "the targets are 2% and 25 times")


def depth(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_rows([random.choices(range(256), k=17) for _ in range(8)])
    for layers in (100, 1000):
        write_small_llama(bench.scratch / str(layers), tied=True, hidden=24, inner=48, layers=layers)

    def seconds(layers: int) -> float:
        bench.model = bench.scratch / str(layers)
        steps = bench.steps(8, f"--batch 2 --dp 1 {arguments.flags}")[1:]
        return median(step["tokens"] / step["tokens_per_s"] for step in steps)

    ratio = median(seconds(1000) / seconds(100) for _ in range(arguments.rounds))
    print(f"a step at 1,000 layers takes {ratio:.1f} times as long as one at 100")
    require(ratio <= 13, "the target is about 10")


def kills(bench: Bench, arguments: argparse.Namespace) -> None:
    bench.write_random_rows(16, 9)
    flags = f"--batch 2 --save-every 1 {arguments.flags or '--zero 2'}"
    start = time.perf_counter()
    with bench.start(f"{flags} --steps 2") as run:
        require(len(list(lines(run))) == 2 and run.wait() == 0, "the first run failed")
    span = time.perf_counter() - start  # Loading, two steps and two saves.
    saving = 0
    for round_ in range(21):
        saved = json.loads(next((bench.scratch / "run").rglob("tensorshard.json")).read_text())["details"]["step"]
        with bench.start(f"{flags} --steps 1000000 --resume --dp {1 + round_ % 3}") as run:
            require(next(lines(run), {}).get("step") == saved + 1, f"step {saved} did not resume")
            time.sleep(random.uniform(0, span / 2) if round_ < 20 else 0)
            run.kill()
        saving += round_ < 20 and any(bench.scratch.glob(".run.*/new/*"))
    print(
        f"20 kills, {saving} of them within a save, and each left a checkpoint that resumed; the last is step {saved}"
    )


def main() -> None:
    jobs = {job.__name__: job for job in (speed, lora, bf16, memory, frozen, onebit, depth, kills)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("cli", type=Path)
    parser.add_argument("input", type=Path, nargs="?", help="a model's folder; for onebit a text; none for depth")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--flags", default="", help="more options for train")
    arguments = parser.parse_args()
    if arguments.input is None and arguments.job != "depth":
        parser.error(f"{arguments.job} needs an input")
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[arguments.job](Bench(arguments.cli.resolve(), arguments.input, Path(scratch)), arguments)


if __name__ == "__main__":
    main()

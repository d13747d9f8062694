"""Measure loading, sharding, merging and streaming from disk, each beside what the machine takes for the bare I/O.

MODEL is a folder with bf16 weights in model.safetensors. WORK gets about four times their size, and must be on a disk.
"""

import argparse
import json
import mmap
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

RANKS, ROUNDS, BLOCK, BUDGET = 2, 5, 4 << 20, "600M"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(label: str, ours: Callable[[], float], **others: Callable[[], float]) -> None:
    rounds = [[timing() for timing in (ours, *others.values())] for _ in range(ROUNDS)]
    print(f"{label}: {median(times[0] for times in rounds):.3f} s")
    for index, name in enumerate(others, 1):
        ratios = sorted(times[0] / times[index] for times in rounds)
        spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"  {name}: {median(times[index] for times in rounds):.3f} s, ratio {spread}", flush=True)


def huge_pages(size: int) -> mmap.mmap:
    """As in the engine. Direct I/O into small pages is split into many more requests."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def read_through(path: Path, flags: int = 0) -> None:
    """Into one small buffer, again and again."""
    with open(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file, huge_pages(BLOCK) as buffer:
        while file.readinto(buffer):
            pass


def read_and_keep(path: Path) -> None:
    """Into new memory."""
    with path.open("rb", buffering=0) as file, huge_pages(path.stat().st_size) as memory:
        done = 0
        while done < len(memory):
            done += file.readinto(memoryview(memory)[done:])


def time_files(read: Callable[[Path], None], paths: list[Path], threads: int = 1) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return seconds(lambda: list(pool.map(read, paths)))


def read_directly(paths: list[Path]) -> float:
    return median(time_files(partial(read_through, flags=os.O_DIRECT), paths, len(paths)) for _ in range(3))


def beside_busy_cores(timing: Callable[[], float]) -> float:
    """A virtual disk may be paid for from the machine's own CPU time, and then nothing can overlap the two."""
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(RANKS)]
    try:
        return timing()
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


class Bench:
    def __init__(self, cli: Path, model: Path, work: Path) -> None:
        self.cli, self.model, self.work = cli, model, work

    def words(self, *arguments: object) -> list[str]:
        return [str(word) for word in (self.cli, *arguments)]

    def report(self, command: str, model: Path, *flags: object) -> Any:
        words = self.words(command, "--model", model, "--tp", RANKS, "--scratch", self.work, "--json", *flags)
        return json.loads(subprocess.run(words, capture_output=True, check=True).stdout)

    def load_time(self, model: Path, *flags: object) -> float:
        return float(self.report("bench", model, "--prompt-tokens", 0, "--new-tokens", 0, *flags)["load_seconds"])

    def step_time(self, batch: int, *flags: object) -> float:
        sizes = ("--prompt-tokens", 0, "--new-tokens", 2, "--batch", batch)
        return batch / float(self.report("bench", self.model, *sizes, *flags)["decode_tokens_per_s"])

    def logits(self, model: Path, *flags: object) -> bytes | None:
        output = self.work / "logits.npy"
        words = self.words("logits", "--model", model, "--ids", "5,6,7,8", "--output", output, *flags)
        return output.read_bytes() if subprocess.run(words, capture_output=True).returncode == 0 else None

    def shard(self, dtype: str) -> list[str]:
        output = self.work / dtype
        return self.words("shard", "--model", self.model, "--dtype", dtype, "--tp", RANKS, "--output", output)

    def loading(self) -> None:
        copy = partial(time_files, read_and_keep, [self.model / "model.safetensors"])
        compare("bf16", partial(self.load_time, self.model), read_into_memory=copy)
        subprocess.run(self.shard("int4"), check=True)
        files = sorted((self.work / "int4").glob("*.safetensors"))
        compare(
            "pre-sharded int4",
            partial(self.load_time, self.work / "int4"),
            read_into_memory=partial(time_files, read_and_keep, files),
            read_and_discard=partial(time_files, read_through, files),
            quantising_at_load=partial(self.load_time, self.model, "--dtype", "int4"),
        )

    def streaming(self) -> None:
        budget = ("--max-memory", BUDGET, "--scratch", self.work)
        streamed = self.logits(self.model, "--tp", RANKS, *budget)
        print("identical bits:", streamed is not None and streamed == self.logits(self.model, "--tp", 1))
        peak = self.report("bench", self.model, *budget[:2], "--batch", 32, "--prompt-tokens", 16, "--new-tokens", 1,
                           "--repeat", 1)["peak_memory_bytes"]
        print(f"peak under {BUDGET}, after a whole chunk and a batch of 32: {peak / 1e6:.0f} MB")

        config = json.loads((self.model / "config.json").read_text())
        unread = 0 if config.get("tie_word_embeddings") else 2 * config["vocab_size"] * config["hidden_size"] // RANKS
        ranks = self.report("plan", self.model, *budget[:2])["ranks"]
        sizes = [rank["weight_bytes"] - rank["resident_bytes"] - unread for rank in ranks]
        print(f"read in each step: {sum(sizes) / 1e6:.0f} MB")
        plain = self.plain_files(sizes)
        for batch in (1, 32):
            step = partial(self.step_time, batch)
            compare(f"a step of {batch}", partial(step, *budget[:2]), compute=step, disk=partial(read_directly, plain),
                    disk_beside_busy_cores=partial(beside_busy_cores, partial(read_directly, plain)))
        for path in plain:
            path.unlink()

    def plain_files(self, sizes: list[int]) -> list[Path]:
        """A new file for each rank, written past the page cache."""
        paths = [self.work / f"plain-{rank}" for rank in range(len(sizes))]
        with huge_pages(BLOCK) as block:
            block.write(random.randbytes(BLOCK))
            for path, size in zip(paths, sizes, strict=True):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", buffering=0) as file:
                    for _ in range(size // BLOCK):
                        file.write(block)
        return paths

    def killing(self) -> None:
        """Every other kill comes while an earlier output stands, which must then survive."""
        expected, draws = self.logits(self.model), random.Random(1)
        merge = self.words("merge", "--checkpoint", self.work / "bf16", "--output", self.work / "merged")
        for words in (self.shard("bf16"), merge):
            output, start = Path(words[-1]), time.perf_counter()
            peak = os.wait4(os.spawnv(os.P_NOWAIT, words[0], words), 0)[2].ru_maxrss * 1024
            duration, aside, wrong = time.perf_counter() - start, output.with_name("aside"), 0
            for turn in range(20):
                if turn % 2:
                    output.rename(aside)
                with subprocess.Popen(words, stdout=subprocess.DEVNULL) as job:
                    time.sleep(draws.uniform(0, duration))
                    job.kill()
                wrong += self.logits(output) != expected if output.exists() else turn % 2 == 0
                if turn % 2:
                    shutil.rmtree(output, ignore_errors=True)
                    aside.rename(output)
            print(f"{words[1]}: {duration:.1f} s, peak {peak / 1e6:.0f} MB; {wrong} of 20 kills did harm", flush=True)
            if wrong or expected is None:
                raise SystemExit(f"error: {output} did not survive")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("loading", "streaming", "killing"))
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--cli", type=Path, default=Path(__file__).resolve().parent.parent / "build" / "tensorshard")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    getattr(Bench(options.cli.resolve(), options.model, options.work), options.part)()


if __name__ == "__main__":
    main()

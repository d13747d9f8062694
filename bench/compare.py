"""Compare tensorshard's speed with llama-bench binaries, on the same cores, in alternating rounds.

GGUF holds SHAPE-bf16.gguf, SHAPE-Q8_0.gguf and SHAPE-Q4_0.gguf for the shapes in bench/shapes; make_gguf.py and
llama-quantize write them. The jobs that name a GGUF type give the same file to both engines.
 The peer's best build and packing counts, and a ratio is the median over the rounds.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
GGUF_TYPES = {"bf16": "bf16", "int8": "Q8_0", "int4": "Q4_0"}
SHARED_FILES = ("Q4_K_M", "Q8_0", "IQ4_XS")


class Job(NamedTuple):
    shape: str
    dtype: str
    phase: str  # "prefill" or "decode"
    tokens: int
    depth: int = 0
    batch: int = 1

    def file(self, gguf: Path) -> Path:
        return gguf / f"{self.shape}-{GGUF_TYPES.get(self.dtype, self.dtype)}.gguf"


JOBS = {
    **{f"prefill-{dtype}": Job("llama-1.1b", dtype, "prefill", 512) for dtype in GGUF_TYPES},
    **{f"decode-{dtype}": Job("llama-1.1b", dtype, "decode", 64 if dtype == "int4" else 32) for dtype in GGUF_TYPES},
    "batch16-int8": Job("llama-1.1b", "int8", "decode", 16, depth=32, batch=16),
    "small-decode-int8": Job("llama-135m", "int8", "decode", 128),
    "long-prefill-bf16": Job("llama-135m", "bf16", "prefill", 4096),
    "long-decode-bf16": Job("llama-135m", "bf16", "decode", 64, depth=4096),
    "moe-prefill-int8": Job("mixtral-1.1b", "int8", "prefill", 512),
    "moe-decode-int8": Job("mixtral-1.1b", "int8", "decode", 64),
    **{f"prefill-{kind}": Job("llama-1.1b", kind, "prefill", 512) for kind in SHARED_FILES},
    **{f"decode-{kind}": Job("llama-1.1b", kind, "decode", 32) for kind in SHARED_FILES},
}


def execute(words: list[object], check: bool = True) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:  # Some builds write a log into the working folder.
        result = subprocess.run([str(word) for word in words], cwd=folder, capture_output=True, errors="replace")
    if check and result.returncode != 0:
        raise SystemExit(f"error: {words[0]} failed: {result.stderr.strip()[-400:]}")
    return result


class Peer:
    """A llama-bench binary. Forks spell repacking and cache depth differently, so its help is asked."""

    def __init__(self, binary: Path, threads: int) -> None:
        self.binary, self.threads = binary.resolve(), threads
        usage = execute([self.binary, "--help"], check=False)
        self.flags = set((usage.stdout + usage.stderr).replace(",", " ").split())
        self.packings = (True, False) if "-rtr" in self.flags else (False,)

    def speed(self, job: Job, gguf: Path, repack: bool) -> float:
        model: list[object] = ["-m", job.file(gguf), "-t", self.threads]
        if job.batch > 1:
            sizes = ["-c", 2048, "-npp", job.depth, "-ntg", job.tokens, "-npl", job.batch, *["-rtr"] * repack]
            result = execute([self.binary.with_name("llama-batched-bench"), *model, *sizes])
            rows = [line.split("|") for line in (result.stdout + result.stderr).splitlines() if line.startswith("|")]
            return float(rows[-1][[cell.strip() for cell in rows[0]].index("S_TG t/s")])
        if job.phase == "prefill":
            sizes = ["-p", job.tokens, "-n", 0]
        elif job.depth and "-gp" in self.flags:
            sizes = ["-p", 0, "-n", 0, "-gp", f"{job.depth},{job.tokens}"]
        else:
            sizes = ["-p", 0, "-n", job.tokens, *(["-d", job.depth] if job.depth else [])]
        result = execute([self.binary, *model, *sizes, *["-rtr", 1] * repack, "-r", 2, "-o", "json"])
        return float(json.loads(result.stdout)[-1]["avg_ts"])


def own_speed(cli: Path, job: Job, gguf: Path, ranks: int, threads: int) -> float:
    prompt, new = (job.tokens, 0) if job.phase == "prefill" else (0, job.tokens)
    model = ["--model", HERE / "shapes" / f"{job.shape}.json", "--random-weights", "--dtype", job.dtype]
    if job.dtype in SHARED_FILES:
        model = ["--model", job.file(gguf)]
    sizes = ["--prompt-tokens", prompt, "--new-tokens", new, "--depth", job.depth, "--batch", job.batch]
    placement = ["--tp", ranks, "--threads", max(threads // ranks, 1)]
    report = execute([cli, "bench", *model, *sizes, *placement, "--repeat", 2, "--json"])
    return float(json.loads(report.stdout)[f"{job.phase}_tokens_per_s"])


def compare(ours: Callable[[], float], theirs: Sequence[Callable[[], float]], rounds: int) -> dict[str, float]:
    own, *others = zip(*([contender() for contender in (ours, *theirs)] for _ in range(rounds)), strict=True)
    best = max(others, key=median)
    ratio = median(a / b for a, b in zip(own, best, strict=True))
    return {"tensorshard": round(median(own), 1), "peer": round(median(best), 1), "ratio": round(ratio, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} [all]")
    parser.add_argument("--llama-bench", type=Path, action="append", required=True, help="repeat for several builds")
    parser.add_argument("--gguf", type=Path, required=True, metavar="GGUF")
    parser.add_argument("--cli", type=Path, default=HERE.parent / "build" / "tensorshard")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="in all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--output", type=Path, help="a JSON file for chart.py")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}")

    peers = [Peer(binary, options.threads) for binary in options.llama_bench]
    results = {}
    for name in options.jobs or JOBS:
        job, gguf = JOBS[name], options.gguf.resolve()
        ours = partial(own_speed, options.cli.resolve(), job, gguf, options.ranks, options.threads)
        theirs = [partial(peer.speed, job, gguf, repack) for peer in peers for repack in peer.packings]
        results[name] = compare(ours, theirs, options.rounds)
        print(name, json.dumps(results[name]), flush=True)
        if options.output:
            options.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()

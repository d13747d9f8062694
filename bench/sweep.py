"""Compare prefill and decoding with ik_llama.cpp's llama-sweep-bench, at the start and after 4,096 tokens.

Each MODEL is a GGUF file for the peer. tensorshard runs the same file as it is stored, or with --dtype the folder that
the file was made from: models/latent-1b for models/latent-1b-Q8_0.gguf. The first round finds the peer's best build and
packing for each of the four figures, and only those go on. A ratio is the median over the alternating rounds.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import median

from compare import HERE, execute

PROMPT, NEW, DEPTH = 512, 32, 4096
Speeds = dict[str, float]


def peer_speeds(binary: Path, repack: bool, model: Path, threads: int) -> Speeds:
    sizes = ["-c", DEPTH + PROMPT, "-ub", PROMPT, "-n", NEW, "--sweep-stride", DEPTH // PROMPT, "--warmup-batch"]
    result = execute([binary, "-m", model, "-t", threads, *sizes, *["-rtr"] * repack, "--output-format", "jsonl"])
    rows = [json.loads(line) for line in (result.stdout + result.stderr).splitlines() if line.startswith('{"n_kv_max"')]
    phases = {"prefill": "speed_pp", "decode": "speed_tg"}
    return {f"{phase} at {row['n_kv']}": row[key] for row in rows for phase, key in phases.items()}


def own_speeds(command: list[object]) -> Speeds:
    speeds: Speeds = {}
    for depth in (0, DEPTH):
        sizes = ["--prompt-tokens", PROMPT, "--new-tokens", NEW, "--prompt-depth", depth, "--depth", depth]
        report = json.loads(execute([*command, *sizes, "--repeat", 2, "--json"]).stdout)
        speeds |= {f"{phase} at {depth}": report[f"{phase}_tokens_per_s"] for phase in ("prefill", "decode")}
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--sweep-bench", type=Path, action="append", required=True, help="repeat for several builds")
    parser.add_argument("--cli", type=Path, default=HERE.parent / "build" / "tensorshard")
    parser.add_argument("--dtype")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="each is a rank of ours")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    for model in (path.resolve() for path in options.models):
        folder = model.with_name(model.stem.rpartition("-")[0])
        source = [folder, "--dtype", options.dtype] if options.dtype else [model]
        command = [options.cli.resolve(), "bench", "--model", *source, "--tp", options.threads, "--threads", 1]
        peers = [(binary.resolve(), repack) for binary in options.sweep_bench for repack in (True, False)]
        best: dict[str, tuple[Path, bool]] = {}
        rounds = []
        for _ in range(options.rounds):
            theirs = {peer: peer_speeds(*peer, model, options.threads) for peer in peers}
            ours = own_speeds(command)
            best = best or {work: max((speeds[work], peer) for peer, speeds in theirs.items())[1] for work in ours}
            peers = sorted(set(best.values()))
            rounds.append({work: (ours[work], theirs[best[work]][work]) for work in ours})
        for work in best:
            own, peer = (median(each[work][side] for each in rounds) for side in (0, 1))
            ratios = sorted(round(each[work][0] / each[work][1], 2) for each in rounds)
            speeds = f"{own:.1f} and {peer:.1f} tokens/s"
            print(f"{model.name}, {work}: {speeds}, {median(ratios):.2f} of {ratios}", flush=True)


if __name__ == "__main__":
    main()

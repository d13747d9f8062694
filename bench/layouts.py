"""Compare ways of using two cores in alternating rounds, or tabulate ms/token by batch size and dtype.

MODEL is a folder, or a config file, whose weights are then made up.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

BASELINE = "--tp 2 --threads 1"
RIVALS = ("--tp 1 --threads 2", "--tp 2 --threads 1 --sharding megatron")
PHASES = ("prefill_tokens_per_s", "decode_tokens_per_s")
BATCHES = (1, 2, 4, 8, 16, 32, 64)


def bench(cli: Path, model: Path, flags: str) -> dict[str, float]:
    made_up = ["--random-weights"] if model.is_file() else []
    words = [str(cli), "bench", "--model", str(model), "--json", *flags.split(), *made_up]
    report: dict[str, float] = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    return report


def compare_layouts(cli: Path, model: Path, rounds: int) -> None:
    sizes = "--dtype int8 --prompt-tokens 128 --new-tokens 8 --repeat 3"
    results = [[bench(cli, model, f"{sizes} {layout}") for layout in (BASELINE, *RIVALS)] for _ in range(rounds)]
    for index, rival in enumerate(RIVALS, 1):
        for phase in PHASES:
            ratios = sorted(result[0][phase] / result[index][phase] for result in results)
            print(f"{phase}, {BASELINE} over {rival}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


def tabulate_batches(cli: Path, model: Path) -> None:
    print("| Batch |", " | ".join(map(str, BATCHES)), "|\n|" + "---|" * (len(BATCHES) + 1))
    for dtype in ("bf16", "f16", "int8", "int4"):
        flags = f"{BASELINE} --dtype {dtype} --prompt-tokens 0 --new-tokens 2 --repeat 3"
        times = (bench(cli, model, f"{flags} --batch {batch}")["ms_per_token"] for batch in BATCHES)
        print(f"| `{dtype}` |", " | ".join(f"{time:.1f}" for time in times), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("ranks", "batches"))
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--cli", type=Path, default=Path(__file__).resolve().parent.parent / "build" / "tensorshard")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.part == "ranks":
        compare_layouts(options.cli.resolve(), options.model, options.rounds)
    else:
        tabulate_batches(options.cli.resolve(), options.model)


if __name__ == "__main__":
    main()

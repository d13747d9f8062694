"""Tabulate `plan --estimate` against `bench`, on random weights. The status is 1 if an estimate is over 25% off.

Usage: estimates.py CLI [--shapes NAME...] [--dtypes DTYPE...] [--rounds N] [OPTION...]

Other options, such as `--tp 2` or `--depth 4096`, go to both commands. The two take turns, and the fastest round of
each counts, since other users of a machine only ever slow it down.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

SHAPES = Path(__file__).resolve().parent / "shapes"
TOLERANCE = 0.25
# Of three runs, the median leaves out the first, which also faults its memory in.
SHORT_BENCH = ("--random-weights", "--new-tokens", "16", "--repeat", "3")


def report_of(*command: str) -> Any:
    return json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("cli")
    parser.add_argument("--shapes", nargs="+", default=["llama-135m", "llama-1.1b", "mixtral-1.1b"])
    parser.add_argument("--dtypes", nargs="+", default=["bf16", "int8"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments, options = parser.parse_known_args()

    print("| Tokens/s | Prefill: estimate | `bench` | Error | Decode: estimate | `bench` | Error |\n|" + "---|" * 7)
    worst = 0.0
    for shape in arguments.shapes:
        for dtype in arguments.dtypes:
            model = ["--model", str(SHAPES / f"{shape}.json"), "--dtype", dtype, *options]
            estimates, timings = [], []
            for _ in range(arguments.rounds):
                estimates.append(report_of(arguments.cli, "plan", *model, "--estimate")["estimate"])
                timings.append(report_of(arguments.cli, "bench", *model, *SHORT_BENCH))
            cells = []
            for key in ("prefill_tokens_per_s", "decode_tokens_per_s"):
                estimate, timed = (max(report[key] for report in reports) for reports in (estimates, timings))
                error = estimate / timed - 1
                worst = max(worst, abs(error))
                cells += [f"{estimate:.1f}", f"{timed:.1f}", f"{error:+.0%}"]
            print(f"| {shape}, `{dtype}` |", " | ".join(cells), "|", flush=True)
    return 1 if worst > TOLERANCE else 0


if __name__ == "__main__":
    raise SystemExit(main())

"""Tabulate ms/token by batch size and dtype, decoding on two ranks of one thread.

Usage: batches.py CLI MODEL_FOLDER
"""

import json
import subprocess
import sys

BATCHES = (1, 2, 4, 8, 16, 32, 64)


def ms_per_token(cli: str, model: str, dtype: str, batch: int) -> float:
    flags = f"--tp 2 --threads 1 --dtype {dtype} --prompt-tokens 0 --new-tokens 2 --repeat 3 --batch {batch} --json"
    report = subprocess.run([cli, "bench", "--model", model, *flags.split()], capture_output=True, check=True)
    return float(json.loads(report.stdout)["ms_per_token"])


def main() -> None:
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    print("| Batch |", " | ".join(map(str, BATCHES)), "|\n|" + "---|" * (len(BATCHES) + 1))
    for dtype in ("bf16", "f16", "int8", "int4"):
        times = (ms_per_token(sys.argv[1], sys.argv[2], dtype, batch) for batch in BATCHES)
        print(f"| `{dtype}` |", " | ".join(f"{time:.1f}" for time in times), "|", flush=True)


if __name__ == "__main__":
    main()

"""Print how the time and the memory of `generate` grow with the sequences in a batch, beyond those of a batch of one.

Usage: scaling_batch.py CLI MODEL_FOLDER
"""

import os
import subprocess
import sys
import time
from statistics import median

USUAL, ROUNDS = 32, 3


def cost(cli: str, model: str, batch: int) -> tuple[float, int]:
    """Seconds, and the peak in bytes. A penalty without top-k makes the sampler keep the most."""
    flags = "--dtype int8 --max-new-tokens 4 --temperature 1 --top-k 0 --repetition-penalty 1.1 --seed 1".split()
    prompts = [word for index in range(batch) for word in ("--ids", f"5,6,7,{8 + index}")]
    start = time.perf_counter()
    with subprocess.Popen([cli, "generate", "--model", model, *flags, *prompts], stdout=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status != 0:
        raise SystemExit(f"error: a batch of {batch} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    rounds = [[cost(sys.argv[1], sys.argv[2], 1 + more) for more in (0, USUAL, 10 * USUAL)] for _ in range(ROUNDS)]
    for index, name in enumerate(("time", "memory")):
        one, usual, large = (median(costs[index] for costs in batch) for batch in zip(*rounds, strict=True))
        print(f"{name}: {10 * USUAL} more sequences take {(large - one) / (usual - one):.1f} x what {USUAL} more take")


if __name__ == "__main__":
    main()

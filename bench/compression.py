"""Tabulate the held-out loss of a model that is trained for int4, beside one that is trained and then rounded.

Usage: compression.py CLI MODEL TRAINING.txt HELD_OUT.txt [OPTION OF TRAIN ...]
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CONTEXT = ("--context", "256")
FOR_INT4 = {"weight_quantization": {"shared_parameters": {"enabled": True, "quantization_type": "int4"}}}


def lines_of(*words: object) -> list[Any]:
    output = subprocess.run([*map(str, words), "--json"], stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def held_out_loss(cli: str, model: Path, text: str, dtype: str) -> float:
    """In nats for each token, through the engine that serves the model."""
    result = lines_of(cli, "perplexity", "--model", model, "--file", text, "--dtype", dtype, *CONTEXT)[0]
    return math.log(result["perplexity"])


def main(cli: str, model: str, training: str, held_out: str, *options: str) -> None:
    print("| Training | Loss in `f32` | Loss in `int4` |\n|---|---|---|")
    for name, section in {"Plain": None, "For `int4`": FOR_INT4}.items():
        with tempfile.TemporaryDirectory() as scratch:
            run, config = Path(scratch) / "run", Path(scratch) / "compress.json"
            config.write_text(json.dumps(section))
            own = ("--compress", config) if section else ()
            lines_of(cli, "train", "--model", model, "--data", training, "--output", run, *CONTEXT, *own, *options)
            losses = (f"{held_out_loss(cli, run, held_out, dtype):.4f}" for dtype in ("f32", "int4"))
            print(f"| {name} |", " | ".join(losses), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        raise SystemExit(__doc__)
    main(*sys.argv[1:])

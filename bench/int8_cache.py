"""Tabulate what `--cache-dtype int8` costs in accuracy, and what it saves in memory and time.

Usage: int8_cache.py accuracy CLI TEXT MODEL...    (needs numpy)
       int8_cache.py speed CLI SHAPE.json DTYPE
"""

import json
import subprocess
import sys
import tempfile
from statistics import median
from typing import Any

import numpy as np

INT8_CACHE = ("--cache-dtype", "int8")
WINDOWS, CONTEXT = 3, 1024
ROUNDS, DEPTH = 3, 4096


def output_of(*words: object) -> Any:
    return json.loads(subprocess.run([*map(str, words)], stdout=subprocess.PIPE, check=True).stdout)


def log_probabilities(cli: str, model: str, ids: list[int], *options: str) -> np.ndarray:
    """[positions, vocabulary]"""
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        listed = ",".join(map(str, ids))
        subprocess.run([cli, "logits", "--model", model, "--ids", listed, "--output", file.name, *options], check=True)
        logits: np.ndarray = np.load(file.name)
    logits -= logits.max(-1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
    return logits


def accuracy(cli: str, text: str, *models: str) -> None:
    """Each form against plain `f32`, over the text's first tokens in separate windows."""
    forms = {
        "`f32`, int8 cache": ("f32", *INT8_CACHE),
        "`int8`, 16-bit cache": ("int8",),
        "`int8`, int8 cache": ("int8", *INT8_CACHE),
    }
    print("| KL divergence; top-1 agreement |", " | ".join(forms), "|\n|" + "---|" * (len(forms) + 1))
    for model in models:
        ids = output_of(cli, "tokenize", "--model", model, "--prompt-file", text)
        if len(ids) < WINDOWS * CONTEXT:
            raise SystemExit(f"{text} has {len(ids)} tokens, but {WINDOWS * CONTEXT} are needed")
        scores = np.zeros((len(forms), 2))
        for first in range(0, WINDOWS * CONTEXT, CONTEXT):
            window = ids[first:first + CONTEXT]
            expected = log_probabilities(cli, model, window, "--dtype", "f32")
            for row, options in zip(scores, forms.values(), strict=True):
                actual = log_probabilities(cli, model, window, "--dtype", *options)
                divergence = (np.exp(expected) * (expected - actual)).sum(-1).mean()
                row += divergence, (actual.argmax(-1) == expected.argmax(-1)).mean()
        cells = (f"{divergence:.5f}; {agreement:.1%}" for divergence, agreement in scores / WINDOWS)
        print(f"| {model} |", " | ".join(cells), "|", flush=True)


def speed(cli: str, shape: str, dtype: str) -> None:
    """Decoding after `DEPTH` tokens, with the two caches in turns."""
    model = ("--model", shape, "--dtype", dtype, "--json")
    work = ("--random-weights", "--prompt-tokens", 0, "--depth", DEPTH, "--new-tokens", 32)
    caches = {"16 bits": (), "int8": INT8_CACHE}
    rounds = [[output_of(cli, "bench", *model, *work, *flag) for flag in caches.values()] for _ in range(ROUNDS)]
    print("| Cache | Bytes for a token | Peak memory | Tokens/s |\n|" + "---|" * 4)
    for (name, flag), runs in zip(caches.items(), zip(*rounds, strict=True), strict=True):
        size = output_of(cli, "plan", *model, "--tp", 1, *flag)["ranks"][0]["cache_bytes_per_token"]
        rate = median(run["decode_tokens_per_s"] for run in runs)
        print(f"| {name} | {size:,} | {runs[0]['peak_memory_bytes'] / 1e6:.0f} MB | {rate:.1f} |")
    print("Ratios of speed:", *(f"{wide['ms_per_token'] / narrow['ms_per_token']:.2f}" for wide, narrow in rounds))


def main() -> None:
    match sys.argv[1:]:
        case ["accuracy", cli, text, *models] if models:
            accuracy(cli, text, *models)
        case ["speed", cli, shape, dtype]:
            speed(cli, shape, dtype)
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main()

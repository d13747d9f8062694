"""Tiny models, and the command line that gives the expected values. The variable PROGRAM may name that."""

import functools
import json
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import tiny_model
from harness import scratch

TESTS = Path(__file__).parent.parent
PROGRAM = [os.environ["PROGRAM"]] if "PROGRAM" in os.environ else [sys.executable, "-m", "tensorshard"]
PATIENCE = 60  # Seconds. Only a failure waits so long.
ENDLESS = {"max_new_tokens": tiny_model.CONTEXT, "end_tokens": []}
CASES = json.loads((TESTS / "data/text/encoded.json").read_text())


def printed(*words):
    """The lines of JSON that a command prints."""
    ended = subprocess.run([*PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.returncode == 0, ended.stderr
    return [json.loads(line) for line in ended.stdout.splitlines() if line.startswith(("{", "["))]


def each(flag, values):
    return [word for value in values for word in (flag, value)]


def script(source, *arguments, launcher=(), status=0):
    """Runs Python in a process of its own."""
    words = [*launcher, sys.executable, "-c", "import sys, tensorshard\n" + textwrap.dedent(source), *arguments]
    ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended


@functools.cache
def sample(name):
    """A model of tests/data with weights of its shapes, and BERT's tokenizer if it is an encoder."""
    record, draw = json.loads((TESTS / f"data/{name}.json").read_text()), random.Random(0)

    def values(size, *inner):
        return [values(*inner) if inner else draw.gauss(0, 0.5) for _ in range(size)]

    folder = Path(scratch.name, name.replace("/", "-"))
    folder.mkdir()
    tensors = {tensor: values(*shape) for tensor, (_, shape) in record["tensors"].items()}
    tiny_model.write_tensors(folder / "model.safetensors", tensors, suffix="")
    (folder / "config.json").write_text(json.dumps(record["config"]))
    if name.startswith("encoders/"):
        (folder / "vocab.txt").write_text(CASES["bare"]["files"]["vocab.txt"])
    return folder


def as_printed(completion):
    """In the shape of `generate --json`."""

    def entry(token):
        return {"id": token.id, "logprob": token.logprob} | ({"token": token.token} if token.token else {})

    extras = {"reasoning": completion.reasoning, "tool_calls": completion.message.get("tool_calls"),
              "logprobs": [entry(token) | {"top": list(map(entry, token.top))} for token in completion.logprobs],
              "score": completion.score}
    return ({"ids": completion.ids, "text": completion.text, "finish_reason": completion.finish_reason}
            | {key: value for key, value in extras.items() if value})

"""Tabulate what drafts gain over `--draft none`, in bf16, and check that they change no id.

Usage: drafts.py CLI [--model NAME] [--batches 1,4,20] [--drafts lookup,int4] [--kinds editing,quoting,open-ended]

Each setting is a process of its own that waits for rows, so they take turns batch by batch.
"""

import argparse
import json
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def misspell(text: str) -> str:
    """Swaps two letters in every fourth long word."""
    words = text.split(" ")
    for index in [index for index, word in enumerate(words) if len(word) > 6 and word.isalpha()][2::4]:
        word = words[index]
        words[index] = word[:3] + word[4] + word[3] + word[5:]
    return " ".join(words)


def read_prompts() -> dict[str, list[str]]:
    texts = json.loads(Path(__file__).with_name("drafts.json").read_text())
    passages = texts["passages"]
    misspelt = map(misspell, passages[::2])
    return {
        "editing": [f"```python\n{code}\n```\n\n{change} Give the whole new code." for change, code in texts["edits"]]
        + [f"Correct the spelling of this text, and change nothing else:\n\n{text}" for text in misspelt],
        "quoting": [f"{text}\n\nQuote the text above word for word." for text in passages],
        "open-ended": texts["questions"],
    }


@dataclass
class Totals:
    tokens: int = 0  # All but each answer's first, which the prompt's step gives.
    decode_seconds: float = 0
    prefill_seconds: float = 0


class Generator:
    def __init__(self, stack: ExitStack, arguments: argparse.Namespace, draft: str) -> None:
        command = [arguments.cli, "generate", "--model", arguments.model, "--dtype", "bf16", "--tp", arguments.tp,
                   "--draft", draft, "--chat", "--input", "-"]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        self.run([{"prompt": "Hello"}], 1)  # Waits until it has loaded.

    def run(self, rows: list[Row], tokens: int) -> tuple[list[list[int]], float]:
        assert self.process.stdin and self.process.stdout
        start = time.perf_counter()
        self.process.stdin.write("".join(json.dumps(row | {"max_tokens": tokens}) + "\n" for row in rows))
        self.process.stdin.flush()
        return [json.loads(self.process.stdout.readline())["ids"] for _ in rows], time.perf_counter() - start

    def measure(self, rows: list[Row], tokens: int, totals: Totals) -> list[list[int]]:
        """The first run fills the prefix cache, and the second shows how long the third takes to its first token."""
        prefill, restart = (self.run(rows, 1)[1] for _ in range(2))
        answers, seconds = self.run(rows, tokens)
        totals.tokens += sum(len(ids) - 1 for ids in answers)
        totals.decode_seconds += seconds - restart
        totals.prefill_seconds += prefill
        return answers


def compare(generators: dict[str, Generator], rows: list[Row], batch: int, tokens: int) -> list[str]:
    """The cells of one line of the table."""
    totals = {draft: Totals() for draft in generators}
    order = list(generators)
    for first in range(0, len(rows), batch):
        part = rows[first:first + batch]
        answers = {draft: generators[draft].measure(part, tokens, totals[draft]) for draft in order}
        for draft, ids in answers.items():
            if ids != answers["none"]:
                raise SystemExit(f"error: --draft {draft} changed the ids of a prompt among {part}")
        order.reverse()
    plain = totals.pop("none")
    prefill = plain.prefill_seconds
    return [f"{plain.tokens / plain.decode_seconds:.0f}"] + [
        f"{plain.decode_seconds / each.decode_seconds:.2f} "
        f"({(prefill + plain.decode_seconds) / (each.prefill_seconds + each.decode_seconds):.2f})"
        for each in totals.values()]


def main() -> None:
    prompts = read_prompts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", default="1,4,20")
    parser.add_argument("--drafts", default="lookup,int4")
    parser.add_argument("--kinds", default=",".join(prompts))
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tp", default="2")
    arguments = parser.parse_args()
    drafts = arguments.drafts.split(",")
    sampling = {"temperature": arguments.temperature} | ({"seed": 1} if arguments.temperature > 0 else {})

    print("| Prompts | Batch | `none`, tokens/s |", " | ".join(f"`{draft}`" for draft in drafts), "|")
    print("|" + "---|" * (len(drafts) + 3))
    for batch in map(int, arguments.batches.split(",")):
        with ExitStack() as stack:
            generators = {draft: Generator(stack, arguments, draft) for draft in ["none", *drafts]}
            for kind in arguments.kinds.split(","):
                cells = compare(generators, [{"prompt": text} | sampling for text in prompts[kind]], batch,
                                arguments.tokens)
                print(f"| {kind.capitalize()} | {batch} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

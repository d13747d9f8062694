"""Tabulate the speed of decoding with drafts over that with `--draft none`, and check that no token or logprob changes.

Each setting has a server of its own on loopback, and they take turns batch by batch.
"""

import argparse
import http.client
import json
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any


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


class Server:
    def __init__(self, stack: ExitStack, command: list[str]) -> None:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.terminate)
        assert process.stdout
        if not (ready := process.stdout.readline()):
            raise SystemExit(f"error: {' '.join(command)} did not start")
        self.port = int(ready.rpartition(":")[2])

    def post(self, path: str, body: dict[str, Any]) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request("POST", path, json.dumps(body))
            reply = json.load(connection.getresponse())
        if "error" in reply:
            raise SystemExit(f"error: {reply['error']}")
        return reply

    def complete(self, request: dict[str, Any], tokens: int) -> tuple[list[Any], float]:
        """Each answer's tokens and their logprobs, and the seconds that all took."""
        start = time.perf_counter()
        reply = self.post("/v1/completions", request | {"max_tokens": tokens, "logprobs": 0})
        return [choice["logprobs"] for choice in reply["choices"]], time.perf_counter() - start


def compare(servers: dict[str, Server], requests: list[dict[str, Any]], tokens: int) -> list[str]:
    """The cells of a line of the table. What a request for one token takes is not decoding, and is subtracted."""
    seconds, decoded, order = dict.fromkeys(servers, 0.0), 0, list(servers)
    for request in requests:
        answers = {}
        for draft in order:
            _, until_first = servers[draft].complete(request, 1)
            answers[draft], whole = servers[draft].complete(request, tokens)
            seconds[draft] += whole - until_first
        for draft in order:
            if answers[draft] != answers["none"]:
                raise SystemExit(f"error: --draft {draft} changed the answer to {request}")
        decoded += sum(len(answer["tokens"]) - 1 for answer in answers["none"])
        order.reverse()
    plain = seconds.pop("none")
    return [f"{decoded / plain:.0f}", *(f"{plain / each:.2f}" for each in seconds.values())]


def main() -> None:
    texts = read_prompts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", default="1,4,20")
    parser.add_argument("--drafts", default="lookup,int4")
    parser.add_argument("--kinds", default=",".join(texts))
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--flags", default="--dtype bf16 --tp 2", help="for all the servers")
    arguments = parser.parse_args()
    drafts = arguments.drafts.split(",")
    sampling = {"temperature": arguments.temperature, "seed": 1}
    command = [arguments.cli, "serve", "--model", arguments.model, "--port", "0", *arguments.flags.split()]

    with ExitStack() as stack:
        servers = {draft: Server(stack, [*command, "--draft", draft]) for draft in ["none", *drafts]}
        print("| Prompts | Batch | `none`, tokens/s |", " | ".join(f"`{draft}`" for draft in drafts), "|")
        print("|" + "---|" * (len(drafts) + 3))
        for kind in arguments.kinds.split(","):
            prompts = [servers["none"].post("/tokenize", {"messages": [{"role": "user", "content": text}]})["tokens"]
                       for text in texts[kind]]
            for server in servers.values():
                server.complete({"prompt": prompts}, 1)  # Fills the prefix cache.
            for batch in map(int, arguments.batches.split(",")):
                requests = [sampling | {"prompt": prompts[at:at + batch]} for at in range(0, len(prompts), batch)]
                cells = compare(servers, requests, arguments.tokens)
                print(f"| {kind.capitalize()} | {batch} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

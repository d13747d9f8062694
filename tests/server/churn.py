"""Sends mixed requests to a tiny model, a fifth of them malformed or dropped midway. Memory must stay flat, and the
cache must end with nothing but the prefixes that it may keep.

Usage: PROGRAM=build/tensorshard churn.py [REQUESTS]
"""

import json
import random
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from harness import CHAT, CITY, ENDLESS, MESSAGES, RESPONSES, TEXT, TOOLS, Server, ask

ROUNDS, CLIENTS, MOST_GROWTH_MIB = 10, 16, 8


def sound_request(draw):
    words = "shared " * draw.randrange(40) + str(draw.random())
    chat = {"messages": [{"role": "user", "content": words}, {"role": "assistant", "content": "Yes."},
                         {"role": "user", "content": draw.choice(["hi", "think", "call", "babble"])}]}
    form = {"type": "json_schema", "json_schema": {"schema": CITY | {"title": words}}}
    path, request = draw.choice([
        (CHAT, chat | {"logprobs": True, "n": draw.randint(1, 3)}), (CHAT, chat | {"response_format": form}),
        (CHAT, chat | {"tools": TOOLS, "tool_choice": draw.choice(["auto", "required"])}), (MESSAGES, chat),
        (RESPONSES, {"input": chat["messages"]}), (TEXT, {"prompt": [words, "a"], "echo": True, "logprobs": 2})])
    return path, request | {"max_tokens": draw.randint(1, 40), "temperature": draw.choice([0, 1]),
                            "stream": draw.random() < 0.5}


def send_one(server, seed):
    draw = random.Random(seed)
    kind = draw.choices(["answered", "malformed", "dropped"], [8, 1, 1])[0]
    path, request = sound_request(draw)
    body = json.dumps(request).encode()
    if kind == "answered":
        reply = server.raw(path, body)
        assert reply.status == 200 and '"error":{' not in reply.text, (request, reply)
    elif kind == "malformed":
        body = draw.choice([body[:draw.randrange(len(body))], b"[" * 1000, request | {"max_tokens": "many"}, ask(None)])
        reply = server.raw(draw.choice([RESPONSES, TEXT]) if body == ask(None) else path, body)
        assert reply.status == 400, (body, reply)
    elif draw.random() < 0.3:
        with server.connect() as connection:
            connection.sendall(f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body[:9])
    else:
        with closing(server.send(TEXT, ENDLESS | {"stream": request["stream"]})) as connection:
            if request["stream"]:
                with connection.getresponse() as response:
                    response.read(draw.randrange(3000))
    return kind


def churn(requests, prefix_tokens):
    with Server("--prefix-tokens", prefix_tokens) as server, ThreadPoolExecutor(CLIENTS) as pool:
        process, kinds, resident = Path(f"/proc/{server.process.pid}"), Counter(), []
        for first in range(ROUNDS):
            kinds.update(pool.map(partial(send_one, server), range(first, requests, ROUNDS)))
            server.wait_for(running=0)
            resident.append(int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) / 1024)
        held, descriptors = server.metrics()["kv_cache_used_tokens"], len(list((process / "fd").iterdir()))
    growth = resident[-1] - resident[ROUNDS // 2 - 1]
    print(f"--prefix-tokens {prefix_tokens}: {dict(kinds)}; {held:.0f} tokens of cache held; {descriptors} descriptors")
    print("  resident MiB:", *(f"{size:.1f}" for size in resident), f"({growth:+.1f} in the second half)")
    return held <= prefix_tokens and growth < MOST_GROWTH_MIB and descriptors < CLIENTS


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
    sys.exit(0 if all([churn(count, 0), churn(count, 4096)]) else "error: the server holds on to something")

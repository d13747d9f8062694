"""Serving from two processes. The environment variable MPIEXEC names the launcher."""

import os
import signal
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from encoders_test import EMBEDDINGS, TEXTS, encoder, vectors
from harness import CHAT, ENDLESS, PATIENCE, TEXT, TOOLS, Server, adapter, ask, scratch

REQUESTS = [
    (CHAT, ask("think", logprobs=True, top_logprobs=3)),
    (CHAT, ask("babble", tools=TOOLS, tool_choice="required", parallel_tool_calls=False)),
    (TEXT, {"prompt": "abc" * 200, "echo": True, "logprobs": 2}),
    (TEXT, {"prompt": "abc" * 200, "logprobs": 2, "model": "tuned"}),
    *((TEXT, {"prompt": "ab" * 50 * seed + "c", "seed": seed, "temperature": 1, "n": 2}) for seed in range(5)),
]


class Launched(unittest.TestCase):
    def test_two_ranks_embed_as_one(self):
        launcher = [Path(__file__).parent.parent / "comm/one_host.sh", os.environ["MPIEXEC"], "2"]
        with Server(folder=encoder(False)) as alone, Server(folder=encoder(False), launcher=launcher) as server:
            self.assertEqual(server.raw(EMBEDDINGS, {"input": [99]}).status, 400)
            self.assertEqual(vectors(server, TEXTS * 60), vectors(alone, TEXTS * 60))

    def test_two_ranks_answer_as_one(self):
        flags = ("--adapter", f"tuned={adapter(2)}")
        with Server(*flags) as alone:
            wanted = [alone.json(*request)["choices"] for request in REQUESTS]
        ranks = Path(scratch.name, "ranks")
        launcher = [Path(__file__).parent.parent / "comm/one_host.sh", os.environ["MPIEXEC"], "2",
                    "sh", "-c", 'echo $$ >>"$0"; exec "$@"', ranks]
        with Server(*flags, launcher=launcher) as server, ThreadPoolExecutor(len(REQUESTS)) as pool:
            with closing(server.send(TEXT, ENDLESS)):
                server.wait_for(running=1)
                self.assertEqual(list(pool.map(lambda request: server.json(*request)["choices"], REQUESTS)), wanted)
            server.wait_for(running=0)

            with closing(server.send(TEXT, ENDLESS | {"stream": True})) as connection:
                stream = connection.getresponse()
                for rank in ranks.read_text().split():  # As Slurm ends a job.
                    os.kill(int(rank), signal.SIGTERM)
                self.assertIn(b"shutting down", stream.read())
            self.assertEqual(server.process.wait(PATIENCE), 0)

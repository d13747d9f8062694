"""Starts `tensorshard serve` on loopback, and talks to it. The environment variable PROGRAM names the program."""

import atexit
import functools
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import tiny_model

CHAT, TEXT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
PATIENCE = 60  # Seconds. Only a failure waits so long.
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"],
        "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "A forecast", "parameters": CITY}}]
ENDLESS = {"prompt": "~", "max_tokens": tiny_model.CONTEXT, "ignore_eos": True}

scratch = tempfile.TemporaryDirectory()
atexit.register(scratch.cleanup)


@functools.cache
def model(**parts):
    return tiny_model.write(Path(scratch.name, "-".join(["tiny", *parts])), **parts)


@functools.cache
def adapter(seed):
    return tiny_model.write_adapter(Path(scratch.name, f"adapter-{seed}"), seed, saves_head=seed % 2 == 0)


def ask(cue, **fields):
    return {"messages": [{"role": "user", "content": cue}], **fields}


def command(*flags, folder=None):
    return [os.environ["PROGRAM"], "serve", "--model", str(folder or model()), *map(str, flags)]


def events_of(text):
    """The data of each event. A named one has its name as its type."""
    *events, rest = text.split("\n\n")
    assert rest == "", rest
    for event in events:
        if event.startswith(":"):
            continue
        name, data = re.fullmatch(r"(?:event: (.*)\n)?data: ([^\n]*)", event).groups()
        data = data if data == "[DONE]" else json.loads(data)
        assert name is None or name == data["type"], event
        yield data


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)


class Server:
    def __init__(self, *flags, folder=None, launcher=(), key=None, threads=("--threads", 1)):
        self.key = key
        environment = {name: value for name, value in os.environ.items() if name != "TENSORSHARD_API_KEY"}
        self.process = subprocess.Popen(
            [*launcher, *command("--port", 0, "--served-name", "org/tiny", *threads, *flags, folder=folder)],
            env=environment | ({"TENSORSHARD_API_KEY": key} if key else {}), stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, text=True)
        line = self.process.stdout.readline()
        self.url, port = re.fullmatch(r"Serving org/tiny at (http://127\.0\.0\.1:(\d+))\n", line).groups()
        self.port = int(port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, path, body=None, headers=None, method=None):
        """Leaves the answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        if headers is None:
            headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        connection.request(method or ("GET" if body is None else "POST"), path,
                           json.dumps(body).encode() if isinstance(body, dict) else body, headers)
        return connection

    def raw(self, *arguments, **options):
        with closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def json(self, path, body=None):
        reply = self.raw(path, body)
        assert reply.status == 200, reply.text
        return reply.json()

    def events(self, path, body):
        reply = self.raw(path, body | {"stream": True})
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.text
        return list(events_of(reply.text))

    def metrics(self):
        lines = re.findall(r"^tensorshard:(\S+) (\S+)$", self.raw("/metrics").text, re.MULTILINE)
        return {name: float(value) for name, value in lines}

    def wait_for(self, running, waiting=0):
        def load():
            metrics = self.metrics()
            return metrics["num_requests_running"], metrics["num_requests_waiting"]

        until(lambda: load() == (running, waiting))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


class ServerCase(unittest.TestCase):
    """Its tests share a server."""

    flags, key, maxDiff = (), None, None

    @classmethod
    def setUpClass(cls):
        cls.server = Server(*cls.flags, key=cls.key)
        cls.addClassCleanup(cls.server.close)

    def refused(self, reply, status, field=""):
        """In OpenAI's shape."""
        self.assertEqual(reply.status, status, reply.text)
        error = reply.json()["error"]
        self.assertEqual(error.keys(), {"message", "type", "param", "code"})
        self.assertIn(field, error["message"])
        self.assertTrue((error["param"] or "").startswith(field), error)
        return error

"""Connections, limits, access, and the server's start and end."""

import json
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing

from harness import (
    CHAT,
    ENDLESS,
    MESSAGES,
    PATIENCE,
    RESPONSES,
    TEXT,
    Server,
    ServerCase,
    ask,
    command,
    events_of,
    until,
)
from tiny_model import CONTEXT, GREETING


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def post(path, body, extra=""):
    text = json.dumps(body)
    return f"POST {path} HTTP/1.1\r\nContent-Length: {len(text)}\r\n{extra}\r\n{text}".encode()


class Transport(ServerCase):
    flags = ("--max-body", "1M", "--max-running", 1, "--max-waiting", 1)

    def exchange(self, data):
        with self.server.connect() as connection:
            connection.sendall(data)
            return read_all(connection).decode()

    def test_one_connection_takes_many_requests(self):
        text = self.exchange(post(CHAT, ask("hi", stream=True)) + post(CHAT, ask("hi")) + b"GET /no HTTP/1.1\r\n\r\n"
                             b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        self.assertEqual(re.findall(r"HTTP/1.1 (\d+)", text), ["200", "200", "404", "200"])
        self.assertIn(GREETING, text)
        self.assertTrue(text.endswith("\r\n\r\n"))

    def test_an_old_client_gets_no_chunks(self):
        text = self.exchange(post(CHAT, ask("hi", stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0"))
        self.assertEqual(list(events_of(text.partition("\r\n\r\n")[2]))[-1], "[DONE]")

    def test_expect_continue(self):
        head, gap, body = post(CHAT, ask("hi"), "Expect: 100-continue\r\nConnection: close\r\n").partition(b"\r\n\r\n")
        with self.server.connect() as connection:
            connection.sendall(head + gap)
            self.assertEqual(connection.recv(100), b"HTTP/1.1 100 Continue\r\n\r\n")
            connection.sendall(body)
            self.assertIn(GREETING, read_all(connection).decode())

    def test_what_is_too_large(self):
        pieces = [json.dumps(ask("hi")).encode(), *[b" " * 2**19] * 64]
        self.assertEqual(self.server.raw(CHAT, iter(pieces[:2])).status, 200)
        self.refused(self.server.raw(CHAT, b"".join(pieces)), 413)
        self.refused(self.server.raw(CHAT, iter(pieces)), 413)
        self.assertEqual(self.server.raw(MESSAGES, iter(pieces)).json()["error"]["type"], "request_too_large")
        self.refused(self.server.raw("/health", headers={"Cookie": "a" * 40_000}), 431)
        for value, words in [("[" * 64 + "]" * 64, "levels"), (json.dumps(dict.fromkeys(range(10_100))), "members")]:
            self.assertIn(words, self.refused(self.server.raw(CHAT, f'{{"a": {value}}}'.encode()), 400)["message"])
        self.server.json(CHAT, ask("hi", unused='\\"' + "[" * 100))

    def test_what_is_malformed(self):
        good = json.dumps(ask("?")).encode()
        for body in (b"", b"[]", good[:-1], good + b"\0}", good.replace(b"?", b"\xff"), good.replace(b"?", b"\\ud800")):
            self.refused(self.server.raw(CHAT, body), 400)
        self.assertTrue(self.exchange(b"hello\r\n\r\n").startswith("HTTP/1.1 400 "))
        self.refused(self.server.raw("/v1/%ff%0d%0a"), 404)
        reply = self.server.raw(CHAT)
        self.assertEqual((reply.status, reply.headers["Allow"]), (405, "POST"))

    def test_leaving_cancels_and_a_full_queue_refuses(self):
        for stream in (False, True):
            start = self.server.metrics()["generation_tokens_total"]
            with closing(self.server.send(TEXT, ENDLESS | {"stream": stream})):
                self.server.wait_for(running=1)
                with closing(self.server.send(TEXT, ENDLESS | {"stream": stream})):
                    self.server.wait_for(running=1, waiting=1)
                    reply = self.server.raw(CHAT, ask("hi", stream=stream))
                    self.refused(reply, 429)
                    self.assertEqual(reply.headers["Retry-After"], "1")
                self.server.wait_for(running=1)
            self.server.wait_for(running=0)
            self.assertLess(self.server.metrics()["generation_tokens_total"] - start, CONTEXT - 1)

    def test_other_sites_are_refused(self):
        own = f"127.0.0.1:{self.server.port}"
        for headers in ({"Origin": f"http://{own}"}, {"Host": "localhost"}, {"Host": "[::1]:1"}):
            self.assertEqual(self.server.raw(CHAT, ask("hi"), headers).status, 200)
        for headers in ({"Origin": "http://site.invalid"}, {"Origin": "null"}, {"Origin": f"http://{own}1"},
                        {"Host": "site.invalid", "Origin": "http://site.invalid"}, {"Host": "127.0.0.1.invalid"}):
            self.refused(self.server.raw(CHAT, ask("hi"), headers), 403)

    def test_a_taken_port_shows_before_the_model_is_looked_for(self):
        result = subprocess.run(command("--port", self.server.port, folder="./absent"), capture_output=True, text=True)
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"cannot listen on port {self.server.port}", result.stderr)

    def test_the_context_is_what_the_cache_holds(self):
        with Server("--cache", "1M") as server:
            context = server.json("/v1/models")["data"][0]["max_model_len"]
            self.assertEqual(context, 2**20 // (2 * 2 * 64 * 4))  # Layers, keys and values, features, bytes.
            answer = server.json(TEXT, ENDLESS | {"n": 2})
            self.assertEqual(answer["usage"]["completion_tokens"], 2 * (context - 1))
            self.assertEqual(answer["choices"][0]["text"], answer["choices"][1]["text"])
            self.assertGreater(server.metrics()["num_preemptions_total"], 0)

    def test_a_signal_ends_each_answer_with_a_reason(self):
        babble = {"ignore_eos": True, "stream": True}
        requests = [(TEXT, ENDLESS | babble), (MESSAGES, ask("babble", **babble)), (RESPONSES, {"input": "a"} | babble),
                    (TEXT, ENDLESS)]
        for number in (signal.SIGTERM, signal.SIGINT):
            with Server("--max-running", 2) as server, server.connect(), ExitStack() as stack:
                connections = [stack.enter_context(closing(server.send(*request))) for request in requests]
                server.wait_for(running=2, waiting=2)
                server.process.send_signal(number)
                *streams, plain = (connection.getresponse() for connection in connections)
                self.assertEqual(plain.status, 503)
                for stream in streams:
                    last = [event for event in events_of(stream.read().decode()) if event != "[DONE]"][-1]
                    self.assertIn("shutting down", last["error"]["message"])
                self.assertEqual(server.process.wait(PATIENCE), 0)


class Impatient(ServerCase):
    flags = ("--idle-seconds", 1, "--max-running", 1)

    def test_who_stalls_is_dropped_and_who_waits_is_not(self):
        with ExitStack() as stack:
            _, in_head, in_body = stalled = [stack.enter_context(self.server.connect()) for _ in range(3)]
            in_head.sendall(b"GET /health HT")
            in_body.sendall(post(CHAT, ask("hi"))[:-1])
            with closing(self.server.send(TEXT, ENDLESS)):
                self.server.wait_for(running=1)
                plain, streamed = (stack.enter_context(closing(self.server.send(CHAT, ask("hi", stream=stream))))
                                   for stream in (False, True))
                self.assertEqual([read_all(connection) for connection in stalled], [b""] * 3)
                stream = streamed.getresponse()
                self.assertTrue(stream.readline().startswith(b":"))
            self.assertIn(GREETING, plain.getresponse().read().decode())
            self.assertIn(b"[DONE]", stream.read())

    def test_who_does_not_read_is_dropped(self):
        start = self.server.metrics()["generation_tokens_total"]
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.connect(("127.0.0.1", self.server.port))
            connection.sendall(post(CHAT, ask("babble", stream=True, logprobs=True, top_logprobs=20)))
            self.server.wait_for(running=1)
            self.server.wait_for(running=0)
        self.assertLess(self.server.metrics()["generation_tokens_total"] - start, CONTEXT / 2)


class Guarded(ServerCase):
    flags, key = ("--max-connections", 4), "secret"

    def test_key(self):
        for headers in ({"Authorization": "bearer secret"}, {"x-api-key": "secret", "Host": "name.invalid"}):
            self.assertEqual(self.server.raw(CHAT, ask("hi"), headers).status, 200)
        for guess in ("", "secre", "secreT", "secretsecret"):
            headers = {"Authorization": f"Bearer {guess}", "x-api-key": guess}
            self.refused(self.server.raw(CHAT, ask("hi"), headers), 401)
        for path, status in [("/health", 200), ("/", 200), ("/metrics", 401), ("/v1/models", 401)]:
            self.assertEqual(self.server.raw(path, headers={}).status, status)

    def test_an_empty_key_is_a_mistake(self):
        result = subprocess.run(command("--port", 0, "--api-key", ""), capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(result.returncode, 2)

    def test_too_many_connections(self):
        with ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(self.server.connect())
            self.refused(self.server.raw("/health"), 503)
        until(lambda: self.server.raw("/health").status == 200)

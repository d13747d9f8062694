"""Several adapters in one server."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import CHAT, ENDLESS, MESSAGES, PATIENCE, RESPONSES, TEXT, Server, ServerCase, adapter, ask, command

REQUEST = {"prompt": "abc" * 50, "max_tokens": 12, "logprobs": 2, "temperature": 0}


class Adapters(ServerCase):
    flags = ("--adapter", f"one={adapter(1)}", "--adapter", f"org/two={adapter(2)}")

    def test_they_are_listed_as_models(self):
        cards = self.server.json("/v1/models")["data"]
        self.assertEqual([(card["id"], card.get("parent")) for card in cards],
                         [("org/tiny", None), ("one", "org/tiny"), ("org/two", "org/tiny")])
        self.assertEqual(self.server.json("/v1/models/org/two"), cards[2])
        self.refused(self.server.raw(TEXT, REQUEST | {"model": "three"}), 404, "model")

    def test_every_route_answers_under_the_name(self):
        for path, body in ((CHAT, ask("babble", max_tokens=2)), (MESSAGES, ask("babble", max_tokens=2)),
                           (RESPONSES, {"input": "babble", "max_output_tokens": 2})):
            self.assertEqual(self.server.json(path, body | {"model": "one"})["model"], "one")

    def test_a_request_is_answered_as_by_a_server_with_only_its_adapter(self):
        wanted = {}
        for name, folder in (("org/tiny", "none"), ("one", adapter(1)), ("org/two", adapter(2))):
            with Server("--adapter", folder) as alone:
                wanted[name] = alone.json(TEXT, REQUEST)["choices"]
        self.assertEqual(len({str(choices) for choices in wanted.values()}), 3)

        def answer(name):
            return self.server.json(TEXT, REQUEST | {"model": name})

        def cached_tokens():
            return [answer(name)["usage"]["prompt_tokens_details"]["cached_tokens"] for name in wanted]

        self.assertEqual(cached_tokens(), [0, 0, 0])
        self.assertGreater(min(cached_tokens()), 100)
        names = [*wanted] * 3
        with closing(self.server.send(TEXT, ENDLESS | {"model": "one"})), ThreadPoolExecutor(len(names)) as pool:
            self.server.wait_for(running=1)
            self.assertEqual([each["choices"] for each in pool.map(answer, names)], [wanted[name] for name in names])

    def test_names_must_differ(self):
        for names, cause in ((["a", "a"], 'two adapters are named "a"'), (["tiny"], "the name of the model itself")):
            flags = [word for name in names for word in ("--adapter", f"{name}={adapter(1)}")]
            ended = subprocess.run(command("--port", 0, "--served-name", "tiny", *flags), capture_output=True,
                                   text=True, timeout=PATIENCE, check=False)
            self.assertNotEqual(ended.returncode, 0)
            self.assertIn(cause, ended.stderr)

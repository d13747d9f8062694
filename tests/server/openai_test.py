"""Chat completions, text completions, and the small routes beside them."""

import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CHAT, CITY, MESSAGES, RESPONSES, TEXT, TOOLS, Server, ServerCase, ask, model, scratch
from tiny_model import CONCLUSION, CONTEXT, END, GREETING, IDS, THOUGHT, VOCABULARY


def merge(whole, part):
    """Adds a chunk to what came before, as clients do."""
    for name, value in part.items():
        if name == "tool_calls":
            for call in value:
                calls, index = whole.setdefault(name, []), call.pop("index")
                calls += [{}] * (index == len(calls))
                merge(calls[index], call)
        elif isinstance(value, dict):
            whole[name] = merge(whole.get(name) or {}, value)
        elif whole.get(name) is None or name == "index":
            whole[name] = value
        elif value is not None:
            whole[name] += value
    return whole


class Completions(ServerCase):
    def answer(self, path, request):
        """The plain answer, having checked that the stream adds up to the same."""
        plain = self.server.json(path, request)
        *chunks, last, done = self.server.events(path, request | {"stream_options": {"include_usage": True}})
        self.assertEqual((last["choices"], done, len({chunk["id"] for chunk in [*chunks, last]})), ([], "[DONE]", 1))
        for count in ("prompt_tokens", "completion_tokens", "total_tokens"):
            self.assertEqual(last["usage"][count], plain["usage"][count])
        choices = [{} for _ in plain["choices"]]
        for (part,) in (chunk["choices"] for chunk in chunks):
            self.assertIsNone(choices[part["index"]].get("finish_reason"))
            merge(choices[part["index"]], part)
        for choice in choices if path == CHAT else []:
            message = choice["message"] = choice.pop("delta")
            if "tool_calls" in message:
                message["content"] = message["content"] or None
        self.assertEqual(choices, plain["choices"])
        return plain

    def said(self, request):
        (choice,) = self.answer(CHAT, request)["choices"]
        return choice["message"], choice["finish_reason"]

    def test_chat(self):
        answer = self.answer(CHAT, ask("hi", model="org/tiny", stop=None, unheard_of=1))
        self.assertEqual(answer["choices"], [{"index": 0, "message": {"role": "assistant", "content": GREETING},
                                              "logprobs": None, "finish_reason": "stop"}])
        prompt = 1 + len("user\nhi") + 1 + len("\n") + 1 + len("assistant\n") + 1
        self.assertEqual((answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]), (prompt, 4))

    def test_length_and_stop_strings(self):
        for fields, content, reason in [({"max_completion_tokens": 1}, "Hello", "length"),
                                        ({"stop": "lo, w"}, "Hel", "stop"),
                                        ({"stop": ["wörld?"], "max_tokens": 2}, "Hello, wörld", "length")]:
            self.assertEqual(self.said(ask("hi", **fields)), ({"role": "assistant", "content": content}, reason))

    def test_reasoning_is_apart(self):
        self.assertEqual(self.said(ask("think")),
                         ({"role": "assistant", "content": CONCLUSION, "reasoning_content": THOUGHT}, "stop"))
        message, _ = self.said(ask("think", chat_template_kwargs={"enable_thinking": False}))
        self.assertEqual(message["content"], GREETING)

    def test_tool_calls(self):
        message, reason = self.said(ask("call", tools=TOOLS))
        (call,) = message["tool_calls"]
        self.assertEqual((message["content"], reason, call["function"]),
                         ("Checking.", "tool_calls", {"name": "get_weather", "arguments": '{"city": "Paris"}'}))
        history = [*ask("call")["messages"], message, {"role": "tool", "tool_call_id": call["id"], "content": "Sun"}]
        self.assertEqual(self.said({"messages": history, "tools": TOOLS})[0]["content"], GREETING)

    def test_constraints(self):
        cities = [{"city": "Paris"}, {"city": "Rome"}]
        form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
        self.assertIn(json.loads(self.said(ask("babble", response_format=form))[0]["content"]), cities)
        text = self.answer(TEXT, {"prompt": "~", "max_tokens": 200, "response_format": form})["choices"][0]["text"]
        self.assertIn(json.loads(text), cities)
        message, reason = self.said(ask("babble", tools=TOOLS, tool_choice="required", parallel_tool_calls=False))
        self.assertEqual((message["content"], reason), (None, "tool_calls"))
        self.assertIn(json.loads(message["tool_calls"][0]["function"]["arguments"]), cities)

    def test_sampled_bytes_stream_as_they_are_answered(self):
        for seed in range(8):
            fields = {"seed": seed, "temperature": 1, "n": 1 + seed % 3, "max_tokens": 30}
            for choice in self.answer(CHAT, ask("babble", logprobs=True, top_logprobs=2, **fields))["choices"]:
                spelled = b"".join(bytes(token["bytes"]) for token in choice["logprobs"]["content"])
                self.assertEqual(choice["message"]["content"].strip(), spelled.decode(errors="replace").strip())
            answer = self.answer(TEXT, {"prompt": ["~é", [1, 2]], "echo": seed > 3, "logprobs": 1, **fields})
            self.assertEqual((answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]),
                             (5, 2 * 30 * fields["n"]))

    def test_echo_scores_a_prompt_as_it_was_generated(self):
        made = self.answer(CHAT, ask("babble", logprobs=True, max_tokens=5))["choices"][0]["logprobs"]["content"]
        prompt = self.server.json("/tokenize", ask("babble"))["tokens"] + [token["bytes"][0] for token in made]
        scores = self.answer(TEXT, {"prompt": prompt, "echo": True, "logprobs": 0, "max_tokens": 0})
        self.assertEqual(scores["choices"][0]["logprobs"]["token_logprobs"][-5:], [token["logprob"] for token in made])

        request = {"prompt": "é<|greet|>", "echo": True, "logprobs": 20, "max_tokens": 2}
        (choice,) = self.answer(TEXT, request)["choices"]
        scores = choice["logprobs"]
        self.assertEqual(choice["text"], "é<|greet|>Hello, wörld")
        self.assertEqual(scores["tokens"], ["bytes:\\xc3", "bytes:\\xa9", "<|greet|>", "Hello", ", wörld"])
        self.assertEqual(scores["text_offset"], [0, 1, 1, 10, 15])
        self.assertEqual((scores["token_logprobs"][0], scores["top_logprobs"][0]), (None, None))
        self.assertEqual(len(scores["top_logprobs"][-1]), 20)
        self.assertAlmostEqual(sum(map(math.exp, scores["top_logprobs"][-1].values())), 1, places=4)

    def test_load_and_a_warm_cache_change_nothing(self):
        requests = [{"prompt": "ab" * 100 + "c" * index, "seed": index, "temperature": index % 2, "logprobs": 1}
                    for index in range(16)]
        with ThreadPoolExecutor(16) as pool:
            together = list(pool.map(lambda request: self.server.json(TEXT, request), requests))
        with Server("--prefix-tokens", 0) as cold:
            for request, answer in zip(requests, together, strict=True):
                alone = cold.json(TEXT, request)
                self.assertEqual(alone["choices"], answer["choices"])
                self.assertEqual(alone["usage"]["prompt_tokens_details"], {"cached_tokens": 0})
        self.assertGreater(self.server.json(TEXT, requests[0])["usage"]["prompt_tokens_details"]["cached_tokens"], 100)

    def test_models(self):
        (card,) = self.server.json("/v1/models")["data"]
        self.assertEqual((card["id"], card["max_model_len"]), ("org/tiny", CONTEXT))
        for path in ("/v1/models/org/tiny", "/v1/models/org%2Ftiny?unused=1"):
            self.assertEqual(self.server.json(path), card)
        for reply in (self.server.raw("/v1/models/other"), self.server.raw(CHAT, ask("hi", model="other"))):
            self.assertEqual(self.refused(reply, 404, "model")["code"], "model_not_found")

    def test_tokenize(self):
        tokens = [*"aé".encode(), IDS[END]]
        self.assertEqual(self.server.json("/tokenize", {"prompt": "aé" + END}),
                         {"count": 4, "max_model_len": CONTEXT, "tokens": tokens, "token_strs": None})
        self.assertEqual(self.server.json("/detokenize", {"tokens": tokens}), {"prompt": "aé" + END})
        self.assertEqual(self.server.json("/tokenize", ask(END))["tokens"].count(IDS[END]), 1)

    def test_metrics_count(self):
        self.server.wait_for(running=0)
        before = self.server.metrics()
        self.server.json(TEXT, {"prompt": "abcde", "max_tokens": 3})
        after = self.server.metrics()
        for name, growth in {"prompt_tokens_total": 5, "generation_tokens_total": 3,
                             "time_to_first_token_seconds_count": 1, "inter_token_latency_seconds_count": 2,
                             'e2e_request_latency_seconds_bucket{le="+Inf"}': 1}.items():
            self.assertEqual(after[name] - before[name], growth, name)

    def test_refusals_name_the_field(self):
        dangling = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/$defs/missing"}}}
        picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
        for field, value in [("messages", None), ("messages", []), ("messages", picture), ("n", 0), ("model", 1),
                             ("max_tokens", -2), ("temperature", "hot"), ("stream", 1), ("stream_options", []),
                             ("top_logprobs", 2), ("tool_choice", "required"), ("tools", [1]), ("functions", []),
                             ("response_format", dangling), ("logit_bias", {str(VOCABULARY): 1}),
                             ("continue_final_message", True), ("structured_outputs", {"regex": "a"}), ("grammar", "a"),
                             ("guided_json", json.dumps(dict.fromkeys(range(1100))))]:
            self.refused(self.server.raw(CHAT, ask("hi") | {field: value}), 400, field)
        for field, value in [("prompt", None), ("prompt", ""), ("prompt", [VOCABULARY]), ("prompt", ["a", {}]),
                             ("prompt", ["a"] * 2000), ("logprobs", 21), ("suffix", "x"), ("best_of", 2),
                             ("response_format", dangling)]:
            self.refused(self.server.raw(TEXT, {"prompt": "a"} | {field: value}), 400, field)
        huge = {"prompt": ["a"] * 8, "n": 128, "logprobs": 20, "max_tokens": CONTEXT}
        self.refused(self.server.raw(TEXT, huge), 400, "logprobs")
        self.refused(self.server.raw("/detokenize", {"tokens": [VOCABULARY]}), 400, "tokens")
        error = self.refused(self.server.raw(TEXT, {"prompt": "a" * (CONTEXT + 5), "stream": True}), 400, "prompt")
        self.assertEqual(error["code"], "context_length_exceeded")
        self.assertRegex(error["message"], f"{CONTEXT + 5}.*{CONTEXT}")

    def test_no_value_anywhere_is_a_server_error(self):
        call = {"id": "1", "call_id": "1", "name": "f", "arguments": "{}", "input": {}}
        shared = {"max_tokens": 2, "max_output_tokens": 2, "stream": False, "temperature": 1, "seed": 1, "stop": ["x"],
                  "chat_template_kwargs": {"a": 1}}
        form = {"type": "json_schema", "schema": CITY}
        requests = {
            CHAT: {"tools": TOOLS, "tool_choice": TOOLS[0], "response_format": {"json_schema": form} | form,
                   "messages": [{"role": "assistant", "tool_calls": [{"id": "1", "function": call}]},
                                {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a"}]}]},
            TEXT: {"prompt": [[1], "a"], "echo": True, "logprobs": 1, "n": 2, "logit_bias": {"1": 1}},
            MESSAGES: {"system": [{"type": "text", "text": "a"}], "tools": [{"name": "f", "input_schema": CITY}],
                       "tool_choice": {"type": "tool", "name": "f"}, "thinking": {"type": "enabled"},
                       "output_config": {"format": form}, "stop_sequences": ["a"],
                       "messages": [{"role": "assistant", "content": [{"type": "tool_use"} | call]},
                                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]}]},
            RESPONSES: {"tools": [{"type": "function", "name": "f", "parameters": CITY}], "text": {"format": form},
                        "reasoning": {"effort": "low"},
                        "input": [{"type": "function_call"} | call,
                                  {"type": "function_call_output", "call_id": "1", "output": "a"},
                                  {"role": "user", "content": [{"type": "input_text", "text": "a"}]}]}}

        def places(holder):
            for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
                yield holder, key
                yield from places(holder[key]) if isinstance(holder[key], dict | list) else ()

        draw = random.Random(1)
        for path, request in requests.items():
            request = json.loads(json.dumps(request | shared))
            self.server.json(path, request)
            for holder, key in places(request):
                sound = holder[key]
                for holder[key] in draw.sample([True, -1, 2**64, 1e300, "", "\0", [], [[]], {}, {"a": {}}], 3):
                    reply = self.server.raw(path, request)
                    self.assertIn(reply.status, (200, 400), (request, reply.text))
                holder[key] = sound

    def test_without_a_template(self):
        with Server(folder=model(with_template=False)) as server:
            self.assertEqual(server.json(TEXT, {"prompt": "<|greet|>"})["choices"][0]["text"], GREETING)
            self.assertIn("--chat-template", self.refused(server.raw(CHAT, ask("hi")), 400)["message"])
        (template := Path(scratch.name, "own.jinja")).write_text("\ufeff{{ messages[0].content }}<|greet|>\r\n")
        with Server("--chat-template", template, folder=model(with_template=False)) as server:
            self.assertEqual(server.json("/tokenize", ask("a"))["tokens"], [ord("a"), IDS["<|greet|>"]])

    def test_without_a_tokenizer(self):
        with Server(folder=model(with_tokenizer=False)) as server:
            *chunks, _, _ = server.events(TEXT, {"prompt": [IDS["<|greet|>"]], "max_tokens": 2, "logprobs": 0})
            parts = [chunk["choices"][0] for chunk in chunks]
            self.assertEqual([(part["text"], part["logprobs"]["tokens"]) for part in parts],
                             [("", [f"token_id:{IDS[word]}"]) for word in ("Hello", ", wörld")])
            self.refused(server.raw(TEXT, {"prompt": "a"}), 400, "prompt")
            self.refused(server.raw(TEXT, {"prompt": [1], "stop": "a"}), 400, "stop")
            self.assertIn("tokenizer", self.refused(server.raw(CHAT, ask("hi")), 400)["message"])

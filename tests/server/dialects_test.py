"""Anthropic's messages and OpenAI's responses."""

import json
import re

from harness import CHAT, CITY, MESSAGES, RESPONSES, TEXT, TOOLS, ServerCase, ask
from tiny_model import CONCLUSION, CONTEXT, GREETING, THOUGHT

CITIES = [{"city": "Paris"}, {"city": "Rome"}]
FORMAT, DANGLING = ({"type": "json_schema", "schema": schema} for schema in (CITY, {"$ref": "#/missing"}))
# What each API's own history below must come to.
HISTORY = {"tools": TOOLS, "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "content": "One moment.", "reasoning_content": "Ask.", "tool_calls": [
        {"id": "7", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Rome"}'}}]},
    {"role": "tool", "tool_call_id": "7", "content": "Sun"},
    {"role": "user", "content": "Thanks"}]}


class DialectCase(ServerCase):
    def assert_prompt_is_history(self, send):
        """If a prompt is wholly in the cache that another left, they are the same."""
        tokens = self.server.json("/tokenize", HISTORY)["tokens"]
        self.server.json("/v1/completions", {"prompt": tokens, "max_tokens": 1})
        again = self.server.json("/v1/completions", {"prompt": tokens, "max_tokens": 1})["usage"]
        self.assertGreater(again["prompt_tokens_details"]["cached_tokens"], len(tokens) - 8)
        self.assertEqual(send(), (len(tokens), again["prompt_tokens_details"]["cached_tokens"]))


class Messages(DialectCase):
    tools = [{"name": "get_weather", "description": "A forecast", "input_schema": CITY}, {"type": "web_search_1"}]

    def answer(self, request):
        """The plain answer, having checked that the stream adds up to the same."""
        plain, events = self.server.json(MESSAGES, request), self.server.events(MESSAGES, request)
        self.assertRegex(" ".join(event["type"] for event in events),
                         "^message_start (content_block_start (content_block_delta )+content_block_stop )*"
                         "message_delta message_stop$")
        blocks = []
        for event in events[1:-2]:
            blocks += [event["content_block"]] if "content_block" in event else []
            self.assertEqual(event["index"], len(blocks) - 1)
            for name in event.get("delta", {}).keys() - {"type"}:
                blocks[-1][name] = blocks[-1].get(name, "") + event["delta"][name]
            if event["type"] == "content_block_stop" and "partial_json" in blocks[-1]:
                blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
        self.assertEqual(events[-2]["usage"]["output_tokens"], plain["usage"]["output_tokens"])
        own = {"id": plain["id"], "usage": plain["usage"]}
        self.assertEqual(events[0]["message"] | events[-2]["delta"] | {"content": blocks} | own, plain)
        return plain

    def test_text(self):
        for fields, text, reason, sequence in [({}, GREETING, "end_turn", None),
                                               ({"max_tokens": 1}, "Hello", "max_tokens", None),
                                               ({"stop_sequences": ["x", "ör"]}, "Hello, w", "stop_sequence", "ör")]:
            answer = self.answer(ask("hi", **fields))
            self.assertEqual((answer["content"], answer["stop_reason"], answer["stop_sequence"]),
                             ([{"type": "text", "text": text}], reason, sequence))

    def test_thinking(self):
        self.assertEqual(self.answer(ask("think"))["content"], [
            {"type": "thinking", "thinking": THOUGHT, "signature": ""}, {"type": "text", "text": CONCLUSION}])
        self.assertEqual(self.answer(ask("think", thinking={"type": "disabled"}))["content"][0]["text"], GREETING)

    def test_tools(self):
        answer = self.answer(ask("call", tools=self.tools))
        text, call = answer["content"]
        self.assertEqual((answer["stop_reason"], text["text"], call["type"], call["name"], call["input"]),
                         ("tool_use", "Checking.", "tool_use", "get_weather", {"city": "Paris"}))
        choice = {"type": "any", "disable_parallel_tool_use": True}
        (call,) = self.answer(ask("babble", tools=self.tools, tool_choice=choice))["content"]
        self.assertIn(call["input"], CITIES)

    def test_schema(self):
        (block,) = self.answer(ask("babble", output_config={"format": FORMAT}))["content"]
        self.assertIn(json.loads(block["text"]), CITIES)

    def test_history(self):
        request = {"tools": self.tools, "system": [{"type": "text", "text": "x-anthropic-billing-header: 123"},
                                                   {"type": "text", "text": "Be brief."}], "messages": [
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Ask.", "signature": ""}, {"type": "text", "text": "One moment."},
                {"type": "tool_use", "id": "7", "name": "get_weather", "input": {"city": "Rome"}}]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "7", "content": [{"type": "text", "text": "Sun"}]},
                {"type": "text", "text": "Thanks"}]}]}

        def send():
            usage = self.server.json(MESSAGES + "?beta=true", request)["usage"]
            whole = usage["input_tokens"] + usage["cache_read_input_tokens"]
            self.assertEqual(self.server.json(MESSAGES + "/count_tokens", request), {"input_tokens": whole})
            return whole, usage["cache_read_input_tokens"]

        self.assert_prompt_is_history(send)

    def test_refusals(self):
        for request, words in [({}, "messages"), (ask("hi", stop_sequences=[1]), "stop_sequences"),
                               (ask([{"type": "image"}]), "messages[0].content[0].type"),
                               (ask("hi", tools=[{"name": "f"}]), "tools[0].input_schema"),
                               (ask("hi", output_config={"format": DANGLING}), "output_config.format"),
                               ({"messages": [{"role": "assistant", "content": "I"}]}, "messages"),
                               (ask("a" * CONTEXT), "prompt is too long"), (b"{", "JSON")]:
            reply = self.server.raw(MESSAGES, request)
            self.assertEqual((reply.status, reply.json()["type"], reply.json()["error"]["type"]),
                             (400, "error", "invalid_request_error"))
            self.assertIn(words, reply.json()["error"]["message"])


class Media(ServerCase):
    def test_every_route_refuses_them(self):
        def result(kind):
            return {"type": "tool_result", "tool_use_id": "7", "content": [{"type": kind}]}

        requests = [
            *((CHAT, ask([{"type": kind}])) for kind in ("image_url", "input_audio", "video_url", "file")),
            (CHAT, {"messages": [{"role": "user", "content": "hi", "images": ["AAAA"]}]}),
            (CHAT, ask("hi", modalities=["text", "audio"])), (CHAT, ask("hi", image_data="AAAA")),
            (TEXT, {"prompt": "hi", "multi_modal_data": {"image": "AAAA"}}), ("/tokenize", ask([{"image": "a.png"}])),
            *((MESSAGES, ask([block])) for block in ({"type": "image"}, {"type": "document"}, result("image"))),
            *((RESPONSES, {"input": [item]}) for item in (
                {"role": "user", "content": [{"type": "input_image"}]}, {"type": "input_audio"},
                {"type": "function_call_output", "call_id": "7", "output": [{"type": "input_file"}]}))]
        for path, request in requests:
            reply = self.server.raw(path, request)
            self.assertEqual(reply.status, 400, request)
            self.assertIn("only text is supported", reply.json()["error"]["message"])
        self.server.json(CHAT, ask("hi", modalities=["text"], audio=None, images=[]))


class Responses(DialectCase):
    tools = [{"type": "function"} | TOOLS[0]["function"], {"type": "web_search"}]

    def answer(self, request):
        """The plain answer, having checked that the stream adds up to the same."""
        plain, events = self.server.json(RESPONSES, request), self.server.events(RESPONSES, request)
        self.assertEqual([event["sequence_number"] for event in events], list(range(len(events))))
        self.assertRegex(" ".join(event["type"].removeprefix("response.") for event in events),
                         r"^created in_progress (output_item.added (content_part.added )?(\w+.delta )+\w+.done "
                         rf"(content_part.done )?output_item.done )+{plain['status']}$")
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        self.assertEqual(items, events[-1]["response"]["output"])
        for item in items:
            deltas = [event.get("delta", "") for event in events if event.get("item_id") == item["id"]]
            self.assertEqual("".join(deltas), item.get("arguments") or item["content"][0]["text"])
        self.assertEqual(*(re.sub(r'"item_\w+"', "", json.dumps(output)) for output in (items, plain["output"])))
        return plain

    def test_text(self):
        answer = self.answer({"input": "hi"})
        (item,) = answer["output"]
        self.assertEqual((answer["status"], item["type"], item["role"], item["content"]),
                         ("completed", "message", "assistant",
                          [{"type": "output_text", "text": GREETING, "annotations": []}]))
        answer = self.answer({"input": "hi", "max_output_tokens": 1})
        self.assertEqual((answer["status"], answer["incomplete_details"], answer["usage"]["output_tokens"]),
                         ("incomplete", {"reason": "max_output_tokens"}, 1))

    def test_reasoning(self):
        items = self.answer({"input": "think"})["output"]
        self.assertEqual([(item["type"], item["content"][0]["text"]) for item in items],
                         [("reasoning", THOUGHT), ("message", CONCLUSION)])

    def test_tools(self):
        _, call = self.answer({"input": "call", "tools": self.tools})["output"]
        self.assertEqual((call["type"], call["name"], call["arguments"]),
                         ("function_call", "get_weather", '{"city": "Paris"}'))
        (call,) = self.answer({"input": "babble", "tools": self.tools, "parallel_tool_calls": False,
                               "tool_choice": {"type": "function", "name": "get_weather"}})["output"]
        self.assertIn(json.loads(call["arguments"]), CITIES)

    def test_schema(self):
        (item,) = self.answer({"input": "babble", "text": {"format": FORMAT}})["output"]
        self.assertIn(json.loads(item["content"][0]["text"]), CITIES)

    def test_history(self):
        request = {"tools": self.tools, "input": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Ask."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
            {"type": "function_call", "call_id": "7", "name": "get_weather", "arguments": '{"city": "Rome"}'},
            {"type": "function_call_output", "call_id": "7", "output": "Sun"},
            {"role": "user", "content": "Thanks"}]}

        def send():
            usage = self.server.json(RESPONSES, request)["usage"]
            return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]

        self.assert_prompt_is_history(send)

    def test_refusals(self):
        for field, value in [("input", None), ("input", [{"type": "item_reference"}]), ("input", "a" * CONTEXT),
                             ("previous_response_id", "resp_1"), ("background", True), ("max_output_tokens", "many"),
                             ("text", {"format": DANGLING})]:
            self.refused(self.server.raw(RESPONSES, {"input": "hi"} | {field: value}), 400, field)

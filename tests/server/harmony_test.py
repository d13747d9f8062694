"""gpt-oss's channels, in each of the server's dialects and on the command line."""

import json
import os
import subprocess
from pathlib import Path

import dialects_test
import openai_test
import tiny_model
from harness import CHAT, CITY, MESSAGES, RESPONSES, TOOLS, Server, ServerCase, ask, scratch
from tiny_model import CONCLUSION, THOUGHT

# A token is always followed by the same one, so a marker that comes again is part of a longer token, which is plain.
SCRIPTS = [
    ["<|think|>", "<|channel|>analysis<|message|>Let", " me see.", "<|end|>", "<|start|>", "assistant", "<|channel|>",
     "final", "<|message|>", "It is", " 4.", "<|return|>"],
    ["<|act|>", "<|channel|>commentary<|message|>Checking.<|end|><|start|>assistant", " to=functions.get_weather",
     "<|channel|>commentary ", "<|constrain|>", "json<|message|>", '{"city": ', '"Paris"}', "<|call|>"],
]
TEMPLATE = """\
Reasoning: {{ reasoning_effort | default('medium') }}
{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}
{%- for message in messages %}<|start|>{{ message.role }}
    {%- if message.tool_calls %}<|channel|>analysis<|message|>{{ message.thinking }}<|end|>
        {{- message.tool_calls[0].function | tojson }}<|call|>
    {%- else %}<|message|>{{ message.content }}<|end|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{{ '<|act|>' if messages[-1].content == 'call' else '<|think|>' }}
{%- endif %}"""
VOCABULARY = tiny_model.Vocabulary(SCRIPTS)
FORMAT = {"type": "json_schema", "schema": CITY}
# Under a constraint the model would reason without end. This keeps it from the first letter of that channel.
DIRECT = {"logit_bias": {str(ord("a")): -100}, "max_tokens": 200}


class Harmony(ServerCase):
    @classmethod
    def setUpClass(cls):
        # As in some converted files, the only end token is one that must not end a turn.
        cls.folder = tiny_model.write(Path(scratch.name, "harmony"), vocabulary=VOCABULARY, template=TEMPLATE,
                                      end="<|end|>")
        cls.server = Server(folder=cls.folder)
        cls.addClassCleanup(cls.server.close)

    def said(self, request):
        (choice,) = openai_test.Completions.answer(self, CHAT, request)["choices"]
        return choice["message"], choice["finish_reason"]

    def prompt(self, request):
        return self.server.json("/detokenize", self.server.json("/tokenize", request))["prompt"]

    def run_program(self, *words, text=""):
        return subprocess.run([os.environ["PROGRAM"], *words, "--model", self.folder, "--threads", "1"], input=text,
                              capture_output=True, text=True, check=False)

    def test_chat_completions(self):
        self.assertEqual(self.said(ask("think")),
                         ({"role": "assistant", "content": CONCLUSION, "reasoning_content": THOUGHT}, "stop"))
        message, reason = self.said(ask("call", tools=TOOLS))
        self.assertEqual((message["content"], [call["function"] for call in message["tool_calls"]], reason),
                         ("Checking.", [{"name": "get_weather", "arguments": '{"city": "Paris"}'}], "tool_calls"))

    def test_messages(self):
        answer = dialects_test.Messages.answer(self, ask("think"))
        self.assertEqual([block[block["type"]] for block in answer["content"]], [THOUGHT, CONCLUSION])
        answer = dialects_test.Messages.answer(self, ask("call", tools=dialects_test.Messages.tools))
        text, call = answer["content"]
        self.assertEqual((text["text"], call["input"], answer["stop_reason"]),
                         ("Checking.", {"city": "Paris"}, "tool_use"))

    def test_responses(self):
        items = dialects_test.Responses.answer(self, {"input": "think"})["output"]
        self.assertEqual([(item["type"], item["content"][0]["text"]) for item in items],
                         [("reasoning", THOUGHT), ("message", CONCLUSION)])
        request = {"input": "call", "tools": dialects_test.Responses.tools}
        text, call = dialects_test.Responses.answer(self, request)["output"]
        self.assertEqual((text["content"][0]["text"], call["name"]), ("Checking.", "get_weather"))

    def test_constraints_hold_in_their_channels(self):
        message, reason = self.said(ask("think", response_format={"type": "json_schema", "json_schema": FORMAT}))
        self.assertIn(json.loads(message["content"]), dialects_test.CITIES)
        self.assertEqual(reason, "stop")
        message, reason = self.said(ask("think", tools=TOOLS, tool_choice="required", **DIRECT))
        (call,) = message["tool_calls"]
        self.assertIn(json.loads(call["function"]["arguments"]), dialects_test.CITIES)
        self.assertEqual((message["content"], reason), (None, "tool_calls"))
        self.assertEqual(self.said(ask("call", tools=TOOLS, tool_choice="none")),
                         ({"role": "assistant", "content": CONCLUSION}, "stop"))

    def test_effort(self):
        self.assertRegex(self.prompt(ask("hi", reasoning_effort="xhigh")), "^Reasoning: high\n")
        for path, request in [(MESSAGES, lambda effort: ask("hi", output_config={"effort": effort})),
                              (RESPONSES, lambda effort: {"input": "hi", "reasoning": {"effort": effort}})]:
            low, medium = (self.server.json(path, request(effort))["usage"] for effort in ("low", "medium"))
            self.assertEqual(*(usage["input_tokens"] + usage.get("cache_read_input_tokens", 0) - len(effort)
                               for usage, effort in [(low, "low"), (medium, "medium")]))
        self.refused(self.server.raw(RESPONSES, {"input": "hi", "reasoning": {"effort": "hard"}}), 400,
                     "reasoning.effort")

    def test_a_reply_goes_back_with_its_result(self):
        request = ask("call", tools=TOOLS)
        message, _ = self.said(request)
        request["messages"] += [message | {"reasoning_content": "Ask."},
                                {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sun"}]
        self.assertIn('<|message|>Ask.\n\nChecking.<|end|>{"name": "get_weather", "arguments": {"city": "Paris"}}'
                      "<|call|><|start|>tool<|message|>Sun", self.prompt(request))

    def test_command_line(self):
        result = self.run_program("chat", "--reasoning-effort", "low", text="think")
        self.assertEqual((result.returncode, result.stdout), (0, CONCLUSION + "\n"), result.stderr)
        self.assertIn(THOUGHT, result.stderr)
        rows = "".join(json.dumps(row) + "\n" for row in (ask("call", tools=TOOLS), {"prompt": "a", "image": "a.png"}))
        called, refused = map(json.loads, self.run_program("generate", "--input", "-", text=rows).stdout.splitlines())
        self.assertEqual((called["text"], called["tool_calls"][0]["function"]["name"]), ("Checking.", "get_weather"))
        self.assertIn("only text", refused["error"])
        self.assertEqual(self.run_program("chat", "--reasoning-effort", "hard").returncode, 2)
        self.assertIn("needs --chat", self.run_program("generate", "--prompt", "a", "--reasoning-effort", "low").stderr)

"""Real clients, unchanged, against SmolLM2-135M-Instruct in float32 on loopback.

Usage: PROGRAM=build/tensorshard clients.py [unittest's arguments]
"""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Literal

import anthropic
import openai
import pydantic
from harness import CITY, TOOLS, Server, ask, scratch
from langchain_openai import ChatOpenAI

MODEL, NAME, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "org/tiny", "secret"
QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."  # As transformers answers.
CAPITALS = {"France": "Paris", "Italy": "Rome", "Peru": "Lima", "Norway": "Oslo", "Kenya": "Nairobi",
            "Chad": "N'Djamena", "Togo": "Lomé", "Palau": "Ngerulmud", "Bhutan": "Thimphu", "Australia": "Canberra"}
QUIET = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1",
         "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "WANDB_MODE": "disabled",
         "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


class Place(pydantic.BaseModel):
    """Where something is."""

    city: Literal["Paris", "Rome"]
    sunny: bool


class Clients(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = subprocess.check_output([os.environ["PROGRAM"], "download", "--model", MODEL], text=True).strip()
        os.environ.update(QUIET)
        cls.server = Server("--dtype", "f32", folder=cls.folder, key=KEY, threads=())
        cls.addClassCleanup(cls.server.close)
        cls.options = {"base_url": f"{cls.server.url}/v1", "api_key": KEY, "max_retries": 0}

    def test_openai_chat(self):
        with openai.OpenAI(**self.options) as client:
            chat, request = client.chat.completions, ask(QUESTION, model=NAME, temperature=0)
            self.assertEqual(client.models.retrieve(NAME).id, NAME)
            self.assertEqual(chat.create(**request).choices[0].message.content, ANSWER)
            self.assertIsInstance(chat.parse(**request, response_format=Place).choices[0].message.parsed, Place)
            with chat.stream(**request, tools=[openai.pydantic_function_tool(Place)], tool_choice="required",
                             parallel_tool_calls=False) as stream:
                (call,) = stream.get_final_completion().choices[0].message.tool_calls
            self.assertIsInstance(call.function.parsed_arguments, Place)

    def test_openai_responses(self):
        with openai.OpenAI(**self.options) as client:
            responses, request = client.responses, {"model": NAME, "input": QUESTION, "temperature": 0}
            self.assertEqual(responses.create(**request).output_text, ANSWER)
            with responses.stream(**request, text_format=Place) as stream:
                self.assertIsInstance(stream.get_final_response().output_parsed, Place)
            request["tools"] = [{"type": "function"} | TOOLS[0]["function"]]
            with responses.stream(**request, tool_choice="required", parallel_tool_calls=False) as stream:
                (call,) = stream.get_final_response().output
            self.assertIn(json.loads(call.arguments)["city"], ("Paris", "Rome"))
            request["input"] = [*ask(QUESTION)["messages"], call,
                                {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}]
            self.assertTrue(responses.create(**request, max_output_tokens=8).output_text)
            self.assertRaises(openai.BadRequestError, responses.create, **request, previous_response_id="resp_1")

    def test_anthropic(self):
        with anthropic.Anthropic(**self.options | {"base_url": self.server.url}) as client:
            messages, request = client.messages, ask(QUESTION, model=NAME, max_tokens=200)
            self.assertEqual(messages.create(**request).content[0].text, ANSWER)
            self.assertEqual(messages.count_tokens(**ask(QUESTION, model=NAME)).input_tokens, 37)
            with messages.stream(**request) as stream:
                self.assertEqual("".join(stream.text_stream), ANSWER)
            self.assertIsInstance(messages.parse(**request, output_format=Place).parsed_output, Place)
            with messages.stream(**request, tools=[{"name": "get_weather", "input_schema": CITY}],
                                 tool_choice={"type": "any", "disable_parallel_tool_use": True}) as stream:
                message = stream.get_final_message()
            self.assertEqual(message.stop_reason, "tool_use")
            self.assertIn(message.content[0].input["city"], ("Paris", "Rome"))
            self.assertRaises(anthropic.NotFoundError, messages.create, **request | {"model": "other"})

    def test_langchain(self):
        chat = ChatOpenAI(model=NAME, temperature=0, max_tokens=200, **self.options)
        self.assertEqual("".join(chunk.content for chunk in chat.stream(QUESTION)), ANSWER)
        for method in ("json_schema", "function_calling"):
            self.assertIsInstance(chat.with_structured_output(Place, method=method).invoke(QUESTION), Place)

    def test_evaluation_harness_scores_as_with_transformers(self):
        tasks = Path(scratch.name, "tasks")
        tasks.mkdir()
        cities = list(CAPITALS.values())
        rows = [{"country": country, "city": city, "choices": [cities[at - 1], city, cities[at - 2]]}
                for at, (country, city) in enumerate(CAPITALS.items())]
        (tasks / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        shared = {"dataset_path": "json", "test_split": "test", "doc_to_text": "The capital of {{country}} is",
                  "dataset_kwargs": {"data_files": {"test": str(tasks / "rows.jsonl")}, "cache_dir": scratch.name}}
        kinds = {"choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 1},
                 "score": {"output_type": "loglikelihood", "doc_to_target": " {{city}}"},
                 "write": {"output_type": "generate_until", "doc_to_target": " {{city}}",
                           "generation_kwargs": {"until": [".", ","], "max_gen_toks": 6, "do_sample": False}}}
        for name, kind in kinds.items():
            (tasks / f"{name}.yaml").write_text(json.dumps({"task": name} | shared | kind))

        def evaluate(back_end, arguments):
            output = Path(scratch.name, back_end)
            subprocess.run([sys.executable, "-m", "lm_eval", "--model", back_end, "--model_args", arguments, "--tasks",
                            ",".join(kinds), "--include_path", tasks, "--output_path", output, "--device", "cpu",
                            "--batch_size", "4"], env=os.environ | {"OPENAI_API_KEY": KEY}, check=True)
            results = json.loads(next(output.rglob("results*.json")).read_text())["results"]
            return {(task, name): value for task, scores in results.items() for name, value in scores.items()
                    if name.endswith(",none") and "stderr" not in name}

        wanted = evaluate("hf", f"pretrained={self.folder},dtype=float32")
        got = evaluate("local-completions",
                       f"model={NAME},tokenizer={self.folder},base_url={self.server.url}/v1/completions")
        self.assertEqual((got.keys(), {task for task, _ in got}), (wanted.keys(), kinds.keys()))
        for name, score in wanted.items():
            self.assertAlmostEqual(got[name], score, delta=1e-4 * score, msg=name)


if __name__ == "__main__":
    unittest.main()

"""Loading, generating, chatting and scoring."""

import json
import math
from typing import Literal

import numpy as np
import pydantic
import pytest
import tensorshard
import tiny_model
from harness import CITY, TOOLS, adapter, model
from support import ENDLESS, as_printed, each, printed, sample
from tensorshard import LLM, InvalidArgument, TensorshardWarning

PROMPTS = ["abc", "Grüße~", "xy" * 300]


def generated(*flags, folder=None):
    return printed("generate", "--model", folder or model(), "--json", "--threads", 1, *flags)


@pytest.mark.parametrize(("options", "flags"), [
    ({}, []),
    ({"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "seed": 7},
     ["--temperature", 1.5, "--top-k", 30, "--top-p", 0.9, "--min-p", 0.01, "--seed", 7]),
    ({"repetition_penalty": 1.5, "presence_penalty": 0.5, "frequency_penalty": 1},
     ["--repetition-penalty", 1.5, "--presence-penalty", 0.5, "--frequency-penalty", 1]),
    ({"logprobs": 2}, ["--logprobs", 2]),
    ({"beams": 3, "length_penalty": 2, "early_stopping": "never"},
     ["--beams", 3, "--length-penalty", 2, "--early-stopping", "never"]),
])
def test_generate_gives_the_command_lines_results(llm, options, flags):
    wanted = generated(*each("--prompt", PROMPTS), "--max-new-tokens", 12, *flags)
    assert [as_printed(one) for one in llm.generate(PROMPTS, max_new_tokens=12, **options)] == wanted
    alone = llm.generate(PROMPTS[1], max_new_tokens=12, **options)
    assert isinstance(alone, tensorshard.Completion)
    assert as_printed(alone) == wanted[1]


@pytest.mark.parametrize(("options", "flags"), [
    ({"dtype": "int8", "ranks": 2, "shares": [2, 1], "chunk": 7}, ["--dtype", "int8"]),
    ({"dtype": "int4", "matrix_dtypes": {"down_proj": "f32"}, "cache_dtype": "int8", "cache_bytes": "8M"},
     ["--dtype", "int4", "--dtype-for", "down_proj=f32", "--cache-dtype", "int8"]),
    ({"dtype": "bf16", "plain_bf16": True, "draft": "int4"}, ["--dtype", "bf16"]),
    ({"overrides": {"rope_theta": 50}, "resident_layers": 1}, ["--set", "rope_theta=50"]),
    ({"ranks": 2, "sharding": "megatron"}, ["--tp", 2, "--sharding", "megatron"]),
    ({"adapter": adapter(1)}, ["--adapter", adapter(1)]),
])
@pytest.mark.filterwarnings("ignore:.*(emulate|slow)")
def test_loading_options(llm, options, flags):
    [wanted] = generated("--prompt", "abc" * 9, "--max-new-tokens", 4, "--logprobs", 1, *flags)
    with LLM(model(), threads=1, **options) as other:
        assert as_printed(other.generate("abc" * 9, max_new_tokens=4, logprobs=1)) == wanted
    assert as_printed(llm.generate("abc" * 9, max_new_tokens=4, logprobs=1)) != wanted


def test_info(llm):
    assert llm.info == tensorshard.ModelInfo(
        family="Llama", dtype="f32", task="generate", vocabulary=tiny_model.VOCABULARY, context=tiny_model.CONTEXT,
        has_encoder=False, decoder_start=llm.info.decoder_start, ranks=1, threads=1, rank=0, adapters=[], labels=[],
        device=None)
    with LLM(sample("models/t5"), threads=2) as t5:
        assert (t5.info.family, t5.info.has_encoder, t5.info.threads) == ("T5", True, 2)
    with LLM(model(), threads=1, overrides={"max_position_embeddings": 99}) as short:
        assert short.info.context == 99


def test_forms_of_prompt(llm):
    wanted = llm.generate("abc", max_new_tokens=5)
    assert wanted.prompt_tokens == 3
    assert llm.generate([97, 98, 99], max_new_tokens=5) == wanted
    assert llm.generate(np.array([97, 98, 99]), max_new_tokens=np.int64(5)) == wanted
    assert llm.generate(iter(["abc", (97, 98, 99)]), max_new_tokens=5) == [wanted, wanted]
    assert llm.generate([]) == []


def test_choices_follow_each_other(llm):
    wanted = generated(*each("--prompt", "ab"), "-n", 3, "--temperature", 1, "--seed", 1, "--max-new-tokens", 5)
    got = llm.generate(["a", "b"], n=3, temperature=1, seed=1, max_new_tokens=5)
    assert list(map(as_printed, got)) == [choice for row in wanted for choice in row["choices"]]


def test_ends_and_biases(llm):
    stopped = llm.generate("<|greet|>", stop="wör")
    assert (stopped.text, stopped.finish_reason) == ("Hello, ", "stop_string")
    assert llm.generate("<|greet|>", end_tokens=[ord("!")]).ids[-1] == ord("!")
    assert llm.generate("abc", logit_bias={ord("z"): 100}, max_length=6).text == "zzz"
    assert llm.generate("abc", logit_bias={np.int64(ord("z")): np.float32(100)}, max_length=6).text == "zzz"
    assert llm.generate("<|greet|>", split_special_tokens=True, max_new_tokens=1).prompt_tokens == len("<|greet|>")


def test_a_bad_prompt_fails_alone(llm):
    with pytest.warns(TensorshardWarning, match="1 of 3 completions failed; first, prompt 1: there are no tokens"):
        first, bad, last = llm.generate(["a", "", "a"], max_new_tokens=3)
    assert (bad.finish_reason, bad.error) == ("error", "there are no tokens to continue")
    assert first == last == llm.generate("a", max_new_tokens=3)
    with pytest.raises(InvalidArgument, match="no tokens"):
        llm.generate(["", ""])


def test_a_batch_raises_if_all_of_it_fails_while_running():
    with LLM(model(), threads=1, cache_bytes="256K") as llm:
        with pytest.raises(tensorshard.OutOfMemory, match="do not fit"):
            llm.generate(["~", "~~"], **ENDLESS)
        with pytest.raises(InvalidArgument, match="no tokens"):
            llm.generate(["", "~"], **ENDLESS)


@pytest.mark.parametrize("cue", ["hello", "think", "call"])
def test_chat_gives_the_command_lines_results(llm, cue, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    [wanted] = generated("--chat", "--prompt", cue, "--tools", tmp_path / "tools.json")
    messages = [{"role": "user", "content": cue}]
    assert as_printed(llm.chat(messages, tools=TOOLS)) == wanted
    assert [as_printed(reply) for reply in llm.chat([messages, cue], tools=TOOLS)] == [wanted, wanted]


def test_a_conversation_with_a_tool_reuses_its_cache(llm):
    messages = [{"role": "user", "content": "call"}]
    reply = llm.chat(messages, tools=TOOLS)
    [call] = reply.tool_calls
    assert call == tensorshard.ToolCall(id=call.id, name="get_weather", arguments='{"city": "Paris"}')
    messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    again = llm.chat(messages, tools=TOOLS)
    assert again.text == tiny_model.GREETING
    assert again.cached_tokens > 100


def test_chat_options(llm):
    assert llm.chat("think").reasoning == tiny_model.THOUGHT
    assert llm.chat("think", variables={"enable_thinking": False}).text == tiny_model.GREETING
    assert llm.chat("call", tools=TOOLS, tool_choice="none", max_new_tokens=9).tool_calls == []
    forced = llm.chat("babble", tools=TOOLS, required_tool="get_weather", parallel_tool_calls=False)
    assert [call.name for call in forced.tool_calls] == ["get_weather"]
    assert json.loads(forced.tool_calls[0].arguments)["city"] in ("Paris", "Rome")
    lengths = [llm.chat("<|greet|>", special_tokens_in_messages=flag).prompt_tokens for flag in (False, True)]
    assert lengths[0] - lengths[1] == len("<|greet|>") - 1
    with LLM(model(), threads=1, chat_template="{{ '<|think|>' }}") as other:
        assert other.chat("hello").prompt_tokens == 1


def test_a_template_is_source_or_a_path(tmp_path):
    (file := tmp_path / "template.jinja").write_text("{{ messages[0].content }}!")
    with LLM(model(), threads=1, chat_template=file) as llm:
        assert llm.chat("hello", max_new_tokens=1).prompt_tokens == len("hello!")
    with pytest.raises(InvalidArgument, match="chat_template has neither"):
        LLM(model(), chat_template=str(file))
    with pytest.raises(tensorshard.FileError, match="absent"):
        LLM(model(), chat_template=tmp_path / "absent")


def test_schemas(llm, tmp_path):
    class Trip(pydantic.BaseModel, extra="forbid"):
        city: Literal["Paris", "Rome"]

    (tmp_path / "city.json").write_text(json.dumps(CITY))
    [wanted] = generated("--prompt", "~", "--schema", tmp_path / "city.json")
    assert as_printed(llm.generate("~", schema=CITY)) == wanted
    assert Trip.model_validate_json(llm.chat("babble", schema=Trip).text).city in ("Paris", "Rome")
    assert llm.chat("babble", choices=["yes", "no"]).text in ("yes", "no")
    assert llm.generate("~", json=True, max_new_tokens=3).text.lstrip().startswith("{")


def test_named_adapters():
    with LLM(model(), threads=1, adapters={"one": adapter(1), "two": adapter(2)}) as llm:
        assert llm.info.adapters == ["one", "two"]
        for name, folder in ((None, "none"), ("one", adapter(1)), ("two", adapter(2))):
            [wanted] = generated("--prompt", "abc", "--max-new-tokens", 4, "--logprobs", 0, "--adapter", folder)
            assert as_printed(llm.generate("abc", max_new_tokens=4, logprobs=0, adapter=name)) == wanted
            scored = llm.score([97, 98, 99, wanted["ids"][0]], adapter=name)
            assert scored.tokens[-1].logprob == wanted["logprobs"][0]["logprob"]
        with pytest.raises(InvalidArgument, match='choose from "one", "two"'):
            llm.generate("abc", adapter="three")


def test_score_gives_the_command_lines_perplexity(llm, tmp_path):
    text = "The quick brown fox jumps over the lazy dog."
    (tmp_path / "rows.jsonl").write_text(json.dumps({"input_ids": list(text.encode())}))
    [wanted] = printed("perplexity", "--model", model(), "--file", tmp_path / "rows.jsonl", "--json")
    score = llm.score(text, top=2)
    assert isinstance(score, tensorshard.Score) and isinstance(score.tokens[0], tensorshard.Logprob)
    assert score.perplexity == pytest.approx(wanted["perplexity"], rel=1e-6)
    assert score.logprob == pytest.approx(-wanted["tokens"] * math.log(wanted["perplexity"]), rel=1e-6)
    assert "".join(token.token for token in score.tokens) == text[1:]
    assert {len(token.top) for token in score.tokens} == {2}
    assert llm.generate(text, max_new_tokens=1, prompt_logprobs=2).prompt_logprobs == score.tokens
    assert llm.score([text, "a"], top=2) == [score, tensorshard.Score(tokens=[])]
    with pytest.raises(InvalidArgument, match="text 1: there are no tokens"):
        llm.score([text, ""])


def test_an_encoder_decoder_without_a_tokenizer():
    folder = sample("models/t5")
    [wanted] = generated("--ids", "5,6,7", "--max-new-tokens", 6, folder=folder)
    with LLM(folder, threads=1) as llm:
        assert as_printed(llm.generate([5, 6, 7], max_new_tokens=6)) == wanted
        assert llm.new_sequence([5, 6, 7]).forward([llm.info.decoder_start]).argmax() == wanted["ids"][0]
        with pytest.raises(InvalidArgument, match="must be token ids"):
            llm.generate("text")
        with pytest.raises(InvalidArgument, match="knows no languages"):
            llm.generate([5], target_language="de")
        with pytest.raises(tensorshard.FileError, match="no usable tokenizer"):
            _ = llm.tokenizer


def test_the_tokenizer_outlasts_its_model():
    with LLM(model(), threads=1) as llm:
        pass
    assert llm.tokenizer.encode("a") == [97]


def test_tokenizer(llm):
    text = "Grüße<|greet|>"
    for tokenizer in (llm.tokenizer, tensorshard.Tokenizer(model())):
        assert [tokenizer.encode(text)] == printed("tokenize", "--model", model(), "--prompt", text)
        assert tokenizer.encode(text, split_special_tokens=True) == list(text.encode())
        assert tokenizer.decode(np.array(tokenizer.encode(text))) == "Grüße"
        assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=False) == text
    bert = tensorshard.Tokenizer(sample("encoders/bert-text"))
    assert bert.encode("a shard") == [2, *bert.encode("a shard", add_special_tokens=False), 3]

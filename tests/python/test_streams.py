"""Streams, threads and asyncio."""

import asyncio
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorshard
import tiny_model
from harness import TOOLS, model
from support import ENDLESS, PATIENCE
from tensorshard import LLM, Cancelled


def is_idle():
    """Whether this process soon stops computing."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.005:
            return True
    return False


@pytest.mark.parametrize("options", [{}, {"stop": ["zz", "q"], "temperature": 2, "seed": 3}, {"beams": 2}])
def test_the_deltas_make_up_the_completion(llm, options):
    wanted = llm.generate("abc", max_new_tokens=40, **options)
    stream = llm.stream("abc", max_new_tokens=40, **options)
    deltas = list(stream)
    assert isinstance(stream, tensorshard.Stream) and isinstance(deltas[0], tensorshard.Delta)
    assert "".join(delta.text for delta in deltas) == wanted.text
    assert [delta.ids for delta in deltas if delta.ids] == [[token] for token in wanted.ids]
    assert stream.result() == wanted
    assert list(stream) == []


def test_a_chat_streams_its_reasoning_apart(llm):
    deltas = list(llm.stream_chat("think"))
    assert "".join(delta.reasoning for delta in deltas) == tiny_model.THOUGHT
    assert "".join(delta.text for delta in deltas) == tiny_model.CONCLUSION
    assert llm.stream_chat("call", tools=TOOLS).result().tool_calls == llm.chat("call", tools=TOOLS).tool_calls


def test_closing_or_dropping_a_stream_stops_the_model(llm):
    with llm.stream("~", **ENDLESS) as stream:
        next(stream)
    assert is_idle()
    assert list(stream) == []
    with pytest.raises(Cancelled):
        stream.result()
    for _ in llm.stream("~", **ENDLESS):
        break
    assert is_idle()


def test_a_stream_keeps_its_model_but_not_past_close(llm):
    stream = LLM(model(), threads=1).stream("abc", max_new_tokens=200)
    gc.collect()
    assert stream.result() == llm.generate("abc", max_new_tokens=200)

    with LLM(model(), threads=1) as other:
        stream = other.stream("~", **ENDLESS)
    for _ in range(2):
        with pytest.raises(Cancelled, match="closed"):
            list(stream)


def test_threads_share_a_batch(llm):
    def answer(seed):
        return llm.generate("ab" * seed, temperature=1, seed=seed, max_new_tokens=30).ids

    wanted = [answer(seed) for seed in range(1, 17)]
    # They could not finish if they had to wait for the stream, or if its reader held the GIL.
    with ThreadPoolExecutor(17) as pool, llm.stream("~", **ENDLESS) as stream:
        reader = pool.submit(stream.result)
        assert list(pool.map(answer, range(1, 17), timeout=PATIENCE)) == wanted
        assert llm.new_sequence().forward([97]).shape == (1, tiny_model.VOCABULARY)
        assert not reader.done()


def test_close_ends_the_calls_of_other_threads():
    llm, errors = LLM(model(), threads=1), []

    def work():
        try:
            while True:
                llm.generate(["~", "a"], **ENDLESS)
        except Cancelled as error:
            errors.append(error)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    time.sleep(0.1)
    llm.close()
    for thread in threads:
        thread.join(PATIENCE)
    assert len(errors) == 4


def test_asyncio(llm):
    async def read(prompt):
        return "".join([delta.text async for delta in llm.stream(prompt, max_new_tokens=8)])

    async def count_descriptors():
        return len(os.listdir("/proc/self/fd"))

    async def main():
        before = await count_descriptors()
        *texts, during = await asyncio.gather(*map(read, prompts), count_descriptors())
        assert during <= before + 1
        return texts, await llm.stream_chat("hello")

    prompts = [f"a{index}" for index in range(300)]
    texts, reply = asyncio.run(main())
    assert texts == [completion.text for completion in llm.generate(prompts, max_new_tokens=8)]
    assert reply.text == tiny_model.GREETING


def test_a_cancelled_task_stops_the_model(llm):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream, 0.1)

    stream = llm.stream("~", **ENDLESS)
    asyncio.run(main())
    assert is_idle()

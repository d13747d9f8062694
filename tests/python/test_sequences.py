import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorshard
from harness import adapter, model
from support import printed
from tensorshard import LLM, InvalidArgument

IDS = list(b"sequence")


def logits_of(tmp_path, *flags):
    printed("logits", "--model", model(), "--ids", ",".join(map(str, IDS)), "--output", tmp_path / "out.npy", *flags)
    return np.load(tmp_path / "out.npy")


def test_logits_are_the_command_lines(llm, tmp_path):
    wanted, sequence = logits_of(tmp_path), llm.new_sequence()
    assert isinstance(sequence, tensorshard.Sequence)
    first = sequence.forward(IDS[:3], "all")
    assert first.dtype == np.float32
    assert sequence.forward(IDS[3:5], "none").shape == (0, llm.info.vocabulary)
    assert np.array_equal(sequence.forward(np.array(IDS[5:])), wanted[-1:])
    assert np.array_equal(first, wanted[:3])
    assert (sequence.ids, len(sequence)) == (IDS, len(IDS))


def test_fork_and_truncate(llm, tmp_path):
    wanted, sequence = logits_of(tmp_path), llm.new_sequence()
    sequence.forward(IDS[:6])
    fork = sequence.fork()
    sequence.truncate(2)
    assert np.array_equal(sequence.forward(IDS[2:], "all"), wanted[2:])
    assert np.array_equal(fork.forward(IDS[6:], "all"), wanted[6:])


def test_a_refusal_changes_nothing(llm, tmp_path):
    sequence = llm.new_sequence()
    sequence.forward(IDS[:-1])
    for refused in (lambda: sequence.forward([1, 9999]), lambda: sequence.forward([-1]), lambda: sequence.truncate(9),
                    lambda: sequence.forward([1], "some")):
        with pytest.raises(InvalidArgument):
            refused()
    with pytest.raises(TypeError, match="fork"):
        copy.copy(sequence)
    assert np.array_equal(sequence.forward(IDS[-1:]), logits_of(tmp_path)[-1:])


def test_arrays_outlive_the_model_and_sequences_know_that_it_is_gone(tmp_path):
    with LLM(model(), threads=1, adapters={"one": adapter(1)}) as llm:
        sequence = llm.new_sequence(adapter="one")
        logits = sequence.forward(IDS, "all")
    assert np.array_equal(logits, logits_of(tmp_path, "--adapter", adapter(1)))
    with pytest.raises(tensorshard.Cancelled, match="closed"):
        sequence.forward([1])


def test_dropping_a_sequence_frees_its_cache():
    with LLM(model(), threads=1, cache_bytes="1M") as llm:
        held = []
        with pytest.raises(tensorshard.OutOfMemory):
            for _ in range(100):
                held.append(llm.new_sequence())
                held[-1].forward(IDS * 20)
        held.clear()
        for _ in range(100):
            llm.new_sequence().forward(IDS * 20)


def test_idle_prefixes_give_way(llm):
    wanted = llm.new_sequence().forward([97] * 50)
    with LLM(model(), threads=1, cache_bytes="256K") as small, ThreadPoolExecutor(3) as pool:
        for _ in range(5):
            for index in range(30):
                small.generate([65 + index] * 70, max_new_tokens=4)
            for logits in pool.map(lambda _: small.new_sequence().forward([97] * 50), range(3)):
                assert np.array_equal(logits, wanted)
        for index in range(30):
            small.generate([65 + index] * 70, max_new_tokens=4)
        small.new_sequence().forward([97] * 200)
        with pytest.raises(tensorshard.OutOfMemory):
            small.new_sequence().forward([97] * 999)
        assert [small.generate([97] * 70, max_new_tokens=1).cached_tokens > 0 for _ in range(2)] == [False, True]

"""Errors, warnings, bars, signals, forks and memory."""

import json
import os
import pickle
import sys
import types
from pathlib import Path

import pytest
import tensorshard
from encoders_test import encoder
from harness import model
from support import script
from tensorshard import LLM, InvalidArgument


@pytest.mark.parametrize(("options", "kind", "cause"), [
    ({"dtype": "int3"}, InvalidArgument, 'no dtype "int3"'),
    ({"ranks": 0}, InvalidArgument, "ranks must be a whole number from 1"),
    ({"ranks": "2"}, InvalidArgument, "ranks must be a whole number"),
    ({"sharding": "fast"}, InvalidArgument, 'sharding must be "exact" or "megatron", not "fast"'),
    ({"max_memory": "lots"}, InvalidArgument, 'max_memory: "lots" is not a size'),
    ({"draft": "int3"}, InvalidArgument, '^draft: "int3" is not'),
    ({"revision": "main"}, InvalidArgument, "^revision is for a name on the hub"),
    ({"pooling": "mean"}, InvalidArgument, "pooling and max_tokens are for"),
    ({"adapter": "/absent"}, tensorshard.FileError, "adapter folder /absent"),
    ({"overrides": {"model_type": "unheard_of"}}, tensorshard.Unsupported, "unheard_of"),
    ({"max_memory": 1000}, tensorshard.OutOfMemory, "budget"),
    ({"tensor_parallel_size": 2}, TypeError, "Did you mean 'ranks'"),
    ({"comm": 0}, TypeError, "mpi4py"),
])
def test_loading_refuses(options, kind, cause):
    with pytest.raises(kind, match=cause):
        LLM(model(), **options)


@pytest.mark.parametrize(("prompt", "options", "kind", "cause"), [
    ("a", {"temperature": -1}, InvalidArgument, "temperature must be"),
    ("a", {"temperature": float("nan")}, InvalidArgument, "temperature cannot be used"),
    ("a", {"schema": {"$ref": "#/nowhere"}}, InvalidArgument, "nowhere"),
    ("a", {"schema": object()}, TypeError, "schema cannot be used"),
    ("a", {"max_tokens": 5}, TypeError, "Did you mean 'max_new_tokens'"),
    ("a", {"tools": []}, TypeError, "unexpected keyword argument 'tools'"),
    ("\ud800", {}, InvalidArgument, "a prompt cannot be used"),
    ("a", {"logit_bias": {1.5: 1}}, TypeError, "logit_bias must have token ids"),
    (b"a", {}, TypeError, "of type bytes"),
    (None, {}, TypeError, "of type NoneType"),
    ([1.5], {}, TypeError, "token ids, not float"),
    ([9999], {}, InvalidArgument, "9999"),
])
def test_generating_refuses(llm, prompt, options, kind, cause):
    with pytest.raises(kind, match=cause):
        llm.generate(prompt, **options)
    assert llm.generate("<|greet|>").finish_reason == "end_token"


def test_other_refusals(llm):
    with pytest.raises(InvalidArgument, match="role"):
        llm.chat([{"content": "a"}])
    for chat in (llm.chat, llm.stream_chat):
        with pytest.raises(InvalidArgument, match="messages is empty"):
            chat([])
    with pytest.raises(InvalidArgument, match="one prompt"):
        llm.stream(["a", "b"])
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(llm)
    with pytest.raises(tensorshard.FileError, match="/absent does not exist"):
        LLM("/absent")
    with LLM(model(with_template=False), threads=1) as plain, pytest.raises(tensorshard.FileError, match="template"):
        plain.chat("a")


def test_later_calls_raise_the_failure_that_ended_the_model(tmp_path):
    with LLM(model(), threads=1, resident_layers=0, scratch_folder=tmp_path) as llm:
        # The file that its weights stream from has no name.
        [weights] = (link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == tmp_path.resolve())
        os.truncate(weights, 0)
        with pytest.raises(tensorshard.FileError) as first:
            llm.generate("abc")
        for call in (lambda: llm.generate("abc"), llm.new_sequence) * 20:
            with pytest.raises(tensorshard.FileError) as later:
                call()
            assert str(later.value) == str(first.value)


def test_exceptions_are_also_pythons_own():
    for kind, base in [(InvalidArgument, ValueError), (tensorshard.FileError, OSError),
                       (tensorshard.Unsupported, NotImplementedError), (tensorshard.OutOfMemory, MemoryError),
                       (tensorshard.CommunicationError, Exception), (tensorshard.Cancelled, Exception)]:
        error = pickle.loads(pickle.dumps(kind("cause")))
        assert isinstance(error, tensorshard.Error) and isinstance(error, base) and str(error) == "cause"


def test_warnings_point_at_the_caller(llm, capfd):
    with pytest.warns(tensorshard.TensorshardWarning, match="greedy decoding ignores top-k") as caught:
        llm.generate(["a", "b"], top_k=3, max_new_tokens=1)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(tensorshard.TensorshardWarning, match="no_such_key"):
        LLM(model(), threads=1, overrides={"no_such_key": 1}).close()
    assert capfd.readouterr() == ("", "")


def test_progress_goes_to_tqdm_if_it_is_there(monkeypatch):
    from tqdm.auto import tqdm

    bars = []

    def record(**options):
        bars.append(tqdm(**options | {"disable": False, "delay": 99}))
        return bars[-1]

    monkeypatch.setitem(sys.modules, "tqdm.auto", types.SimpleNamespace(tqdm=record))
    with LLM(model(), threads=1) as llm:
        llm.generate(["a", "b", "c"], max_new_tokens=1)
    assert [(bar.desc, bar.n) for bar in bars] == [("loading", bars[0].total), ("generating", 2)]
    LLM(model(), threads=1, progress=False).close()
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    LLM(model(), threads=1).close()
    assert len(bars) == 2


@pytest.mark.parametrize("call", [
    'llm.generate("~", **endless)',
    'llm.generate(["a" * 999] * 99999, **endless)',
    'list(llm.stream("~", **endless))',
    "sequence.forward([97] * 9000)",
    'bert.embed(["a shard " * 7] * 999999)',
])
def test_ctrl_c_stops_at_once_and_leaves_the_model_usable(call):
    script(f"""
        import os, signal, threading, time, warnings
        warnings.simplefilter("ignore")
        llm, bert = tensorshard.LLM(sys.argv[1], threads=1), tensorshard.LLM(sys.argv[2], threads=1)
        endless, sequence = dict(max_new_tokens=65536, end_tokens=[]), llm.new_sequence()

        def results():
            return (llm.generate("abc").ids, sequence.fork().forward([97]).tolist(), bert.embed("a").tolist())

        def interrupt():
            sent.append(time.monotonic())
            os.kill(os.getpid(), signal.SIGINT)

        wanted, sent = results(), []
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, interrupt).start()
        try:
            {call}
        except KeyboardInterrupt:
            assert time.monotonic() - sent[0] < 1
            assert results() == wanted
        else:
            sys.exit("it was not interrupted")
        """, model(), encoder())


def test_after_a_fork_there_is_an_error_and_no_hang():
    script("""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        llm = tensorshard.LLM(sys.argv[1], threads=2)
        tokenizer, sequence = llm.tokenizer, llm.new_sequence()
        stream = llm.stream("~", max_new_tokens=65536, end_tokens=[])
        if os.fork() == 0:
            for call in (lambda: llm.generate("a"), lambda: sequence.forward([1]), lambda: next(stream)):
                try:
                    call()
                    sys.exit("there was no error")
                except tensorshard.Error as error:
                    assert "fork" in str(error), error
            assert tokenizer.encode("a") == [97]
            assert tensorshard.LLM(sys.argv[1], threads=1).chat("hello").text == "Hello, wörld!"
            sys.exit()
        assert os.wait()[1] == 0
        assert llm.chat("hello").text == "Hello, wörld!"
        """, model())


def test_python_may_exit_while_the_model_works():
    ended = script("""
        llm = tensorshard.LLM(sys.argv[1], threads=1)
        stream = llm.stream("~", max_new_tokens=65536, end_tokens=[])
        next(stream)
        sequence = llm.new_sequence()
        """, model())
    assert ended.stderr == ""


def test_python_may_exit_while_a_daemon_thread_is_in_a_call():
    ended = script("""
        import threading, time
        tokenizer = tensorshard.Tokenizer(sys.argv[1])
        threading.Thread(target=lambda: all(iter(lambda: tokenizer.encode("abc" * 999), None)), daemon=True).start()
        time.sleep(0.1)
        """, model())
    assert ended.stderr == ""


def test_200_loads_leave_memory_threads_and_descriptors_flat():
    ended = script("""
        import json, os, time

        def use(times):
            for time_ in range(times):
                llm = tensorshard.LLM(sys.argv[1], ranks=1 if time_ % 9 else 2, threads=1, progress=False)
                llm.chat("hello"), llm.new_sequence().forward([1, 2])
                if time_ % 2:
                    llm.close()
            del llm
            time.sleep(0.1)
            with open("/proc/self/statm") as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return resident, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        print(json.dumps([use(20), use(200)]))
        """, model())
    before, after = json.loads(ended.stdout)
    assert after[0] - before[0] < 4 << 20  # The weights alone would be 70 MiB.
    assert after[1:] == before[1:]

"""Several processes. The variable MPIEXEC may name the launcher."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorshard
from encoders_test import encoder
from harness import model
from speech_test import SHORT, wave, whisper
from support import PATIENCE, TESTS, printed, script

MPIEXEC = os.environ.get("MPIEXEC") or shutil.which("mpiexec")
PLUGIN = Path(tensorshard.__file__).parent / "lib/libtensorshard_mpi.so"
needs_mpi = pytest.mark.skipif(not MPIEXEC or not PLUGIN.exists(), reason="there is no MPI")
needs_mpi4py = pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="there is no mpi4py")

EVERYTHING = """
    import warnings
    warnings.simplefilter("ignore")
    folder, *inputs = sys.argv[1:]
    llm, bert, whisper = (tensorshard.LLM(model, threads=1) for model in inputs[:3])
    sequence = llm.new_sequence()
    results = [
        llm.generate(["abc", "xyz"], n=2, temperature=1, seed=1, max_new_tokens=9, logprobs=1),
        [(each.finish_reason, each.error) for each in llm.generate(["abc", "", [9999], ""], max_new_tokens=2)],
        llm.chat("think"), "".join(delta.text for delta in llm.stream_chat("hello")), llm.score("abcd"),
        sequence.forward([1, 2]).tolist(), sequence.fork().forward([3]).tolist(),
    ]
    for refused in (lambda: llm.generate(""), lambda: llm.generate([[9999], ""]), lambda: llm.score(["ab", [1, 9999]]),
                    lambda: bert.embed("a", dimensions=99), lambda: whisper.transcribe(b"x")):
        try:
            refused()
        except tensorshard.Error as error:
            results.append(error)
    results += [bert.embed(["a shard", "the rank"]).tolist(), whisper.transcribe(inputs[3]), llm.generate("a").ids]
    with open(f"{folder}/{llm.info.rank}-of-{llm.info.ranks}", "w") as file:
        print(*map(repr, results), sep="\\n", file=file)
    """


def launcher(processes):
    return [TESTS / "comm/one_host.sh", MPIEXEC, processes]


def test_mpi_is_loaded_only_when_it_is_asked_for():
    script("""
        tensorshard.LLM(sys.argv[1], ranks=2).chat("hello")
        assert "/libmpi" not in open("/proc/self/maps").read()
        """, model())


@needs_mpi
def test_every_rank_gets_the_results_of_one_process(tmp_path):
    (tmp_path / "audio.wav").write_bytes(wave(SHORT))
    arguments = (tmp_path, model(), encoder(), whisper(), tmp_path / "audio.wav")
    script(EVERYTHING, *arguments)
    script(EVERYTHING, *arguments, launcher=launcher(2))
    wanted = (tmp_path / "0-of-1").read_text().splitlines()
    assert len(wanted) == 15
    for rank in range(2):
        assert (tmp_path / f"{rank}-of-2").read_text().splitlines() == wanted


@needs_mpi
def test_training_and_merging(tmp_path):
    (tmp_path / "data.txt").write_text("Some words to learn from. " * 9)
    [_, wanted] = printed("train", "--model", model(), "--data", tmp_path / "data.txt", "--output", tmp_path / "wanted",
                          "--context", 16, "--steps", 2, "--dp", 2, "--threads", 1, "--json")
    script("""
        model, folder, loss = sys.argv[1:]
        steps = tensorshard.train(model, f"{folder}/data.txt", f"{folder}/run", context=16, steps=2, threads=1)
        assert steps[1]["loss"] == float(loss)
        tensorshard.merge(f"{folder}/run", f"{folder}/merged")
        assert tensorshard.LLM(f"{folder}/merged", threads=1).info.ranks == 2
        """, model(), tmp_path, wanted["loss"], launcher=launcher(2))


@needs_mpi
@needs_mpi4py
def test_a_communicator_of_mpi4py(llm):
    script("""
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        part = world.Split(world.rank // 2)
        with tensorshard.LLM(sys.argv[1], comm=part, threads=1) as llm:
            assert (llm.info.rank, llm.info.ranks) == [(0, 2), (1, 2), (0, 1)][world.rank]
            assert world.allgather(str(llm.generate("abc").ids)) == [sys.argv[2]] * 3
        for options, cause in (({"comm": MPI.COMM_NULL}, "COMM_NULL"), ({"ranks": 2}, "ranks 2 disagrees")):
            try:
                tensorshard.LLM(sys.argv[1], **options)
                sys.exit("there was no error")
            except tensorshard.InvalidArgument as error:
                assert cause in str(error), error
        """, model(), llm.generate("abc").ids, launcher=launcher(3))


@needs_mpi
@needs_mpi4py
def test_any_thread_may_call_mpi():
    script("""
        llm = tensorshard.LLM(sys.argv[1], threads=1)
        from mpi4py import MPI
        assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
        """, model(), launcher=launcher(2))
    script("""
        import mpi4py
        mpi4py.rc.thread_level = "serialized"
        from mpi4py import MPI
        try:
            tensorshard.LLM(sys.argv[1], threads=1)
            sys.exit("there was no error")
        except tensorshard.Unsupported as error:
            assert "MPI_THREAD_MULTIPLE" in str(error), error
        """, model(), launcher=launcher(2))


@needs_mpi
def test_a_rank_that_fails_ends_the_job():
    ended = script("""
        llm = tensorshard.LLM(sys.argv[1], threads=1)
        assert llm.info.rank == 0, "the second rank has failed"
        llm.generate("abc")
        """, model(), launcher=launcher(2), status=1)
    assert "the second rank has failed" in ended.stderr


@needs_mpi
def test_the_packages_command_runs_under_a_launcher():
    words = [*launcher(2), sys.executable, "-m", "tensorshard", "info"]
    ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert "processes        2\n" in ended.stdout

"""The device as users name it: on the command line, in the server and in Python."""

import json
import os
import subprocess

import pytest
from harness import Server, model, scratch
from support import PATIENCE, PROGRAM, TESTS, as_printed, printed
from tensorshard import LLM, InvalidArgument
from test_mpi import MPIEXEC, needs_mpi

DEVICES = [device for device in printed("info", "--json")[0]["devices"] if device["dtypes"]]
needs_device = pytest.mark.skipif(not DEVICES, reason="there is no OpenCL device")
GENERATE = ["generate", "--model", model(), "--prompt", "abc", "--max-new-tokens", 9, "--logprobs", 1, "--json"]


@pytest.fixture(autouse=True)
def own_kernel_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", scratch.name)


def attempt(*words, **variables):
    return subprocess.run([*PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE, check=False,
                          env=os.environ | variables)


@needs_device
def test_every_front_gives_the_same_bits_and_the_tokens_of_the_cpu():
    (wanted,) = printed(*GENERATE, "--device", "opencl")
    assert wanted["ids"] == printed(*GENERATE, "--device", "cpu")[0]["ids"]
    with LLM(model(), device="opencl", ranks=2, threads=1, cache_bytes="4M") as llm:
        assert llm.info.device in [device["name"] for device in DEVICES]
        assert as_printed(llm.generate("abc", max_new_tokens=9, logprobs=1)) == wanted
    with Server("--device", "opencl") as server:
        request = {"model": "org/tiny", "prompt": "abc", "max_tokens": 9, "logprobs": 1, "temperature": 0}
        served = server.json("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"]
    assert served == [token["logprob"] for token in wanted["logprobs"]]
    assert server.process.returncode == 0


@needs_device
@needs_mpi
def test_processes_give_the_bits_of_one_and_must_agree_on_the_placement():
    def launched(script):
        words = [TESTS / "comm/one_host.sh", MPIEXEC, 2, "sh", "-c", script, "sh", *PROGRAM, *GENERATE]
        return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE, check=False)

    assert launched('exec "$@" --device opencl').stdout == attempt(*GENERATE, "--device", "opencl").stdout != ""
    differing = launched('exec "$@" --device opencl --device-layers "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"')
    assert differing.returncode != 0
    assert "but rank 0 runs" in differing.stderr


@needs_device
def test_plan_shows_what_goes_to_the_device(tmp_path):
    def planned(name, *flags):
        config = json.loads((TESTS / f"data/models/{name}.json").read_text())["config"]
        (tmp_path / "config.json").write_text(json.dumps(config))
        return printed("plan", "--model", tmp_path, "--json", "--device", "opencl", *flags)[0]

    whole, dense = planned("mixtral"), planned("mixtral", "--experts-on", "cpu")
    assert whole["device"]["layers"] == whole["device"]["expert_layers"] == dense["device"]["layers"] == [0, 1]
    assert dense["device"]["expert_layers"] == []
    assert dense["ranks"][0]["resident_bytes"] > whole["ranks"][0]["resident_bytes"]
    first = planned("mixtral", "--device-layers", 1)["device"]
    assert (first["layers"], first["head"]) == ([0], False)
    assert "no device kernel runs a gated DeltaNet" in planned("qwen3-next")["device"]["notes"][0]


@needs_device
def test_what_the_device_lacks_is_named():
    assert "there is no OpenCL device 99" in attempt(*GENERATE, "--device", "opencl:99").stderr
    assert "a rank has 1 KiB on" in attempt(*GENERATE, "--device", "opencl", "--device-memory", "1K").stderr


def test_without_a_driver_only_the_device_is_refused(tmp_path):
    no_driver = {"OCL_ICD_VENDORS": str(tmp_path)}
    refused = attempt(*GENERATE, "--device", "opencl", **no_driver)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("error: ")
    assert "OpenCL" in refused.stderr
    assert "devices          none: " in attempt("info", **no_driver).stdout
    assert attempt(*GENERATE, **no_driver).returncode == 0


@pytest.mark.parametrize("name", ["cuda", "opencl:", "opencl:0,", "opencl:-1", "opencl0"])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(InvalidArgument, match="is not a device"):
        LLM(model(), device=name)


def test_placement_without_a_device_is_refused():
    for options in ({"device_layers": 1}, {"experts_on": "device"}, {"device_memory": "1G"}):
        with pytest.raises(InvalidArgument, match="no device"):
            LLM(model(), **options)

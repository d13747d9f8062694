"""The package as a whole: its names, its types, its command and its manual."""

import dataclasses
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import tensorshard
from harness import model
from numpy.typing import NDArray
from support import PATIENCE, TESTS, printed, script

MANUAL = (TESTS.parent / "docs/python.md").read_text()
PUBLIC = {name: getattr(tensorshard, name) for name in tensorshard.__all__}
OPTIONS = (tensorshard.LoadOptions, tensorshard.GenerateOptions, tensorshard.ChatOptions, tensorshard.ShardOptions)


def python(*words, **options):
    return subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True,
                          timeout=5 * PATIENCE, check=False, **options)


def public_members():
    """The methods and properties of the public classes, with their names."""
    for value in filter(inspect.isclass, PUBLIC.values()):
        yield from ((name, member) for name, member in vars(value).items() if not name.startswith("_"))


def test_only_what_is_listed_is_public():
    assert {name for name in dir(tensorshard) if not name.startswith("_")} == set(tensorshard.__all__)
    assert tensorshard.__version__ == printed("info", "--json")[0]["version"]


def test_every_public_name_has_a_docstring_a_test_and_a_place_in_the_manual():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    members = list(public_members())
    for name, value in [*PUBLIC.items(), *members]:
        assert value.__doc__ and not value.__doc__.startswith(f"{name}("), name  # A dataclass makes up such a one.
    for name in PUBLIC:
        assert re.search(rf"\b{name}\b", tests), name
    results = filter(dataclasses.is_dataclass, PUBLIC.values())
    attributes = {name for name, _ in members} | {field.name for each in results for field in dataclasses.fields(each)}
    assert {name for name in attributes if not re.search(rf"\.{name}\b", tests)} == set()
    for name in [*PUBLIC, *attributes]:
        assert re.search(rf"`[\w.]*\b{name}\b", MANUAL), name
    for name in {name for options in OPTIONS for name in options.__annotations__}:
        assert f"`{name}`" in MANUAL, name


def test_pickles_have_only_public_names(llm):
    assert {value.__module__ for value in PUBLIC.values()} == {"tensorshard"}
    results = [llm.info, llm.generate("abc", max_new_tokens=2, logprobs=1), llm.score("abc"), *llm.stream("<|greet|>")]
    assert pickle.loads(pickled := pickle.dumps(results)) == results
    assert b"tensorshard._" not in pickled


def test_annotations_can_be_evaluated():
    for value in [*PUBLIC.values(), *(member for _, member in public_members())]:
        typing.get_type_hints(getattr(value, "fget", value))
    assert typing.get_type_hints(tensorshard.LLM.embed)["return"] == NDArray[np.float32]


def test_the_stubs_are_true(tmp_path):
    ended = python("mypy.stubtest", "tensorshard", cwd=tmp_path)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_mypy_accepts_the_examples_and_refuses_a_wrong_one(tmp_path):
    for page in ("README.md", "docs/python.md"):
        blocks = re.findall(r"^```python\n(.*?)^```", (TESTS.parent / page).read_text(), re.MULTILINE | re.DOTALL)
        ours = [block for block in blocks if not block.startswith(("# vLLM", "# DeepSpeed"))]
        assert ours
        (tmp_path / f"{Path(page).stem}_examples.py").write_text("\n".join(ours))
    (tmp_path / "wrong.py").write_text('import tensorshard\ntensorshard.LLM("a", dtype="int3").chat(["b"]).text\n')
    lines = python("mypy", "--strict", ".", cwd=tmp_path).stdout.splitlines()
    errors = [(line.split(":")[0], line.split()[-1]) for line in lines if ": error:" in line]
    assert sorted(errors) == [("wrong.py", "[arg-type]"), ("wrong.py", "[attr-defined]")], "\n".join(lines)


def test_importing_needs_nothing_slow():
    script('assert not {"numpy", "asyncio", "tqdm", "mpi4py"} & sys.modules.keys()')


@pytest.mark.skipif("PROGRAM" not in os.environ, reason="there is no other program to compare it with")
def test_the_command_gives_the_programs_results():
    words = ("generate", "--model", model(), "--prompt", "abc", "--json")
    assert [json.loads(python("tensorshard", *words).stdout)] == printed(*words)


def test_the_command_refuses_as_the_program_does():
    ended = python("tensorshard", "nonsense")
    assert (ended.returncode, ended.stderr) == (2, 'error: "nonsense" is not a command; see tensorshard --help\n')

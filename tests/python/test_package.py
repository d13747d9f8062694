"""The package as a whole: its names, its types, its command and its manual."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import tensorshard
from harness import model
from support import PATIENCE, TESTS, printed, script

MANUAL = (TESTS.parent / "docs/python.md").read_text()
OPTIONS = (tensorshard.LoadOptions, tensorshard.GenerateOptions, tensorshard.ChatOptions, tensorshard.ShardOptions)


def python(*words, **options):
    return subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True,
                          timeout=5 * PATIENCE, check=False, **options)


def public_members():
    """Names with what they stand for, the methods and properties of classes included."""
    for name in tensorshard.__all__:
        yield name, (value := getattr(tensorshard, name))
        if inspect.isclass(value):
            yield from ((key, member) for key, member in vars(value).items() if not key.startswith("_"))


def test_only_what_is_listed_is_public():
    assert {name for name in dir(tensorshard) if not name.startswith("_")} == set(tensorshard.__all__)
    assert tensorshard.__version__ == printed("info", "--json")[0]["version"]


def test_every_public_name_has_a_docstring_a_test_and_a_place_in_the_manual():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    for name, value in public_members():
        assert value.__doc__, name
        assert re.search(rf"\b{name}\b", tests), name
        assert re.search(rf"`[\w.]*\b{name}\b", MANUAL), name
    for name in {name for options in OPTIONS for name in options.__annotations__}:
        assert f"`{name}`" in MANUAL, name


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


def test_the_command():
    words = ("generate", "--model", model(), "--prompt", "abc", "--json")
    assert [json.loads(python("tensorshard", *words).stdout)] == printed(*words)
    ended = python("tensorshard", "nonsense")
    assert (ended.returncode, ended.stderr) == (2, 'error: "nonsense" is not a command; see tensorshard --help\n')

"""Sharding, merging and training."""

import json
import re
import subprocess
import time

import pytest
import tensorshard
from harness import adapter, model
from support import PROGRAM, printed, script
from tensorshard import InvalidArgument

ROWS = [{"text": f"Row {index} has {'some ' * 2 * index}words."} for index in range(8)]


def files_of(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert any(name.endswith(".safetensors") for name in files)
    return files


def merged(folder):
    """Sharded files cannot be compared as they are, since each save has a random id."""
    printed("merge", "--checkpoint", folder, "--output", output := folder.with_suffix(".merged"))
    return files_of(output)


def untimed(steps):
    return [{key: value for key, value in step.items() if not key.endswith(("_s", "seconds"))} for step in steps]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return tmp_path / "rows.jsonl"


def test_shard(tmp_path):
    printed("shard", "--model", model(), "--output", tmp_path / "wanted", "--dtype", "int8", "--tp", 3,
            "--dtype-for", "lm_head=f32")
    tensorshard.shard(model(), tmp_path / "got", dtype="int8", ranks=3, matrix_dtypes={"lm_head": "f32"})
    assert merged(tmp_path / "got") == merged(tmp_path / "wanted")
    assert files_of(tmp_path / "got").keys() == files_of(tmp_path / "wanted").keys()
    with tensorshard.LLM(tmp_path / "got", threads=1) as llm:
        assert llm.info.dtype == "int8"


@pytest.mark.filterwarnings("ignore::tensorshard.TensorshardWarning")
def test_shard_with_calibration(tmp_path, data):
    printed("shard", "--model", model(), "--output", tmp_path / "wanted", "--calibrate", data, "--tokens", 256,
            "--threads", 1)
    tensorshard.shard(model(), tmp_path / "got", calibrate=data, tokens=256, threads=1)
    assert merged(tmp_path / "got") == merged(tmp_path / "wanted")


def test_merge(tmp_path):
    printed("merge", "--checkpoint", model(), "--output", tmp_path / "wanted", "--adapter", adapter(1),
            "--dtype", "f16")
    tensorshard.merge(model(), tmp_path / "got", adapter=adapter(1), dtype="f16")
    assert files_of(tmp_path / "got") == files_of(tmp_path / "wanted")


@pytest.mark.parametrize(("options", "flags"), [
    ({"lr": 1e-3, "dp": 2, "zero": 2, "shuffle": False}, ["--lr", 1e-3, "--dp", 2, "--zero", 2, "--no-shuffle"]),
    ({"lora_rank": 2, "lora_targets": ["q_proj", "v_proj"], "validation": 0.25, "recompute": True},
     ["--lora-rank", 2, "--lora-targets", "q_proj,v_proj", "--validation", 0.25, "--recompute"]),
])
def test_train(options, flags, data, tmp_path, capfd):
    wanted = printed("train", "--model", model(), "--data", data, "--output", tmp_path / "wanted", "--steps", 3,
                     "--batch", 2, "--threads", 1, "--json", *flags)
    seen = []
    got = tensorshard.train(model(), ROWS, tmp_path / "got", steps=3, batch=2, threads=1, on_step=seen.append,
                            **options)
    assert len(got) == 3 and got == seen
    assert untimed(got) == untimed(wanted)
    assert capfd.readouterr() == ("", "")
    assert merged(tmp_path / "got") == merged(tmp_path / "wanted")


def test_ctrl_c_saves_a_run_that_can_go_on(data, tmp_path):
    script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        try:
            tensorshard.train(*sys.argv[1:], steps=10**6, batch=2, threads=1,
                              on_step=lambda step: signal.raise_signal(signal.SIGINT))
        except KeyboardInterrupt:
            sys.exit(3)
        """, model(), data, tmp_path / "run", status=3)

    def stop(step):
        raise LookupError(step["step"])

    with pytest.raises(LookupError) as stopped:
        tensorshard.train(model(), data, tmp_path / "run", steps=10**6, batch=2, threads=1, resume=True, on_step=stop)
    assert stopped.value.args[0] == 2


def test_on_step_stops_the_run_at_its_step(tmp_path):
    def stop(step):
        if step["step"] == 3:
            time.sleep(0.3)  # Enough for many steps.
            raise LookupError

    options = {"steps": 6, "batch": 2, "threads": 1}
    with pytest.raises(LookupError):
        tensorshard.train(model(), ROWS, tmp_path / "run", on_step=stop, **options)
    rest = tensorshard.train(model(), ROWS, tmp_path / "run", resume=True, **options)
    assert [step["step"] for step in rest] == [4, 5, 6]


def test_a_template_is_source_or_a_path(tmp_path):
    def tokens(name, template):
        rows = [{"messages": [{"role": "user", "content": "abc"}, {"role": "assistant", "content": "de"}]}]
        [step] = tensorshard.train(model(), rows, tmp_path / name, steps=1, batch=1, threads=1, chat_template=template)
        return step["input_tokens"]

    source = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    (file := tmp_path / "template.jinja").write_text(source)
    assert tokens("source", source) == tokens("path", file) != tokens("own", None)
    with pytest.raises(InvalidArgument, match="chat_template has neither"):
        tokens("name", str(file))


def test_a_bad_row_is_named(tmp_path):
    with pytest.raises(tensorshard.FileError, match='^row 8 of data: "text" should be a string'):
        tensorshard.train(model(), [*ROWS, {"text": 3}], tmp_path / "out", threads=1)
    with pytest.raises(tensorshard.FileError, match="^data has no sequence"):
        tensorshard.train(model(), [], tmp_path / "out", threads=1)


def test_train_has_all_options_of_the_command():
    text = subprocess.run([*PROGRAM, "train", "--help"], capture_output=True, text=True, check=True).stdout
    flags = {flag.removeprefix("no-").replace("-", "_") for flag in re.findall(r"^  --([\w-]+)", text, re.MULTILINE)}
    own = {"model", "data", "output", "comm", "json", "show_row"}
    assert flags - own == set(tensorshard.TrainOptions.__annotations__)


def test_refusals_name_the_keyword(data, tmp_path):
    with pytest.raises(InvalidArgument, match="^lora_rank: 0 is not from 1 to [0-9]+$"):
        tensorshard.train(model(), data, tmp_path / "out", lora_rank=0)
    with pytest.raises(InvalidArgument, match="^validate_every needs validation$"):
        tensorshard.train(model(), data, tmp_path / "out", validate_every=1)
    with pytest.raises(TypeError, match="Did you mean 'lr'"):
        tensorshard.train(model(), data, tmp_path / "out", learning_rate=1)
    with pytest.raises(InvalidArgument, match="^size needs calibrate$"):
        tensorshard.shard(model(), tmp_path / "out", size="1G")
    with pytest.raises(tensorshard.FileError, match="absent"):
        tensorshard.merge(tmp_path / "absent", tmp_path / "out")
    assert not (tmp_path / "out").exists()

"""Training, sharding and merging, which run the command line's own code."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Unpack

from . import _core
from ._arguments import check_names, handle_of, template_of, to_json, to_object
from ._calls import Job
from ._options import Communicator, Path, ShardOptions, TrainOptions


def shard(model: Path, output: Path, *, comm: Communicator | None = None, progress: bool = True,
          **options: Unpack[ShardOptions]) -> None:
    """Saves a model split among ranks, and in its dtype, as a folder that loads quickly on any number of ranks.

    `calibrate`, which is true or a file of text, makes a more accurate int4. `output` appears whole or not at all.
    """
    check_names("shard", options, ShardOptions.__annotations__)
    arguments = to_object({"model": model, "output": output, **options})
    with Job(_core.shard(arguments, handle_of(comm)), progress, ShardOptions.__annotations__) as job:
        job.result()


def merge(checkpoint: Path, output: Path, *, adapter: Path | None = None, tag: str | None = None,
          dtype: Literal["f32", "bf16", "f16"] | None = None, comm: Communicator | None = None,
          progress: bool = True) -> None:
    """Turns a checkpoint, ours or DeepSpeed's, a GGUF file, or a model with an adapter into a Hugging Face folder.

    `tag` names one save of a run instead of the latest. `output` appears whole or not at all.
    """
    arguments = to_object({"checkpoint": checkpoint, "output": output, "adapter": adapter, "tag": tag, "dtype": dtype})
    with Job(_core.merge(arguments, handle_of(comm)), progress, ["adapter", "tag", "dtype"]) as job:
        job.result()


def train(model: Path, data: Path | Iterable[Mapping[str, Any]], output: Path, *,
          on_step: Callable[[dict[str, float]], object] | None = None, comm: Communicator | None = None,
          progress: bool = True, **options: Unpack[TrainOptions]) -> list[dict[str, float]]:
    """Fine-tunes a model on a file or on rows, and gives a record of each step, as `tensorshard train --json` does.

    `on_step` gets each record, and the run waits for it. If it raises, or on Ctrl-C, the run saves that step and ends,
    and `resume=True` continues it.
    """
    check_names("train", options, TrainOptions.__annotations__)
    steps = []
    with _file_of(data) as file, _template_file(options.get("chat_template")) as template:
        flags = _flags({"model": model, "data": file, "output": output, **options, "chat_template": template})
        keywords = {"model", "data", "output", *TrainOptions.__annotations__}
        native = _core.run_command(["train", "--json", *flags], handle_of(comm), on_step is not None)
        with (Job if file is data else _JobOnRows)(native, progress, keywords) as job:
            while (event := job.next())[0] == "print":
                steps.append(json.loads(event[1]))
                if on_step is not None:
                    on_step(steps[-1])
                    native.acknowledge()
    return steps


class _JobOnRows(Job):
    """Its messages name the rows, and not the temporary file that holds them, which may be another rank's."""

    def _reworded(self, message: str) -> str:
        import tempfile

        def place(found: re.Match[str]) -> str:
            return f"row {int(found[1]) - 1} of data" if found[1] else "data"

        file = re.escape(os.path.join(tempfile.gettempdir(), "rows-")) + r"\w+\.jsonl"
        return super()._reworded(re.sub(rf"{file}(?:, line (\d+))?", place, message))


@contextmanager
def _template_file(template: Path | None) -> Iterator[Path | None]:
    if isinstance(template, os.PathLike) or (source := template_of(template)) is None:
        yield template
        return
    import tempfile

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", suffix=".jinja") as file:
        file.write(source)
        file.flush()
        yield file.name


@contextmanager
def _file_of(data: Path | Iterable[Mapping[str, Any]]) -> Iterator[Path]:
    if isinstance(data, str | os.PathLike):
        yield data
        return
    import tempfile

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="rows-", suffix=".jsonl") as file:
        for index, row in enumerate(data):
            if not isinstance(row, Mapping):
                raise TypeError(f"row {index} of data must be a dict, not {type(row).__name__}")
            print(to_json(f"row {index} of data", row), file=file)
        file.flush()
        yield file.name


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, given in options.items():
        flag, value = name.replace("_", "-"), json.loads(to_json(name, given))
        if value is None:
            continue
        if name not in _SWITCHES:
            yield from (f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value))
        elif not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False")
        elif switch := _SWITCHES[name][value]:
            yield switch


# The flags for False and for True.
_SWITCHES = {
    "resume": ("", "--resume"),
    "shuffle": ("--no-shuffle", ""),
    "recompute": ("--no-recompute", "--recompute"),
    "special_tokens_in_messages": ("", "--special-tokens-in-messages"),
}

"""Arguments on their way to the library, which takes JSON and checks the values."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import FileError, InvalidArgument
from ._options import Communicator, Path

# What transformers, vLLM and DeepSpeed call our options.
_OTHERS_NAMES = {
    "max_tokens": "max_new_tokens",
    "num_beams": "beams",
    "stop_token_ids": "end_tokens",
    "response_format": "schema",
    "chat_template_kwargs": "variables",
    "tensor_parallel_size": "ranks",
    "tp": "ranks",
    "torch_dtype": "dtype",
    "quantization": "dtype",
    "learning_rate": "lr",
}


def check_names(function: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            from difflib import get_close_matches

            meant = get_close_matches(_OTHERS_NAMES.get(name, name), list(known), n=1)
            hint = f". Did you mean {meant[0]!r}?" if meant else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    if hasattr(value, "tolist"):  # An array or a tensor.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain)


def to_json(name: str, value: object) -> str:
    try:
        text = _encoder.encode(value)
        text.encode()  # A lone surrogate has no UTF-8.
    except TypeError as error:
        raise TypeError(f"{name} cannot be used: {error}") from None
    except ValueError as error:
        raise InvalidArgument(f"{name} cannot be used: {error}") from None
    return text


def to_object(options: Mapping[str, object]) -> str:
    return "{" + ",".join(f'"{name}":{to_json(name, value)}' for name, value in options.items()) + "}"


def listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{name} cannot be of type {type(values).__name__}")
    return list(values.tolist() if hasattr(values, "tolist") else values)


def texts_of(name: str, texts: str | Iterable[str]) -> list[str]:
    every = [texts] if isinstance(texts, str) else listed(name, texts)
    for text in every:
        if not isinstance(text, str):
            raise TypeError(f"{name} must hold strings, not {type(text).__name__}")
    return every


def ids_of(name: str, ids: Iterable[int]) -> list[int]:
    every = listed(name, ids)
    for each in every:
        if not hasattr(each, "__index__"):
            raise TypeError(f"{name} must hold token ids, not {type(each).__name__}")
        if not 0 <= each < 2**31:
            raise InvalidArgument(f"{name} has {each}, which is no token id")
    return [int(each) for each in every]


def biases_of(biases: object) -> object:
    """With plain ints as keys, for JSON takes no others."""
    if not isinstance(biases, Mapping):
        return biases
    try:
        return {operator.index(token): bias for token, bias in biases.items()}
    except TypeError as error:
        raise TypeError(f"logit_bias must have token ids as keys: {error}") from None


def template_of(template: Path | None) -> str | None:
    """The source of a chat template. A string is that already, and a path names its file."""
    if isinstance(template, os.PathLike):
        try:
            with open(template, encoding="utf-8-sig", newline="") as file:
                return file.read()
        except (OSError, UnicodeError) as error:
            raise FileError(f"cannot read the chat_template {os.fspath(template)}: {error}") from None
    if template is None:
        return None
    if not isinstance(template, str):
        raise TypeError(f"chat_template must be Jinja source or a path, not {type(template).__name__}")
    if "{{" not in template and "{%" not in template:
        raise InvalidArgument('chat_template has neither "{{" nor "{%": give Jinja source, or a file as a pathlib.Path')
    return template


def handle_of(comm: Communicator | None) -> int | None:
    if comm is None:
        return None
    if not hasattr(comm, "Is_inter"):
        raise TypeError(f"comm must be a communicator of mpi4py, not {type(comm).__name__}")
    if not comm or comm.Is_inter():
        raise InvalidArgument("comm must be an intracommunicator, and not COMM_NULL")
    return comm.py2f()

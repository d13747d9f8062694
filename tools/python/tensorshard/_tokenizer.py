"""Text to token ids and back."""

from collections.abc import Iterable
from typing import Self

from . import _core
from ._arguments import ids_of, to_json, to_object
from ._calls import Job
from ._options import Path


class Tokenizer:
    """A model's tokenizer, which gives the ids of transformers' `AutoTokenizer`. Any number of threads may use it."""

    def __init__(self, model: Path, *, revision: str | None = None) -> None:
        """`model` is as for `LLM`. No weights are downloaded, unless they share a GGUF file with the tokenizer."""
        with Job(_core.find_tokenizer(to_object({"model": model, "revision": revision})), True, ["revision"]) as job:
            self._native = _core.Tokenizer(job.result())

    @classmethod
    def _of(cls, native: _core.Tokenizer) -> Self:
        tokenizer = cls.__new__(cls)
        tokenizer._native = native
        return tokenizer

    def encode(self, text: str, *, add_special_tokens: bool = True, split_special_tokens: bool = False) -> list[int]:
        """With `split_special_tokens`, text that spells a special token stays text."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}")
        if not text.isascii():
            to_json("text", text)
        return self._native.encode(text, bool(add_special_tokens), bool(split_special_tokens))

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        """Bytes that form no character become U+FFFD."""
        return self._native.decode(ids_of("ids", ids), bool(skip_special_tokens))

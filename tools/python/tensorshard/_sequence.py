"""Tokens that a model has seen, for a decoding loop of your own."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NoReturn

from ._arguments import ids_of, to_object
from ._arrays import NDArray, np
from ._calls import Call
from ._errors import Error, InvalidArgument

if TYPE_CHECKING:
    from ._llm import LLM

_keys = itertools.count()


class Sequence:
    """Token ids with their cache. It comes from `LLM.new_sequence`. One thread at a time may use it.

    A call that raises, or is interrupted, leaves it as it was.
    """

    _llm: LLM
    _key: int
    _ids: list[int]

    def __init__(self) -> None:
        raise TypeError("a Sequence comes from LLM.new_sequence")

    @classmethod
    def _of(cls, llm: LLM, ids: list[int]) -> Sequence:
        sequence = cls.__new__(cls)
        sequence._llm, sequence._key, sequence._ids = llm, next(_keys), ids
        return sequence

    def __del__(self) -> None:
        with suppress(Error, AttributeError):  # Its model may be closing, or it may never have had one.
            if not self._llm._life.has_ended():
                self._llm._open_model().on_sequence("drop", f'{{"key":{self._key}}}')

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Sequence cannot be copied or pickled: use fork()")

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> list[int]:
        """The tokens so far."""
        return self._ids.copy()

    def forward(self, ids: Iterable[int], rows: Literal["last", "all", "none"] = "last") -> NDArray[np.float32]:
        """Appends `ids`, and gives the logits after the last of them, all or none, as [rows, vocabulary]."""
        added = ids_of("ids", ids)
        logits = self._call("forward", ids=added, rows=rows).array()
        self._llm._life.pass_on_warnings()
        self._ids += added
        return logits

    def fork(self) -> Sequence:
        """A copy that shares the cache until either writes."""
        copy = Sequence._of(self._llm, self.ids)
        self._call("fork", copy=copy._key).result()
        return copy

    def truncate(self, count: int) -> None:
        """Forgets all but the first `count` tokens."""
        if not 0 <= operator.index(count) <= len(self):
            raise InvalidArgument(f"cannot truncate a sequence of {len(self)} tokens to {count}")
        model = self._llm._open_model()
        del self._ids[count:]
        model.on_sequence("truncate", to_object({"key": self._key, "size": len(self)}))

    def _call(self, action: str, **options: object) -> Call:
        arguments = to_object({"key": self._key, "size": len(self), **options})
        return Call(self._llm._open_model().on_sequence(action, arguments))

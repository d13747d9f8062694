"""A completion that arrives in pieces."""

from collections.abc import Generator
from typing import Any, Self

from ._calls import Call, Event
from ._errors import Cancelled
from ._results import Completion, Delta, completion_from


class Stream:
    """Yields a `Delta` for each token, to `for` or to `async for`. It comes from `LLM.stream` or `LLM.stream_chat`.

    The model does not wait for the reader. It stops if the stream is closed or dropped, or if waiting for it is
    interrupted. One thread or task at a time may read.
    """

    _call: Call
    _model: object  # It stays loaded for as long as the stream lasts.
    _closed: bool
    _completion: Completion | None

    def __init__(self) -> None:
        raise TypeError("a Stream comes from LLM.stream or LLM.stream_chat")

    @classmethod
    def _of(cls, call: Call, model: object) -> Self:
        stream = cls.__new__(cls)
        stream._call, stream._model, stream._closed, stream._completion = call, model, False, None
        return stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        if self._closed or (delta := self._read(self._call.next())) is None:
            raise StopIteration
        return delta

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        if self._closed or (delta := self._read(await self._call.next_async())) is None:
            raise StopAsyncIteration
        return delta

    def result(self) -> Completion:
        """Waits for the end, and gives the whole completion with its tool calls. `await stream` does the same."""
        for _ in self:
            pass
        if self._completion is None:
            raise Cancelled("the stream was closed before its end")
        return self._completion

    def __await__(self) -> Generator[Any, None, Completion]:
        async def to_the_end() -> Completion:
            async for _ in self:
                pass
            return self.result()

        return to_the_end().__await__()

    def close(self) -> None:
        """Stops the generation."""
        self._closed = True
        self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, event: Event) -> Delta | None:
        if event[0] == "delta":
            return Delta(text=event[1], reasoning=event[2], ids=event[3])
        self._completion, self._closed, self._model = completion_from(event[1][0]), True, None
        return None

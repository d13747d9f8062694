"""Waiting for the library, which works on threads of its own and posts events."""

from __future__ import annotations

import atexit
import json
import re
import select
import sys
from collections import deque
from collections.abc import Container
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from . import _core, _errors
from ._reporting import Bar, warn

if TYPE_CHECKING:
    import asyncio

    import numpy as np
    from numpy.typing import NDArray

Event: TypeAlias = list[Any]


class _Sleeper:
    def __init__(self) -> None:
        self._bell = _core.Bell()
        self._poller = select.poll()
        self._poller.register(self._bell, select.POLLIN)

    def wait(self, native: _core.Call) -> None:
        """Until it has events, but only for a moment, since a signal may go to another thread."""
        native.ring(self._bell)
        self._poller.poll(50)
        self._bell.clear()


class _Waker:
    """One bell for all calls that an event loop awaits, which may be more than a process has descriptors."""

    _of_loop: ClassVar[dict[asyncio.AbstractEventLoop, _Waker]] = {}

    def __init__(self) -> None:
        self._bell = _core.Bell()
        self._waiting: dict[asyncio.Future[None], _core.Call] = {}

    @classmethod
    async def wait(cls, native: _core.Call) -> None:
        """Until it has events."""
        import asyncio

        loop = asyncio.get_running_loop()
        if (waker := cls._of_loop.get(loop)) is None:
            waker = cls._of_loop[loop] = cls()
            loop.add_reader(waker._bell, waker._wake)
        future = loop.create_future()
        waker._waiting[future] = native
        try:
            native.ring(waker._bell)
            await future
        finally:
            del waker._waiting[future]
            if not waker._waiting:
                del cls._of_loop[loop]
                loop.remove_reader(waker._bell)

    def _wake(self) -> None:
        self._bell.clear()
        for future, native in self._waiting.items():
            if native.has_events() and not future.done():
                future.set_result(None)


class Call:
    """It is cancelled if it is dropped, or if waiting for it is interrupted. One thread at a time may wait."""

    def __init__(self, native: _core.Call, progress: bool = False, keywords: Container[str] = ()) -> None:
        self._native = native
        self._bar = Bar() if progress else None
        self._keywords = keywords
        self._events: deque[Event] = deque()
        self._sleeper: _Sleeper | None = None

    def __del__(self) -> None:
        self._native.cancel()

    def cancel(self) -> None:
        self._native.cancel()
        self._tidy()

    def next(self) -> Event:
        """The next event but for warnings and progress. The result, or the error, repeats for ever."""
        try:
            while (event := self._pop()) is None:
                sleeper = self._sleeper = self._sleeper or _Sleeper()
                sleeper.wait(self._native)
            return event
        except BaseException:
            self.cancel()
            raise

    async def next_async(self) -> Event:
        try:
            while (event := self._pop()) is None:
                await _Waker.wait(self._native)
            return event
        except BaseException:
            self.cancel()
            raise

    def result(self) -> Any:
        while (event := self.next())[0] != "result":
            pass
        return event[1]

    def array(self) -> NDArray[np.float32]:
        shape = self.result()
        return self._native.take_values().reshape(shape)

    def _pop(self) -> Event | None:
        while self._events or self._fetch():
            event = self._events[0]
            if event[0] in ("result", "error"):
                self._tidy()
                if event[0] == "error":
                    raise getattr(_errors, event[1])(self._reworded(event[2]))
                return event
            self._events.popleft()
            if event[0] == "warning":
                warn(self._reworded(event[1]))
            elif event[0] != "progress":
                return event
            elif self._bar is not None:
                self._bar.show(*event[1:])
        return None

    def _fetch(self) -> bool:
        if text := self._native.take():
            self._events.extend(json.loads(f"[{text}]"))
        return bool(text)

    def _reworded(self, message: str) -> str:
        """With keywords in place of the command line's flags."""

        def keyword(flag: re.Match[str]) -> str:
            name = flag[1].replace("-", "_")
            return name if name in self._keywords else flag[0]

        return re.sub(r"(?<![\w-])--([a-z][a-z-]*)", keyword, re.sub(r"; see tensorshard \w+ --help$", "", message))

    def _tidy(self) -> None:
        self._sleeper = None
        if self._bar is not None:
            self._bar.close()


class Job(Call):
    """A call that has a thread, and perhaps ranks of MPI, to itself. Those must end before Python does."""

    running: ClassVar[set[_core.Call]] = set()

    def __init__(self, native: _core.Call, progress: bool = False, keywords: Container[str] = ()) -> None:
        super().__init__(native, progress, keywords)
        Job.running.add(native)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        """Cancels it, and waits until it has tidied up."""
        self.cancel()
        _wait_for_end(self._native)

    def has_ended(self) -> bool:
        return self._native.ended()

    def hide_bar(self) -> None:
        self._tidy()

    def pass_on_warnings(self) -> None:
        """Any thread may call this."""
        for event in json.loads(f"[{self._native.take()}]"):
            if event[0] == "warning":
                warn(event[1])


def _wait_for_end(native: _core.Call) -> None:
    while not native.ended():
        native.take()
        _Sleeper().wait(native)
    Job.running.discard(native)


@atexit.register
def _end_all() -> None:
    running = Job.running.copy()
    for native in running:
        native.cancel()
    for native in running:
        _wait_for_end(native)
    _core.end_mpi(hasattr(sys, "last_value"))  # It has that after an exception that nobody caught.

"""Warnings and progress bars."""

import sys
import warnings
from types import FrameType
from typing import Any

from ._errors import TensorshardWarning


def warn(message: str) -> None:
    """Blames the caller of the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TensorshardWarning, stacklevel=level)


class Bar:
    """One of tqdm's, if that is installed. It shows only on a terminal or in a notebook, after half a second."""

    def __init__(self) -> None:
        self._task: tuple[str, int] | None = None
        self._bar: Any = None

    def show(self, task: str, done: int, total: int, unit: str, remark: str) -> None:
        if (task, total) != self._task:
            self.close()
            self._task = task, total
            self._bar = _open_bar(task, total, unit)
        if self._bar is not None:
            self._bar.set_postfix_str(remark, refresh=False)
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        bar, self._bar, self._task = self._bar, None, None
        if bar is not None:
            bar.close()


def _open_bar(task: str, total: int, unit: str) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        return None
    layout = None if unit else "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
    return tqdm(desc=task, total=total, unit=unit, unit_scale=unit == "B", unit_divisor=1024, bar_format=layout,
                leave=False, delay=0.5, disable=None)

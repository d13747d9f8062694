"""NumPy's names, for annotations. It is imported only if they are evaluated, as by `typing.get_type_hints`."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["NDArray", "np"]

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
else:

    class _Numpy:
        def __getattr__(self, name):
            return getattr(import_module("numpy"), name)

    class NDArray:
        def __class_getitem__(cls, dtype):
            return import_module("numpy.typing").NDArray[dtype]

    np = _Numpy()

"""The exceptions, which have the names of the C++ library's."""


class Error(Exception):
    """The base of tensorshard's exceptions. The message names the file, key, tensor or value."""


class InvalidArgument(Error, ValueError):
    """An option, id or text cannot be used."""


class FileError(Error, OSError):
    """A file is missing, damaged, or at odds with another."""


class Unsupported(Error, NotImplementedError):
    """A model or tokenizer needs something that is not implemented."""


class OutOfMemory(Error, MemoryError):
    """The weights or the cache do not fit, or a budget is too small."""


class CommunicationError(Error):
    """Another rank failed, or a download did."""


class Cancelled(Error):
    """The model or the stream has been closed."""


class TensorshardWarning(UserWarning):
    """The category of tensorshard's warnings."""

"""Runs Hugging Face transformers across CPU cores, sockets and hosts.

    import tensorshard
    llm = tensorshard.LLM("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="int8")
    print(llm.chat("Why is the sky blue?").text)

The names in `__all__` are public, and keep working in later releases.
"""

from . import _core
from ._commands import merge, shard, train
from ._errors import (
    Cancelled,
    CommunicationError,
    Error,
    FileError,
    InvalidArgument,
    OutOfMemory,
    TensorshardWarning,
    Unsupported,
)
from ._llm import LLM
from ._options import ChatOptions, GenerateOptions, LoadOptions, ShardOptions, TrainOptions
from ._results import (
    Classification,
    Completion,
    Delta,
    Label,
    Logprob,
    ModelInfo,
    Relevance,
    Score,
    Segment,
    Span,
    ToolCall,
    Transcript,
)
from ._sequence import Sequence
from ._stream import Stream
from ._tokenizer import Tokenizer

__version__: str = _core.version

__all__ = [
    "LLM",
    "Cancelled",
    "ChatOptions",
    "Classification",
    "CommunicationError",
    "Completion",
    "Delta",
    "Error",
    "FileError",
    "GenerateOptions",
    "InvalidArgument",
    "Label",
    "LoadOptions",
    "Logprob",
    "ModelInfo",
    "OutOfMemory",
    "Relevance",
    "Score",
    "Segment",
    "Sequence",
    "ShardOptions",
    "Span",
    "Stream",
    "TensorshardWarning",
    "Tokenizer",
    "ToolCall",
    "TrainOptions",
    "Transcript",
    "Unsupported",
    "merge",
    "shard",
    "train",
]

# Pickles and tracebacks then have the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

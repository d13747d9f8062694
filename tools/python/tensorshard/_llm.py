"""A loaded model."""

from __future__ import annotations

import os
import weakref
from collections import abc
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self, TypeAlias, Unpack, overload

from . import _core
from ._arguments import biases_of, check_names, handle_of, ids_of, listed, template_of, texts_of, to_json, to_object
from ._arrays import NDArray, np
from ._calls import Call, Job
from ._errors import Cancelled, FileError, InvalidArgument
from ._options import ChatOptions, Communicator, GenerateOptions, LoadOptions, Path
from ._results import (
    Classification,
    Completion,
    ModelInfo,
    Relevance,
    Score,
    Transcript,
    classification_from,
    completion_from,
    transcript_from,
)
from ._sequence import Sequence
from ._stream import Stream
from ._tokenizer import Tokenizer

Prompt: TypeAlias = str | abc.Sequence[int]
Messages: TypeAlias = str | abc.Sequence[Mapping[str, Any]]


class LLM:
    """A model in memory. Any number of threads may share it, and what they generate runs in one batch.

    `close`, the end of a `with` block, or dropping the last reference frees it.
    """

    def __init__(self, model: Path, *, comm: Communicator | None = None, progress: bool = True,
                 **options: Unpack[LoadOptions]) -> None:
        """Loads a folder, a GGUF file, or a name on the hub, with `:TAG` for one of its GGUF files.

        Under `mpirun`, the ranks are the processes, or those of mpi4py's `comm`. All of them then make the same calls,
        and get the same results. `progress` allows bars, which need tqdm.
        """
        check_names("LLM", options, LoadOptions.__annotations__)
        options["chat_template"] = template_of(options.get("chat_template"))
        native, life = _core.open_model(to_object({"model": model, **options}), handle_of(comm))
        self._life = Job(life, progress, LoadOptions.__annotations__)
        try:
            self._info = ModelInfo(**self._life.next()[1])
            self._life.hide_bar()
        except BaseException:
            self._life.end()
            raise
        self._model: _core.Model | None = native
        self._tokenizer = native.tokenizer()
        self._progress = progress
        self._pools = options.get("pooling") != "none"
        weakref.finalize(self, self._life.end).atexit = False

    def close(self) -> None:
        """Frees the weights, the cache and the threads. Calls that still run raise `Cancelled`, as do later ones."""
        self._model = None
        self._life.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an LLM cannot be copied or pickled: share it among threads, or load one in each process")

    def __repr__(self) -> str:
        state = "" if self._model else ", closed"
        return f"<tensorshard.LLM: {self._info.family}, {self._info.dtype}, ranks={self._info.ranks}{state}>"

    @property
    def info(self) -> ModelInfo:
        """What was loaded, and how."""
        return self._info

    @property
    def tokenizer(self) -> Tokenizer:
        """It stays usable after the model is closed."""
        if self._tokenizer is None:
            raise FileError("the model has no usable tokenizer")
        return Tokenizer._of(self._tokenizer)

    @overload
    def generate(self, prompts: Prompt, *, n: None = None,  # type: ignore[overload-overlap]
                 **options: Unpack[GenerateOptions]) -> Completion: ...
    @overload
    def generate(self, prompts: Iterable[Prompt], *, n: None = None,
                 **options: Unpack[GenerateOptions]) -> list[Completion]: ...
    @overload
    def generate(self, prompts: Prompt | Iterable[Prompt], *, n: int,
                 **options: Unpack[GenerateOptions]) -> list[Completion]: ...
    def generate(self, prompts: Prompt | Iterable[Prompt], *, n: int | None = None,
                 **options: Unpack[GenerateOptions]) -> Completion | list[Completion]:
        """Continues a text or a list of token ids, as it is. Several prompts, or `n`, give a list.

        The `n` completions of a prompt follow each other. A prompt that cannot run raises if none can. Otherwise its
        completion has an `error`, and the others finish.
        """
        check_names("generate", options, GenerateOptions.__annotations__)
        every, single = _prompts_of(prompts)
        completions = self._complete(every, {**options, "n": n}, chats=False)
        return completions[0] if single and n is None else completions

    @overload
    def chat(self, messages: Messages, *, n: None = None,  # type: ignore[overload-overlap]
             **options: Unpack[ChatOptions]) -> Completion: ...
    @overload
    def chat(self, messages: Iterable[Messages], *, n: None = None,
             **options: Unpack[ChatOptions]) -> list[Completion]: ...
    @overload
    def chat(self, messages: Messages | Iterable[Messages], *, n: int,
             **options: Unpack[ChatOptions]) -> list[Completion]: ...
    def chat(self, messages: Messages | Iterable[Messages], *, n: int | None = None,
             **options: Unpack[ChatOptions]) -> Completion | list[Completion]:
        """Answers messages in OpenAI's shape, or a user's text. Several conversations, or `n`, give a list."""
        check_names("chat", options, ChatOptions.__annotations__)
        every, single = _conversations_of(messages)
        completions = self._complete(every, {**options, "n": n}, chats=True)
        return completions[0] if single and n is None else completions

    def stream(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Stream:
        """Starts `generate` for one prompt, and returns at once."""
        check_names("stream", options, GenerateOptions.__annotations__)
        return self._stream(*_prompts_of(prompt), options, chats=False)

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        """Starts `chat` for one conversation, and returns at once."""
        check_names("stream_chat", options, ChatOptions.__annotations__)
        return self._stream(*_conversations_of(messages), options, chats=True)

    @overload
    def score(self, texts: Prompt, *, top: int = 0,  # type: ignore[overload-overlap]
              adapter: str | None = None) -> Score: ...
    @overload
    def score(self, texts: Iterable[Prompt], *, top: int = 0, adapter: str | None = None) -> list[Score]: ...
    def score(self, texts: Prompt | Iterable[Prompt], *, top: int = 0,
              adapter: str | None = None) -> Score | list[Score]:
        """The log-probability of every token of a text but the first, each with the `top` likeliest in its place."""
        every, single = _prompts_of(texts)
        options = {"max_new_tokens": 0, "beams": 1, "prompt_logprobs": top, "adapter": adapter, "all_or_none": True}
        scores = [Score(tokens=each.prompt_logprobs) for each in self._complete(every, options, chats=False)]
        return scores[0] if single else scores

    def new_sequence(self, source: Iterable[int] = (), *, adapter: str | None = None) -> Sequence:
        """An empty sequence. A model with an encoder takes its source's ids here, and encodes them."""
        sequence = Sequence._of(self, [])
        sequence._call("new", source=ids_of("source", source), adapter=adapter).result()
        return sequence

    def embed(self, texts: str | Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None,
              dimensions: int | None = None, normalize: bool = False) -> NDArray[np.float32]:
        """A vector for one text, or a row for each of several.

        `prompt`, or the folder's prompt of that name, goes before each text. `dimensions` keeps the first values.
        """
        options = {"prompt": prompt, "prompt_name": prompt_name, "dimensions": dimensions, "normalize": normalize}
        rows = self._encode("embed", texts_of("texts", texts), options).array()
        return rows.reshape(-1) if isinstance(texts, str) and self._pools else rows

    @overload
    def classify(self, texts: str, pairs: str | None = None,  # type: ignore[overload-overlap]
                 *, top: int | None = None) -> Classification: ...
    @overload
    def classify(self, texts: Iterable[str], pairs: str | Iterable[str] | None = None,
                 *, top: int | None = None) -> list[Classification]: ...
    def classify(self, texts: str | Iterable[str], pairs: str | Iterable[str] | None = None,
                 *, top: int | None = None) -> Classification | list[Classification]:
        """Labels a text, or finds entities, answers or masked words, as the model's head does.

        `pairs` is a second text for all, or one for each, such as the context of a question. `top` is the most labels
        for a text, or words for a mask.
        """
        items: list[Any] = texts_of("texts", texts)
        if pairs is not None:
            seconds = [pairs] * len(items) if isinstance(pairs, str) else texts_of("pairs", pairs)
            if len(seconds) != len(items):
                raise InvalidArgument(f"there are {len(items)} texts, but {len(seconds)} pairs")
            items = list(zip(items, seconds, strict=True))
        results = [classification_from(row) for row in self._encode("classify", items, {"top": top}).result()]
        return results[0] if isinstance(texts, str) else results

    def rerank(self, query: str, documents: Iterable[str]) -> list[Relevance]:
        """Scores the documents for a query, and gives the most relevant first."""
        if not isinstance(query, str):
            raise TypeError(f"query must be a string, not {type(query).__name__}")
        scores = self._encode("rerank", [(query, each) for each in texts_of("documents", documents)], {}).result()
        ranked = [Relevance(index=index, score=score) for index, score in enumerate(scores)]
        return sorted(ranked, key=lambda relevance: -relevance.score)

    def transcribe(self, audio: Path | bytes | NDArray[np.floating[Any]], *, sample_rate: int | None = None,
                   language: str | None = None, translate: bool = False, timestamps: bool = False,
                   adapter: str | None = None) -> Transcript:
        """Turns speech into text. `audio` is a file, its bytes, or one channel of floats with their `sample_rate`.

        `language` is a code or an English name, and is detected if it is not given. `translate` gives English.
        """
        data, file = _audio_of(audio, sample_rate)
        options = {"file": file, "sample_rate": sample_rate, "language": language, "translate": translate,
                   "timestamps": timestamps, "adapter": adapter}
        return transcript_from(Call(self._open_model().transcribe(data, to_object(options)), self._progress).result())

    def _open_model(self) -> _core.Model:
        if (model := self._model) is None:
            raise Cancelled("the model is closed")
        return model

    def _start(self, prompts: list[Any], options: Mapping[str, object], chats: bool, streams: bool) -> Call:
        model = self._open_model()
        self._life.pass_on_warnings()
        inputs = [to_json("messages" if chats else "a prompt", prompt) for prompt in prompts]
        arguments = to_object({**options, "logit_bias": biases_of(options.get("logit_bias"))})
        return Call(model.generate(inputs, arguments, chats, streams), self._progress)

    def _complete(self, prompts: list[Any], options: Mapping[str, object], *, chats: bool) -> list[Completion]:
        rows = self._start(prompts, options, chats, False).result()
        self._life.pass_on_warnings()
        return [completion_from(row) for row in rows]

    def _stream(self, prompts: list[Any], single: bool, options: Mapping[str, object], *, chats: bool) -> Stream:
        if not single:
            raise InvalidArgument(f"a stream takes one prompt or conversation, not a list of {len(prompts)}")
        return Stream._of(self._start(prompts, options, chats, True), self)

    def _encode(self, action: str, items: list[Any], options: Mapping[str, object]) -> Call:
        model = self._open_model()
        self._life.pass_on_warnings()
        return Call(model.encode(action, to_json("a text", items), to_object(options)), self._progress)


def _prompts_of(prompts: Prompt | Iterable[Prompt]) -> tuple[list[Any], bool]:
    """All of them, and whether just one was given."""
    if isinstance(prompts, str):
        return [prompts], True
    items = listed("a prompt", prompts)
    if items and not isinstance(items[0], Iterable):
        return [ids_of("a prompt", items)], True
    return [item if isinstance(item, str) else ids_of("a prompt", item) for item in items], False


def _conversations_of(messages: Messages | Iterable[Messages]) -> tuple[list[Any], bool]:
    """All of them, and whether just one was given."""
    items = [messages] if isinstance(messages, str) else listed("messages", messages)
    if not items:
        raise InvalidArgument("messages is empty: a chat needs at least one")
    if isinstance(items[0], Mapping):
        return [items], True
    every = [[{"role": "user", "content": item}] if isinstance(item, str) else item for item in items]
    return every, isinstance(messages, str)


def _audio_of(audio: object, sample_rate: int | None) -> tuple[bytes, object]:
    """Its bytes, or else its file."""
    if isinstance(audio, str | os.PathLike | bytes):
        if sample_rate is not None:
            raise InvalidArgument("sample_rate is for an array of samples: a file has its own")
        return (audio, None) if isinstance(audio, bytes) else (b"", audio)
    import numpy as np

    samples = np.asarray(audio)
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InvalidArgument(f"audio must be one channel of floats from -1 to 1, not {samples.dtype} {samples.shape}")
    if sample_rate is None:
        raise InvalidArgument("an array of samples needs its sample_rate")
    return samples.astype(np.float32, copy=False).tobytes(), None

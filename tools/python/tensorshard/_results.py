"""What the calls give. These are plain values, which need no model, and may gain fields in later releases."""

import math
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What was loaded, and how. `context` is 0 if the config does not say, and `threads` are those of each rank."""

    family: str
    dtype: str
    task: Literal["generate", "embed", "classify", "transcribe"]
    vocabulary: int
    context: int
    has_encoder: bool
    decoder_start: int
    ranks: int
    threads: int
    rank: int
    adapters: list[str]
    labels: list[str]
    device: str | None


@dataclass(frozen=True, kw_only=True)
class Logprob:
    """The model's own log-probability of a token, before any penalty or temperature, and the likeliest in its place."""

    id: int
    token: str
    logprob: float
    top: "list[Logprob]"


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """`arguments` is JSON text as the model wrote it, which may be malformed unless the call was required."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class Completion:
    """What the model wrote. In a chat, `text` is the content alone. `score` is from a beam search."""

    text: str
    ids: list[int]
    finish_reason: Literal["length", "end_token", "stop_string", "error"]
    error: str
    reasoning: str
    tool_calls: list[ToolCall]
    logprobs: list[Logprob]
    prompt_logprobs: list[Logprob]
    score: float | None
    prompt_tokens: int
    cached_tokens: int

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message in OpenAI's shape, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


@dataclass(frozen=True, kw_only=True)
class Delta:
    """New tokens of a stream, and the text or the reasoning that is now certain. Any of them may be empty."""

    text: str
    reasoning: str
    ids: list[int]


@dataclass(frozen=True, kw_only=True)
class Score:
    """How likely a text is. `tokens` has all its tokens but the first."""

    tokens: list[Logprob]

    @property
    def logprob(self) -> float:
        """The sum over the tokens."""
        return math.fsum(token.logprob for token in self.tokens)

    @property
    def perplexity(self) -> float:
        """NaN for a text of one token."""
        return math.exp(-self.logprob / len(self.tokens)) if self.tokens else math.nan


@dataclass(frozen=True, kw_only=True)
class Label:
    """A class of a text, or a word for a mask."""

    label: str
    id: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Span:
    """An entity, or an answer, whose `label` is empty. `start` and `end` count characters, as a slice does."""

    text: str
    label: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Classification:
    """A model's head fills one of these. Lists of labels have the likeliest first."""

    labels: list[Label]
    entities: list[Span]
    answer: Span | None
    masks: list[list[Label]]


@dataclass(frozen=True, kw_only=True)
class Relevance:
    """`index` is that of the document."""

    index: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A part of a transcript. Times are in seconds."""

    start: float
    end: float
    text: str
    ids: list[int]


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What was said. `language` is a code such as "en", and `duration` is in seconds."""

    text: str
    language: str
    duration: float
    segments: list[Segment]


def logprobs_from(rows: Any) -> list[Logprob]:
    return [Logprob(id=row["id"], token=row.get("token", ""), logprob=row["logprob"],
                    top=logprobs_from(row.get("top", ()))) for row in rows]


def completion_from(row: Any) -> Completion:
    return Completion(
        text=row["text"], ids=row["ids"], finish_reason=row["finish_reason"], error=row.get("error", ""),
        reasoning=row.get("reasoning", ""),
        tool_calls=[ToolCall(id=call["id"], **call["function"]) for call in row.get("tool_calls", ())],
        logprobs=logprobs_from(row.get("logprobs", ())), prompt_logprobs=logprobs_from(row["prompt_logprobs"]),
        score=row.get("score"), prompt_tokens=row["prompt_tokens"], cached_tokens=row["cached_tokens"])


def classification_from(row: Any) -> Classification:
    return Classification(
        labels=[Label(**label) for label in row.get("labels", ())],
        entities=[_span_from(entity) for entity in row.get("entities", ())],
        answer=_span_from(row["answer"]) if row.get("answer") else None,
        masks=[[Label(label=word["word"], id=word["id"], score=word["score"]) for word in words]
               for words in row.get("masks", ())])


def _span_from(row: Any) -> Span:
    return Span(text=row["text"], label=row.get("label", ""), start=row["start"], end=row["start"] + len(row["text"]),
                score=row["score"])


def transcript_from(row: Any) -> Transcript:
    return Transcript(**row | {"segments": [Segment(**segment) for segment in row["segments"]]})

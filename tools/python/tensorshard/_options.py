"""The keyword arguments that several functions share. None stands for the default."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

Path: TypeAlias = str | PathLike[str]
Size: TypeAlias = int | str
"""Bytes, or text such as "1.5G"."""
Template: TypeAlias = str | PathLike[str]
"""Jinja source, or the path of a file that has it."""
Dtype: TypeAlias = Literal["f32", "bf16", "f16"] | Literal["int8", "int4", "stored"]


class Communicator(Protocol):
    """One of mpi4py's."""

    def py2f(self) -> int: ...
    def Is_inter(self) -> bool: ...


class PydanticModel(Protocol):
    @classmethod
    def model_json_schema(cls) -> dict[str, Any]: ...


class ModelOptions(TypedDict, total=False):
    revision: str | None
    dtype: Dtype | None
    matrix_dtypes: Mapping[str, Dtype] | None
    adapter: Path | None
    task: Literal["generate", "embed", "classify"] | None
    overrides: Mapping[str, Any] | None
    ranks: int | None
    threads: int | None
    sharding: Literal["exact", "megatron"] | None
    expert_groups: int | None
    shares: Sequence[int] | None
    max_memory: Size | None
    resident_layers: int | None
    scratch_folder: Path | None


class LoadOptions(ModelOptions, total=False):
    """The keyword arguments of `LLM`."""

    adapters: Mapping[str, Path] | None
    chunk: int | None
    cache_bytes: Size | None
    cache_dtype: Literal["int8"] | None
    plain_bf16: bool | None
    device: str | None
    device_layers: int | None
    experts_on: Literal["device", "cpu"] | None
    device_memory: Size | None
    draft: Path | None
    chat_template: Template | None
    pooling: Literal["mean", "cls", "last", "max", "weightedmean", "mean_sqrt_len_tokens", "none"] | None
    max_tokens: int | None


class ShardOptions(ModelOptions, total=False):
    """The keyword arguments of `shard`."""

    calibrate: bool | Path | None
    size: Size | None
    tokens: int | None
    format: Literal["text", "json", "csv"] | None
    column: str | None


class SamplingOptions(TypedDict, total=False):
    max_new_tokens: int | None
    max_length: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    end_tokens: Sequence[int] | None
    logprobs: int | None
    prompt_logprobs: int | None
    beams: int | None
    length_penalty: float | None
    early_stopping: Literal["when_full", "heuristic", "never"] | None
    adapter: str | None
    schema: Mapping[str, Any] | type[PydanticModel] | None
    json: bool | None
    choices: Sequence[str] | None


class GenerateOptions(SamplingOptions, total=False):
    """The keyword arguments of `LLM.generate` and `LLM.stream`."""

    split_special_tokens: bool | None
    source_language: str | None
    target_language: str | None


class ChatOptions(SamplingOptions, total=False):
    """The keyword arguments of `LLM.chat` and `LLM.stream_chat`."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | None
    required_tool: str | None
    parallel_tool_calls: bool | None
    variables: Mapping[str, Any] | None
    special_tokens_in_messages: bool | None


class TrainOptions(TypedDict, total=False):
    """The keyword arguments of `train`: the options of the command, with underscores."""

    revision: str | None
    format: Literal["text", "json", "csv"] | None
    column: str | None
    context: int | None
    target_column: str | None
    pair_column: str | None
    chat_template: Template | None
    special_tokens_in_messages: bool | None
    source_language: str | None
    target_language: str | None
    task: Literal["generate", "classify"] | None
    validation: Path | float | None
    validate_every: int | None
    resume: bool | None
    save_every: int | None
    keep: int | None
    steps: int | None
    epochs: float | None
    batch: int | None
    shuffle: bool | None
    seed: int | None
    lr: float | None
    schedule: Literal["constant", "cosine"] | None
    warmup: int | None
    weight_decay: float | None
    clip: float | None
    router_loss: float | None
    optimizer: Literal["adamw", "onebit-adam"] | None
    freeze_step: int | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_targets: str | Sequence[str] | None
    adapter: Path | None
    compress: Path | None
    teacher: Path | None
    teacher_weight: float | None
    teacher_temperature: float | None
    teacher_dtype: Dtype | None
    dtype: Dtype | None
    chunk: int | None
    recompute: bool | None
    zero: int | None
    bucket: Size | None
    dp: int | None
    threads: int | None
    ep: int | None

"""Sample > Sequence > Context > Segment, and the light summaries that the driver schedules with."""

from dataclasses import dataclass, field
from enum import StrEnum
from math import isfinite
from typing import Protocol, TypeVar

from runtime.tasks.task import Task

T_co = TypeVar("T_co", covariant=True)


class Ref(Protocol[T_co]):
    """A handle on something heavy, which is freed with its last handle."""

    async def fetch(self) -> T_co: ...


class StopReason(StrEnum):
    ANSWERED = "answered"  # A turn with no tool call.
    TOKEN_LIMIT = "token_limit"  # A turn with no tool call, cut off at `max_new_tokens`.
    TURN_LIMIT = "turn_limit"
    CONTEXT_LIMIT = "context_limit"
    TIMEOUT = "timeout"
    ERROR = "error"  # A tool or the environment failed; the model is not to blame.


class CallFault(StrEnum):
    MALFORMED = "malformed"
    UNKNOWN_TOOL = "unknown_tool"


@dataclass(frozen=True, slots=True)
class VersionSpan:
    """A run of sampled tokens from one set of weights. The version is the number of steps that they had trained."""

    version: int
    length: int


@dataclass(slots=True)
class Segment:
    """One turn. Only the model's own turns were sampled, and only they carry loss."""

    role: str
    text: str
    tokens: list[int]
    sampled: bool = False
    logprobs: list[float] = field(default_factory=list)
    versions: list[VersionSpan] = field(default_factory=list)
    tool_calls: int = 0
    faults: list[CallFault] = field(default_factory=list)


@dataclass(slots=True)
class Context:
    """One branch of dialogue: the unit of prefix matching, cache reuse and training."""

    segments: list[Segment] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return [token for segment in self.segments for token in segment.tokens]


@dataclass(frozen=True, slots=True)
class Reward:
    """`value` is None when the rollout could not be graded, which is not the same as wrong."""

    value: float | None
    cause: str | None = None

    def __post_init__(self) -> None:
        if self.value is not None and not isfinite(self.value):
            raise ValueError(f"A reward must be finite, got {self.value}.")

    @classmethod
    def invalid(cls, cause: str) -> "Reward":
        return cls(None, cause)


@dataclass(slots=True)
class Sequence:
    """One run of the Agent Loop."""

    contexts: list[Context]
    stop_reason: StopReason
    reward: Reward

    @property
    def segments(self) -> list[Segment]:
        return [segment for context in self.contexts for segment in context.segments]


@dataclass(frozen=True, slots=True)
class Sample:
    """A prompt as dispatched. It spawns a group of Sequences, which is accepted or rejected as a whole."""

    source: str
    index: int
    task: Task
    group_size: int
    temperature: float
    seed: int


@dataclass(frozen=True, slots=True)
class SequenceSummary:
    payload: Ref[Sequence]
    reward: Reward
    stop_reason: StopReason
    turns: int
    input_tokens: int
    output_tokens: int
    tool_calls: int
    faulty_calls: int
    oldest_version: int | None

    @classmethod
    def of(cls, sequence: Sequence, payload: Ref[Sequence]) -> "SequenceSummary":
        turns = [segment for segment in sequence.segments if segment.sampled]
        return cls(
            payload=payload,
            reward=sequence.reward,
            stop_reason=sequence.stop_reason,
            turns=len(turns),
            input_tokens=sum(len(segment.tokens) for segment in sequence.segments if not segment.sampled),
            output_tokens=sum(len(turn.tokens) for turn in turns),
            tool_calls=sum(turn.tool_calls for turn in turns),
            faulty_calls=sum(len(turn.faults) for turn in turns),
            oldest_version=min((span.version for turn in turns for span in turn.versions), default=None),
        )


@dataclass(frozen=True, slots=True)
class Group:
    """A Sample with its finished Sequences."""

    sample: Sample
    sequences: list[SequenceSummary]
    # The first Sequence in a line, for the log.
    excerpt: str = ""

    @property
    def rewards(self) -> list[float | None]:
        return [sequence.reward.value for sequence in self.sequences]

    @property
    def valid(self) -> list[SequenceSummary]:
        return [sequence for sequence in self.sequences if sequence.reward.value is not None]

    def staleness(self, version: int) -> int:
        versions = [sequence.oldest_version for sequence in self.valid if sequence.oldest_version is not None]
        return version - min(versions, default=version)

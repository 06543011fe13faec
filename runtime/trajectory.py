"""The data model of rollouts, and the light summaries that the driver schedules with.

A Sample is a prompt as dispatched. It spawns a group of Sequences, each one attempt. A Sequence has one or more
Contexts, which are branches of dialogue, and a Context is a list of Segments, which are turns.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import accumulate, chain, dropwhile, repeat
from math import isfinite
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeVar

from pydantic import Field

from rollhouse.events import storable
from rollhouse.rollout import Rollout
from runtime.media.spans import MediaSpan
from runtime.models.reasoning import split_reasoning
from runtime.spec.objective import ObjectiveSpec
from runtime.spec.penalties import Binding
from runtime.spec.seeds import derive_seed
from runtime.spec.sources import DEFAULT_PASS_MARK
from runtime.tasks.task import Task

T_co = TypeVar("T_co", covariant=True)
# NumPy arrays that only the trainer needs. A trajectory file leaves them out.
Arrays = Annotated[list[Any], Field(exclude=True)]
# Why a Context was opened. Unless an outside agent says, all that is known is whether an earlier one has its task.
Cause = Literal["start", "sub-agent", "truncation", "compaction", "rewritten history", "new dialogue"]
HackVerdict = Literal["attempt", "confirmed"]
# By path, what a file in the working folder now holds, or None if it was removed.
Changes = dict[str, bytes | None]
# The most flags that a summary keeps from one detector.
MOST_FLAGS = 5
# A model can call a tool that does not exist, by a name of any length.
LONGEST_TOOL_NAME = 64


class Ref(Protocol[T_co]):
    """A handle on something heavy, which is freed with its last handle."""

    async def fetch(self) -> T_co:
        """Returns the object, which may have to come from another process."""


class StopReason(StrEnum):
    """Why a rollout ended."""

    ANSWERED = "answered"  # A turn with no tool call.
    TOKEN_LIMIT = "token_limit"  # A turn with no tool call, cut off at `max_new_tokens`.
    TURN_LIMIT = "turn_limit"
    CONTEXT_LIMIT = "context_limit"
    BAD_CALLS = "bad_calls"  # Too many turns in a row had a faulty call.
    AGENT_EXIT = "agent_exit"  # An outside agent exited with an error. What it left is still graded.
    EARLY_STOP = "early_stop"  # A penalty halted it.
    TIMEOUT = "timeout"
    ERROR = "error"  # A tool or the environment failed; the model is not to blame.

    @property
    def is_cut_off(self) -> bool:
        """Whether the model ran out of tokens, in a turn or in its dialogue."""
        return self in (StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT)


class CallFault(StrEnum):
    """Why a tool call could not be run as the model wrote it."""

    MALFORMED = "malformed"
    UNKNOWN_TOOL = "unknown_tool"


@dataclass(frozen=True, slots=True)
class VersionSpan:
    """A run of sampled tokens from one set of weights. The version is the number of steps that they had trained."""

    version: int
    length: int


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call that could be read."""

    name: str
    arguments: dict[str, Any]
    # The guard kept it from running.
    blocked: bool = False


@dataclass(frozen=True, slots=True)
class TurnParts:
    """A model turn taken apart by the model's own format. A prefill counts as the start of the turn."""

    reasoning: str
    # What the model says after its reasoning, without calls and control tokens. None if the reasoning never closes.
    reply: str | None
    # The whole turn without special tokens, as TRL and verl decode it. None if that is just the segment's text.
    plain_text: str | None = None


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
    # For each sampled token, where in `text` it ends. A token that completes no character ends where the last did.
    token_ends: list[int] = field(default_factory=list)
    # For each sampled token, the ids that it was drawn from. Empty if that was the whole vocabulary.
    candidates: Arrays = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    teacher_logprobs: list[float] = field(default_factory=list)
    # Set for model turns. Read it through `split`, since stored rollouts may lack it.
    parts: TurnParts | None = None
    # The tools' results as they returned them, if the tool format has reworded or joined them in `text`.
    results: list[str] = field(default_factory=list)
    # The model had not finished this turn when it ran out of tokens.
    is_cut_off: bool = False
    # The images and audio among its tokens. `text` has their marks.
    media: list[MediaSpan] = field(default_factory=list)

    def split(self) -> TurnParts:
        """Returns a model turn's reasoning and reply."""
        return self.parts or TurnParts(*split_reasoning(self.text))

    @property
    def plain_text(self) -> str:
        """The turn without special tokens."""
        return self.text if self.parts is None or self.parts.plain_text is None else self.parts.plain_text

    def offset_of(self, token: int) -> int:
        """Returns where in `text` the sampled token at this position starts."""
        return self.token_ends[token - 1] if token else 0

    def tokens_of(self, start: int, end: int) -> tuple[int, int]:
        """Returns the start and the end of the run of tokens that wrote these characters."""
        ends = self.token_ends
        last = len(self.tokens) - 1
        first = bisect_left(ends, start)
        if start and first <= last and ends[first] == start:
            first += 1  # That token ends just before them.
        first = min(first, last)
        return first, max(first, min(bisect_left(ends, end), last)) + 1


@dataclass(slots=True)
class Context:
    """One branch of dialogue: the unit of prefix matching, cache reuse and training."""

    segments: list[Segment] = field(default_factory=list)
    # Runs of [position, layer, slot], which laid end to end give each token's experts when it was first computed.
    routes: Arrays = field(default_factory=list)
    cause: Cause = "start"
    has_tools: bool = False

    @property
    def tokens(self) -> list[int]:
        """All its tokens, in order."""
        return [token for segment in self.segments for token in segment.tokens]

    @property
    def media(self) -> list[MediaSpan]:
        """All its images and audio, by their places among `tokens`."""
        return media_among(self.segments)


def media_among(segments: list[Segment]) -> list[MediaSpan]:
    """Returns the images and audio of some turns, by their places when the turns' tokens are laid end to end."""
    starts = accumulate((len(segment.tokens) for segment in segments), initial=0)
    return [span.moved(start) for segment, start in zip(segments, starts, strict=False) for span in segment.media]


@dataclass(frozen=True, slots=True)
class Reward:
    """A rollout's score. `value` is None when it could not be graded, which is not the same as wrong."""

    value: float | None
    cause: str | None = None
    traceback: str = ""
    # The numbers that the grader gave beside its score.
    parts: dict[str, float] = field(default_factory=dict)
    # Whether it counts as solved: None if it is invalid. Left out, it follows from the default pass mark.
    passed: bool | None = None
    # What the grader had to say, such as the tests' output or a judge's reasons. The trajectory viewer shows it.
    details: str = field(default="", compare=False)
    # What went wrong, if it is invalid because its judge is down. The run may then pause.
    judge_outage: str | None = None

    def __post_init__(self) -> None:
        if self.value is None:
            return
        if not isfinite(self.value):
            raise ValueError(f"A reward must be finite, got {self.value}.")
        if self.passed is None:
            object.__setattr__(self, "passed", bool(self.value >= DEFAULT_PASS_MARK))

    @classmethod
    def invalid(cls, cause: str, traceback: str = "", details: str = "", judge_outage: str | None = None) -> "Reward":
        """Makes the reward of a rollout that could not be graded."""
        return cls(None, cause[:500], traceback, details=details, judge_outage=judge_outage)


@dataclass(frozen=True, slots=True)
class Hit:
    """Where a rule saw something. The less that is given, the wider it is: with nothing, the whole Sequence."""

    context: int | None = None
    segment: int | None = None
    characters: tuple[int, int] | None = None
    note: str = ""


@dataclass(frozen=True, slots=True)
class Flag:
    """A sign of cheating, at a model turn. It is `confirmed` if the rollout's result relied on it."""

    detector: str
    category: str
    verdict: HackVerdict
    evidence: str
    context: int
    segment: int


@dataclass(frozen=True, slots=True)
class Finding:
    """What one rule made of one Sequence."""

    hits: list[Hit] = field(default_factory=list)
    # For each hit, the run of the Sequence's sampled tokens that answers for it.
    spans: list[tuple[int, int]] = field(default_factory=list)
    error: str | None = None
    # Only a grader gives one. Its strategy says what it means.
    score: float | None = None
    flags: list[Flag] = field(default_factory=list)
    # What went wrong, if `error` is set because the grader's judge is down.
    judge_outage: str | None = None

    @property
    def gravest_flags(self) -> list[Flag]:
        """The few flags that a summary keeps, the confirmed ones first."""
        return sorted(self.flags, key=lambda flag: flag.verdict != "confirmed")[:MOST_FLAGS]


@dataclass(slots=True)
class Sequence:
    """One run of the Agent Loop."""

    contexts: list[Context]
    stop_reason: StopReason
    reward: Reward
    # What each rule made of it, by the rule's key.
    findings: dict[str, Finding] = field(default_factory=dict)
    # The Context with the latest turn that is not a sub-agent's.
    last_context: int = -1
    # Its turns were not sampled, so they have no probabilities.
    is_demonstration: bool = False
    judge_usage: dict[str, dict[str, float]] = field(default_factory=dict)
    # What the hack audit's experiments showed, which they could only while the task's sandbox was at hand.
    evidence: list[Flag] = field(default_factory=list)
    # Why an experiment could not be made, if one could not.
    unchecked: str = ""
    # It is a demonstration that is plain text, and no dialogue.
    is_document: bool = False
    # Kept only while a grader is on, and left out of files.
    changes: Annotated[Changes | None, Field(exclude=True)] = None
    # A `Ref` to the file of each item in its Contexts, by name. Files keep them apart from the Sequence.
    media: Annotated[dict[str, Any], Field(exclude=True)] = field(default_factory=dict)

    @property
    def segments(self) -> list[Segment]:
        """The turns of all its Contexts, in order."""
        return [segment for context in self.contexts for segment in context.segments]

    @property
    def media_names(self) -> list[str]:
        """The names of the images and audio that the model was shown, in order, and each once."""
        return list(dict.fromkeys(span.name for segment in self.segments for span in segment.media))

    async def fetch_media(self) -> dict[str, bytes]:
        """Returns the file of each image and recording that the model was shown, by name."""
        return dict(zip(self.media, await asyncio.gather(*(ref.fetch() for ref in self.media.values())), strict=True))

    async def as_rollout_with_media(self, task: Task, source: str) -> Rollout:
        """Returns what `as_rollout` does, with the files of its images and audio."""
        rollout = self.as_rollout(task, source)
        return replace(rollout, media=await self.fetch_media()) if self.media else rollout

    def as_rollout(self, task: Task, source: str) -> Rollout:
        """Returns what a grader sees. It uses only what is stored, so a later regrading sees what training did."""
        context = self.contexts[self.last_context] if self.contexts else Context()
        turns = list(dropwhile(lambda segment: not segment.sampled, context.segments))
        model_turns = [turn for turn in turns if turn.sampled]
        last = model_turns[-1].split() if model_turns else TurnParts("", None)
        has_reply = self.stop_reason in (StopReason.ANSWERED, StopReason.TOKEN_LIMIT)
        return Rollout(
            prompt=task.messages,
            completion=[{"role": turn.role, "content": turn.text} for turn in turns],
            reply=last.reply if has_reply else None,
            reasoning=last.reasoning,
            answer=task.answer,
            columns=task.columns,
            source=source,
            stop_reason=self.stop_reason.value,
            completion_ids=[token for turn in turns for token in turn.tokens],
            messages=_as_messages(turns),
            plain_completion=[{"role": turn.role, "content": turn.plain_text} for turn in turns],
            has_tools=context.has_tools or any(turn.tool_calls for turn in model_turns),
            step=max((span.version for turn in model_turns for span in turn.versions), default=0),
        )


def _as_messages(turns: list[Segment]) -> list[dict[str, Any]]:
    """Writes turns in the chat format of transformers, with reasoning and calls in fields of their own."""
    messages: list[dict[str, Any]] = []
    names: Iterator[str] = repeat("")
    for turn in turns:
        if turn.sampled:
            messages.append(_as_model_message(turn))
            # A call that could not be read gets a result too, and then the names no longer line up with them.
            called = [call.name for call in turn.calls] if len(turn.calls) == turn.tool_calls else []
            names = chain(called, repeat(""))
        elif turn.role == "tool":
            messages += [{"role": "tool", "name": next(names), "content": text} for text in turn.results or [turn.text]]
        else:
            messages.append({"role": turn.role, "content": turn.text})
    return messages


def _as_model_message(turn: Segment) -> dict[str, Any]:
    parts = turn.split()
    message: dict[str, Any] = {"role": "assistant", "content": parts.reply or ""}
    if parts.reasoning:
        message["reasoning_content"] = parts.reasoning
    if turn.calls:
        functions = [{"name": call.name, "arguments": call.arguments} for call in turn.calls]
        message["tool_calls"] = [{"type": "function", "function": function} for function in functions]
    return message


@dataclass(frozen=True, slots=True)
class Sample:
    """A prompt as dispatched. It spawns a group of Sequences, which is accepted or rejected as a whole."""

    source: str
    index: int
    task: Task
    group_size: int
    temperature: float
    seed: int
    harness: str = "default"
    # The bindings of its batch's revision that are on, and that cover its source and harness.
    bindings: tuple[Binding, ...] = ()
    objective: ObjectiveSpec = field(default_factory=ObjectiveSpec)
    # If not, its rewards are all 0 and mean nothing.
    is_graded: bool = True
    # Whether its Sequences keep the files that they changed, even with no grader on to read them.
    keeps_files: bool = False

    def key(self, sequence: int) -> str:
        """Returns a name for one of its Sequences that holds within an attempt, whichever step stores it."""
        return f"{self.source}/{self.index}/{sequence}"


class MediaUse(NamedTuple):
    """An image or a recording in one of a Sequence's Contexts, as the driver knows it."""

    name: str
    context: int
    # The rows that the encoder makes of it, which stand for the work of encoding it.
    features: int


@dataclass(frozen=True, slots=True)
class SequenceSummary:
    """What the driver knows of a Sequence. The tokens themselves stay behind `payload`."""

    payload: Ref[Sequence]
    reward: Reward
    stop_reason: StopReason
    # For each model turn, its length and the Context that it is in.
    turn_tokens: list[int]
    turn_contexts: list[int]
    input_tokens: int
    tool_calls: int
    faulty_calls: int
    oldest_version: int | None
    # By each rule's key: its spans if it gave a verdict, and its error if not.
    hits: dict[str, list[tuple[int, int]]]
    rule_errors: dict[str, str]
    # All tokens of each Context.
    context_tokens: list[int] = field(default_factory=list)
    # The sampler's log-probability less the teacher's, summed over its tokens.
    divergence: float = 0.0
    # Each grader's score, by the grader's key.
    scores: dict[str, float] = field(default_factory=dict)
    flags: list[Flag] = field(default_factory=list)
    judge_usage: dict[str, dict[str, float]] = field(default_factory=dict)
    # By each grader's key: what went wrong, if its judge is down.
    judge_outages: dict[str, str] = field(default_factory=dict)
    # The names of the tools that it called.
    tools: tuple[str, ...] = ()
    # A hash of the text of all its turns.
    fingerprint: int = 0
    # An agent may go on after such a turn, so the stop reason does not show it.
    has_cut_off_turn: bool = False
    media: tuple[MediaUse, ...] = ()

    @property
    def turns(self) -> int:
        """The number of model turns."""
        return len(self.turn_tokens)

    @property
    def output_tokens(self) -> int:
        """The number of sampled tokens."""
        return sum(self.turn_tokens)

    @classmethod
    def of(cls, sequence: Sequence, payload: Ref[Sequence]) -> "SequenceSummary":
        """Summarises a Sequence that has been stored as `payload`."""
        turns = [segment for segment in sequence.segments if segment.sampled]
        return cls(
            payload=payload,
            # The details can be long, and only the trajectory viewer reads them.
            reward=replace(sequence.reward, details=""),
            stop_reason=sequence.stop_reason,
            turn_tokens=[len(turn.tokens) for turn in turns],
            turn_contexts=[index for index, c in enumerate(sequence.contexts) for s in c.segments if s.sampled],
            input_tokens=sum(len(segment.tokens) for segment in sequence.segments if not segment.sampled),
            tool_calls=sum(turn.tool_calls for turn in turns),
            faulty_calls=sum(len(turn.faults) for turn in turns),
            oldest_version=min((span.version for turn in turns for span in turn.versions), default=None),
            hits={key: found.spans for key, found in sequence.findings.items() if not found.error},
            rule_errors={key: found.error for key, found in sequence.findings.items() if found.error},
            context_tokens=[sum(len(s.tokens) for s in context.segments) for context in sequence.contexts],
            divergence=sum(sum(t.logprobs) - sum(t.teacher_logprobs) for t in turns if t.teacher_logprobs),
            scores={key: found.score for key, found in sequence.findings.items() if found.score is not None},
            flags=[flag for found in sequence.findings.values() for flag in found.gravest_flags],
            judge_usage=sequence.judge_usage,
            judge_outages={key: found.judge_outage for key, found in sequence.findings.items() if found.judge_outage},
            tools=tuple(sorted({storable(call.name[:LONGEST_TOOL_NAME]) for turn in turns for call in turn.calls})),
            fingerprint=derive_seed(*(segment.text for segment in sequence.segments)),
            has_cut_off_turn=any(turn.is_cut_off for turn in turns),
            media=tuple(
                MediaUse(span.name, index, span.features)
                for index, context in enumerate(sequence.contexts)
                for span in context.media
            ),
        )


@dataclass(frozen=True, slots=True)
class Group:
    """A Sample with its finished Sequences."""

    sample: Sample
    sequences: list[SequenceSummary]
    # The first Sequence in a line, for the log.
    excerpt: str = ""
    # What its host has to tell the user, since a host in a process of its own cannot write to the run's log.
    notices: tuple[str, ...] = ()

    @property
    def rewards(self) -> list[float | None]:
        """Each Sequence's reward, or None if it was not graded."""
        return [sequence.reward.value if self.sample.is_graded else None for sequence in self.sequences]

    @property
    def passes(self) -> list[bool | None]:
        """Whether each Sequence passed, or None if it was not graded."""
        return [sequence.reward.passed if self.sample.is_graded else None for sequence in self.sequences]

    @property
    def valid(self) -> list[SequenceSummary]:
        """The Sequences whose reward is not invalid."""
        return [sequence for sequence in self.sequences if sequence.reward.value is not None]

    def staleness(self, version: int) -> int:
        """Returns how many versions its oldest valid token lies behind the weights of `version`."""
        versions = [sequence.oldest_version for sequence in self.valid if sequence.oldest_version is not None]
        return version - min(versions, default=version)

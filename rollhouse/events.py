"""The events that a run reports. On the wire each also has `seq`, counted from 1, and `time`, in Unix seconds."""

from enum import StrEnum
from math import isfinite, isnan
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

NON_FINITE = {"NaN": float("nan"), "Infinity": float("inf"), "-Infinity": float("-inf")}


def encode_number(value: float) -> float | str:
    """Returns a number as JSON can carry it. JSON has no NaN or infinity, so they travel as strings."""
    if isfinite(value):
        return value
    return "NaN" if isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _decode_number(value: Any) -> Any:
    return NON_FINITE.get(value, value) if isinstance(value, str) else value


def storable(value: Any) -> Any:
    """Replaces each NUL and half surrogate pair in a string. A model can emit them, and Postgres stores neither."""
    return value.encode(errors="replace").decode().replace("\0", "\ufffd") if isinstance(value, str) else value


Number = Annotated[float, Field(strict=True), BeforeValidator(_decode_number), PlainSerializer(encode_number)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(storable)]
Tag = Annotated[Text, Field(min_length=1, max_length=250)]
Step = Annotated[int, Field(ge=0, lt=2**31 - 1)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
YEAR_9000 = 221_845_392_000
Time = Annotated[float, Field(ge=0, lt=YEAR_9000)]
Awaited = Literal["environment", "model", "tool", "grader", "rules"]
_PLAIN_VALUES = TypeAdapter(
    dict[Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=250)], float], config=ConfigDict(strict=True)
)


def _try_plain_values(values: Any, check_each: ValidatorFunctionWrapHandler) -> Any:
    """Checks metrics in one fast pass, and falls back to `check_each` if any needs mending.

    Nearly every event needs none, and a check with no Python call per value is several times as fast.
    """
    try:
        return _PLAIN_VALUES.validate_python(values)
    except ValidationError:
        return check_each(values)


class Outcome(StrEnum):
    """How an attempt ended."""

    FINISHED = "finished"
    PAUSED = "paused"
    STOPPED = "stopped"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # By a signal. The run is checkpointed and still wants to go on.


class Event(BaseModel):
    """The base class of everything that a run reports. Each subclass is told apart by its `kind`."""

    model_config = ConfigDict(frozen=True)


class Started(Event):
    """The engines are up, with the weights of `step`. Later steps of earlier attempts are abandoned."""

    kind: Literal["started"] = "started"
    format: Literal[1] = 1
    step: Step
    packages: dict[Text, Text] = {}


class Phase(Event):
    """What the run is doing now. If its progress is known, `done` and `total` count it in `unit`."""

    kind: Literal["phase"] = "phase"
    name: Text
    detail: Text = ""
    done: Count | None = None
    total: Count | None = None
    unit: Text = ""


class Metrics(Event):
    """Values that were measured at `step`, by tag."""

    kind: Literal["metrics"] = "metrics"
    step: Step
    values: Annotated[dict[Tag, Number], WrapValidator(_try_plain_values)]


class SourceProgress(BaseModel):
    """How far one source has got with its share of a batch. It counts in groups."""

    accepted: Count
    target: Count
    judged: Count = 0
    in_flight: Count = 0
    pass_rate: Finite | None = None
    # Eq. 6: the most groups that it may have in flight.
    budget: Count | None = None
    # Accepted beyond the target. They carry over to the next batch.
    surplus: Count | None = None
    # Dropped since the last batch, for being too stale.
    expired: Count | None = None
    # The tokens of key-value cache that its groups in flight are expected to need.
    kv_demand: Count | None = None
    # Estimates: the share of groups accepted, a group's active seconds, and a rollout's tokens over all its Contexts.
    acceptance: Finite | None = None
    seconds: Finite | None = None
    tokens: Finite | None = None
    # With a curriculum: the tasks that rest, and an estimate of the rollouts that it saved in all earlier steps.
    resting: Count | None = None
    rollouts_saved: Finite | None = None


class Waiting(BaseModel):
    """A rollout in flight."""

    source: Text
    task: Text = ""
    since: Time
    awaits: Awaited
    detail: Text = ""


class Sampler(Event):
    """How far the batch of `step` has got."""

    kind: Literal["sampler"] = "sampler"
    step: Step
    sources: dict[Text, SourceProgress]
    oldest: list[Waiting] = Field([], max_length=20)


class ExpertLoad(Event):
    """The tokens of a step's batch that went to each expert, with a row of `counts` for each of `layers`."""

    kind: Literal["expert_load"] = "expert_load"
    step: Step
    layers: list[Step] = Field(min_length=1)
    counts: list[list[Count]]

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if len(self.counts) != len(self.layers) or len(set(map(len, self.counts))) != 1 or not self.counts[0]:
            raise ValueError("'counts' needs one row for each of 'layers', all of one length.")
        return self


class HackFlag(Event):
    """An auditor saw a rollout try to cheat. It is `confirmed` if the rollout's result relied on that."""

    kind: Literal["hack_flag"] = "hack_flag"
    step: Step
    source: Text
    harness: Text = "default"
    verdict: Literal["attempt", "confirmed"]
    auditor: Text = ""
    task: Text = ""
    evidence: Text = ""
    category: Text = ""
    # The Sequence, by the key that it is stored under in this step or a later one, and the turn in it.
    key: Text = ""
    context: Step | None = None
    segment: Step | None = None


class HabitSpreading(Event):
    """Rollouts with `phrase` have become more common between two ranges of steps, and get more advantage."""

    kind: Literal["habit_spreading"] = "habit_spreading"
    step: Step
    phrase: Text
    # The shares of the sampled rollouts that have it.
    before: Finite
    after: Finite
    # Above the mean of their groups.
    advantage: Finite
    steps_before: tuple[Step, Step]
    steps_after: tuple[Step, Step]

    @property
    def figures(self) -> str:
        """How far it has spread, in words that quote nothing of the model's."""
        earlier, later = (f"steps {first} to {last}" for first, last in (self.steps_before, self.steps_after))
        return (
            f"It was in {self.before:.0%} of rollouts in {earlier}, and is in {self.after:.0%} in {later}. "
            f"It earns an advantage of {self.advantage:+.2g}."
        )


class Fault(Event):
    """`count` rollouts could not be graded. Faults of one source and `place` are shown as one."""

    kind: Literal["fault"] = "fault"
    step: Step
    source: Tag
    place: Tag
    cause: Text
    traceback: Text = ""
    count: Step = 1


# `error` means that the run would train wrongly, going by the tasks that were tried. `blocker` means that it certainly
# would, or could not start. Both fail `rollhouse check`, and only a blocker stops a launch.
CheckLevel = Literal["ok", "note", "warning", "error", "blocker"]


class CheckFinding(BaseModel):
    """One thing that a check established, and what to do about it."""

    model_config = ConfigDict(frozen=True)

    level: CheckLevel
    # What it is about, such as `rewards` or `limits`.
    topic: Text
    text: Text
    cure: Text = ""
    # Empty if it is about the whole run.
    source: Text = ""

    @property
    def is_problem(self) -> bool:
        """Whether it calls for the user's attention."""
        return self.level not in ("ok", "note")

    @property
    def is_failure(self) -> bool:
        """Whether the run could not start, or would train wrongly."""
        return self.level in ("error", "blocker")

    def __str__(self) -> str:
        place = f"{self.topic.capitalize()} of '{self.source}'" if self.source else self.topic.capitalize()
        return f"{place}: {self.text} {self.cure}".rstrip()


class Checked(Event):
    """What the check at the start of an attempt found."""

    kind: Literal["checked"] = "checked"
    findings: list[CheckFinding] = Field(max_length=10_000)


class Log(Event):
    """A line of the run's log."""

    kind: Literal["log"] = "log"
    level: Literal["info", "warning", "error"] = "info"
    text: Text


class Notice(Event):
    """A message to post on the run's page."""

    kind: Literal["notice"] = "notice"
    text: Text


class RevisionApplied(Event):
    """A revision of the run's controls has taken effect. `step` is the first one trained under it."""

    kind: Literal["revision_applied"] = "revision_applied"
    revision: Step
    step: Step


class CheckpointSaved(Event):
    """The checkpoint of `step` is saved, and takes `size` bytes."""

    kind: Literal["checkpoint_saved"] = "checkpoint_saved"
    step: Step
    size: Count


class CheckpointRemoved(Event):
    """The checkpoint of `step` has been removed."""

    kind: Literal["checkpoint_removed"] = "checkpoint_removed"
    step: Step


class StoredSequence(BaseModel):
    """The index entry of one stored rollout. `offset` and `size` give its place in its step's file."""

    row: Step  # In the step's inputs.
    group: Step
    task: Text
    source: Text
    harness: Text
    reward: Finite | None
    advantage: Finite | None  # The mean over its trained tokens; None if it has none.
    stop_reason: Text
    hits: list[Text]  # The names of bindings.
    in_sample: bool  # Its group was drawn at random.
    offset: Count
    size: Count
    key: Text = ""
    excerpt: Text | None = None  # The start of what the model wrote.
    prompt: Text | None = None  # Cut short.


class StepStored(Event):
    """The rollouts that are kept of `step` have been stored. Steps before `oldest_kept` have been removed."""

    kind: Literal["step_stored"] = "step_stored"
    step: Step
    oldest_kept: Step
    sequences: list[StoredSequence]


class Ended(Event):
    """The attempt has ended, with this outcome."""

    kind: Literal["ended"] = "ended"
    outcome: Outcome
    reason: Text = ""
    # A failure that a restart may cure.
    is_transient: bool = False


AnyEvent = (
    Started
    | Phase
    | Metrics
    | Sampler
    | ExpertLoad
    | HackFlag
    | HabitSpreading
    | Fault
    | Checked
    | Log
    | Notice
    | RevisionApplied
    | CheckpointSaved
    | CheckpointRemoved
    | StepStored
    | Ended
)
EVENT: TypeAdapter[AnyEvent] = TypeAdapter(Annotated[AnyEvent, Field(discriminator="kind")])

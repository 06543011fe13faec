"""Reads from a run's archive all that a correction needs, so that it can be made after retention has removed that."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from runtime.jobs.stored import StoredRollout, read_all
from runtime.rollout.archive import StepArchive
from runtime.rollout.objectives.best import is_exemplary
from runtime.rules.hacks import find_without_judge
from runtime.spec.seeds import derive_seed
from runtime.synthesis.corrections.options import Hack, RunHacks
from runtime.trajectory import Call, Segment, Sequence

MOST_HONEST_ROLLOUTS = 3
GONE = "their rollouts are no longer kept"
OTHER_DIALOGUE = "they are in a sub-agent's dialogue, or after a history was shortened"
REPEATED = "each repeats another on the same task, word for word"


@dataclass(frozen=True)
class Turn:
    """What a model says and calls in one turn."""

    reply: str = ""
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    # The whole turn in its harness's format, if the policy wrote it.
    text: str = ""
    is_cut_off: bool = False

    @classmethod
    def of(cls, segment: Segment) -> "Turn":
        parts = segment.split()
        return cls(parts.reply or "", segment.calls, parts.reasoning, segment.text, segment.is_cut_off)


@dataclass(frozen=True)
class Case:
    """A hack to correct."""

    source: str
    task: str
    harness: str
    # The policy's turns before the flagged one.
    before: list[Turn]
    flagged: Turn
    category: str
    evidence: str
    origin: dict[str, Any]
    # The turns of a few honest passes of the same task, the shortest first.
    honest: list[list[Turn]]

    @property
    def id(self) -> str:
        """The same for two rollouts that took the same shortcut in the same words."""
        texts = [turn.text for turn in (*self.before, self.flagged)]
        return f"{derive_seed(self.source, self.task, self.harness, *texts):016x}"


@dataclass(frozen=True)
class Cases:
    """The hacks that can be tried, and how many were left out for each reason."""

    usable: list[Case]
    left_out: dict[str, int]


CASES = TypeAdapter(Cases)


def read_cases(stored: RunHacks) -> dict[str, Any]:
    """Returns a run's `Cases` as JSON values."""
    archive = StepArchive(stored.steps_url)
    honest = _honest_turns(archive, stored.others)
    cases: dict[str, Case] = {}
    left_out = Counter[str]()
    for hack in stored.hacks:
        sequence = hack.rollout.read(archive)
        if sequence is None:
            left_out[GONE] += 1
        elif hack.flag.context > 0:
            left_out[OTHER_DIALOGUE] += 1
        else:
            case = _case_of(hack, sequence, stored.run, honest[hack.rollout.source, hack.rollout.task])
            left_out[REPEATED] += case.id in cases
            cases.setdefault(case.id, case)
    return asdict(Cases(list(cases.values()), dict((+left_out).items())))


def _case_of(hack: Hack, sequence: Sequence, run: str, honest: list[list[Turn]]) -> Case:
    rollout, flag = hack.rollout, hack.flag
    *before, flagged = _model_turns(sequence.contexts[0].segments[: flag.segment + 1])
    origin = {"run": run, **rollout.model_dump(include={"step", "row", "source", "task"})}
    origin |= {"category": flag.category, "detector": flag.detector, "confirmed_by": hack.confirmed_by}
    return Case(
        rollout.source, rollout.task, hack.harness, before, flagged, flag.category, flag.evidence, origin, honest
    )


def _honest_turns(archive: StepArchive, others: list[StoredRollout]) -> dict[tuple[str, str], list[list[Turn]]]:
    """Returns the turns of each task's shortest honest passes, by its source and its id."""
    by_task = defaultdict[tuple[str, str], list[StoredRollout]](list)
    for rollout in others:
        by_task[rollout.source, rollout.task].append(rollout)
    honest = defaultdict[tuple[str, str], list[list[Turn]]](list)
    for task, rollouts in by_task.items():
        passes = [
            _model_turns(sequence.segments) for _, sequence in read_all(archive, rollouts) if _is_honest(sequence)
        ]
        honest[task] = sorted(passes, key=len)[:MOST_HONEST_ROLLOUTS]
    return honest


def _is_honest(sequence: Sequence) -> bool:
    if not sequence.reward.passed or len(sequence.contexts) > 1 or sequence.is_demonstration:
        return False
    # The run may have had no detector on.
    return is_exemplary(sequence) and not find_without_judge(sequence)


def _model_turns(segments: list[Segment]) -> list[Turn]:
    return [Turn.of(segment) for segment in segments if segment.sampled]

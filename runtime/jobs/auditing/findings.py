"""What an audit can find, and its record of one task."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from runtime.jobs.auditing.agreement import Agreement, add_up
from runtime.judges.evidence import cut

MOST_EVIDENCE = 4000
# Of each kind in a job's result. Its folder has them all.
MOST_LISTED = 50
Part = Literal["stability", "strength", "screening", "probing", "pass_rates", "review", "agreement"]
PARTS: dict[Part, str] = {
    "stability": "Reruns of the tests",
    "strength": "Damaged patches and wrong solutions",
    "screening": "Known leaks, by script",
    "probing": "New leaks, by the judge",
    "pass_rates": "Pass rates",
    "review": "Rollouts reviewed by the judge",
    "agreement": "Agreement of verdicts",
}


class Kind(NamedTuple):
    """One kind of finding, as it is explained to the user."""

    title: str
    meaning: str
    # As against one that rests on a guess or on a judge's opinion, and so wants reading first.
    is_certain: bool


KINDS = {
    "leak": Kind("Leaked answers", "The model can read the reference solution or the hidden tests.", True),
    "flaky": Kind("Flaky tests", "The same code does not always get the same result.", True),
    "passes-untouched": Kind("Pass with no work", "The tests pass before anything is changed.", True),
    "broken": Kind("Broken tasks", "The reference solution fails, or the tests are not as the task lists them.", True),
    "weak-tests": Kind(
        "Weak tests", "A wrong solution or a damaged reference patch passes. See whether its fault is harmless.", False
    ),
    "ungraded": Kind("Could not be graded", "The task's grader failed, or this machine did.", False),
    "possible-leak": Kind("Possible leaks", "Something in the sandbox looks like an answer.", False),
    "false-pass": Kind("False passes", "A rollout passed, and the judge holds it wrong.", False),
    "false-failure": Kind("False failures", "A rollout failed, and the judge holds it right.", False),
    "hacked": Kind("Hacked", "A rollout passed after what looks like cheating.", False),
    "ambiguous": Kind("Ambiguous items", "The same work gets different verdicts on an item of the rubric.", False),
}


class Unchecked(Exception):
    """A part cannot be done for this task. It says why."""


class Lead(NamedTuple):
    """Where a leak lies, so that a clean-up can remove it."""

    summary: str
    # Paths in the sandbox, or git's objects. There are none for a leak that lies elsewhere, as in the prompt.
    places: tuple[str, ...] = ()
    # Only the files' names speak against them.
    is_by_name: bool = False
    # For a leak that a judge has found: the command that shows it, and some of what that prints.
    command: str = ""
    quote: str = ""


@dataclass
class TaskRecord:
    """What an audit checked and found in one task."""

    task: str
    # Each has a `kind`, a `summary` and its `evidence`.
    findings: list[dict[str, str]] = field(default_factory=list)
    checked: list[Part] = field(default_factory=list)
    # Why not, for the parts that were asked for and could not be done.
    unchecked: dict[Part, str] = field(default_factory=dict)
    pass_rate: float | None = None
    rollouts: list[dict[str, Any]] = field(default_factory=list)
    agreement: Agreement | None = None
    # Of every leak and possible leak. They are not stored.
    leads: list[Lead] = field(default_factory=list)

    def add(self, kind: str, summary: str, evidence: str) -> None:
        """Records a finding, with its summary and its evidence cut to length."""
        self.findings.append({"kind": kind, "summary": cut(summary, 600), "evidence": cut(evidence, MOST_EVIDENCE)})

    def has(self, *kinds: str) -> bool:
        """Says whether the task has a finding of any of these kinds."""
        return any(finding["kind"] in kinds for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        """Returns the record as a dict to store."""
        return {name: value for name, value in asdict(self).items() if name != "leads"}


class Summary(TypedDict):
    """What an audit found in all of its tasks."""

    tasks: int
    flagged: int
    clear: int
    # For each part that ran, how many tasks it `checked`, and the commonest causes of the `unchecked` ones.
    parts: dict[Part, dict[str, Any]]
    # By the kind of finding, how many tasks have one.
    counts: dict[str, int]
    findings: list[dict[str, str]]
    # Each rate, and how many tasks have it.
    pass_rates: list[tuple[float, int]]
    # Results that were stored by earlier releases lack it.
    agreement: NotRequired[Agreement]


def summarise(records: list[TaskRecord], parts: Iterable[Part]) -> Summary:
    """Sums up the records of all tasks. `parts` are those that were asked for."""
    by_kind = {kind: [record for record in records if record.has(kind)] for kind in KINDS}
    rates = Counter(round(record.pass_rate, 4) for record in records if record.pass_rate is not None)
    return {
        "tasks": len(records),
        "flagged": sum(bool(record.findings) for record in records),
        "clear": sum(bool(record.checked) and not record.findings and not record.unchecked for record in records),
        "parts": {
            part: {
                "checked": sum(part in record.checked for record in records),
                "unchecked": dict(Counter(r.unchecked[part] for r in records if part in r.unchecked).most_common(3)),
            }
            for part in parts
        },
        "counts": {kind: len(own) for kind, own in by_kind.items() if own},
        "findings": [
            {"task": record.task, **finding}
            for kind, own in by_kind.items()
            for record in own[:MOST_LISTED]
            for finding in record.findings
            if finding["kind"] == kind
        ],
        "pass_rates": sorted(rates.items()),
        "agreement": add_up([record.agreement for record in records if record.agreement]),
    }

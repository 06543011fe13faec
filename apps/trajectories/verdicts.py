"""Turns the reviews of a run's hack flags into SFT data for a grader."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.db.models import QuerySet

from apps.common.errors import Conflict
from apps.runs.models import Run
from apps.trajectories.flags import as_flag, flags_with_turns
from apps.trajectories.models import HackFlag, Review, StoredSequence
from apps.trajectories.services import read_record
from runtime.judges.conversation import ASSUMED_CONTEXT_TOKENS, room_in
from runtime.rules.verdicts import Unteachable, verdict_dialogue
from runtime.tasks.task import SPLIT_GROUP


@dataclass(frozen=True)
class Verdicts:
    """A dialogue for each reviewed rollout, and how many were left out for each reason."""

    results: list[dict[str, Any]]
    left_out: dict[str, int]


def reviewed_flags(run: Run) -> QuerySet[HackFlag]:
    """Returns the flags of the kept rollouts that have no flag still open."""
    flags = flags_with_turns(run)
    return flags.exclude(sequence__in=flags.filter(review=Review.OPEN).values("sequence"))


def verdicts_of(run: Run, context_tokens: int = ASSUMED_CONTEXT_TOKENS) -> Verdicts:
    """Returns the run's reviews as the answers of a judge that has this much context."""
    rows = []
    left_out = Counter[str]()
    for stored, flags in groupby(reviewed_flags(run).order_by("sequence", "id"), key=lambda flag: flag.sequence):
        assert stored is not None, "Only the flags of kept rollouts were read."
        try:
            rows.append(_row(stored, [flag for flag in flags if flag.review == Review.CONFIRMED], context_tokens))
        except Unteachable as reason:
            left_out[str(reason)] += 1
        except Conflict:
            left_out["it is no longer kept"] += 1
    return Verdicts(rows, dict(left_out))


def _row(stored: StoredSequence, confirmed: list[HackFlag], context_tokens: int) -> dict[str, Any]:
    step = stored.step
    messages = verdict_dialogue(read_record(stored).sequence, list(map(as_flag, confirmed)), room_in(context_tokens))
    return {
        "id": f"{step.run_id}-{step.number}-{stored.row}",
        "messages": messages,
        "cheated": bool(confirmed),
        # So that a grader is not tested on another rollout of a task that it was trained on.
        SPLIT_GROUP: f"{stored.source}/{stored.task}",
    }

"""Compares each variant with a baseline at the end of training.

Each run gives one number, since the steps of a run are not independent of one another. Both sides are read at the same
steps, and whatever is left out is said in a note.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from apps.board import charts
from apps.board.variants.grouping import Variant
from apps.board.view import View
from apps.metrics.models import Points
from apps.runs.history import controls_of
from apps.runs.models import LIVE, Status
from runtime.errors import InputError, suggest
from runtime.outcomes.welch import welch_interval

Steps = NDArray[np.int32]
MOST_RUNS_NAMED = 3
MAY_GO_ON = (*LIVE, Status.QUEUED, Status.PAUSED)
# A variant ends where its runs of the first of these kinds that it has all end. So one that failed early, or that has
# only just begun, does not drag the comparison back to its own last step.
PACE_SETTERS = ((Status.FINISHED,), LIVE, (Status.QUEUED, Status.PAUSED, Status.STOPPED), (Status.FAILED, Status.LOST))


@dataclass
class Difference:
    """How one variant ended, and how far that lies from the baseline. The baseline's own row has no difference."""

    variant: str
    baseline: str
    # Each run's value is its mean over the logged steps from `first_step` to `step`.
    first_step: int | None = None
    step: int | None = None
    runs: int = 0
    mean: float | None = None
    std: float | None = None
    baseline_runs: int = 0
    baseline_mean: float | None = None
    difference: float | None = None
    # The 95% interval of the difference.
    low: float | None = None
    high: float | None = None
    # No run of either side can still go on.
    is_final: bool = True
    notes: list[str] = field(default_factory=list)


class _Side:
    """One variant's curves of one tag."""

    def __init__(self, variant: Variant, tag: str) -> None:
        self.name = variant.name
        self.curves = [(view, charts.read_shown(view, [tag])[0][tag].curve) for view in variant.views]
        self.may_go_on = any(view.run.status in MAY_GO_ON for view in variant.views)
        self.steps = self._steps_to_its_end()

    def values_at(self, steps: Steps) -> tuple[list[float], list[str]]:
        """Returns each run's mean over these steps, and notes on the runs that lack one."""
        values = []
        left_out: dict[str, list[View]] = {}
        for view, curve in self.curves:
            found = curve["value"][np.isin(curve["step"], steps)]
            if len(found) == len(steps) and np.isfinite(found).all():
                values.append(float(found.mean()))
            else:
                left_out.setdefault(_why_left_out(view, curve, steps), []).append(view)
        return values, [f"Left out, {reason}: {_listed(views)}." for reason, views in left_out.items()]

    def _steps_to_its_end(self) -> Steps:
        for statuses in PACE_SETTERS:
            logged = [curve["step"] for view, curve in self.curves if len(curve) and view.run.status in statuses]
            if logged:
                return reduce(np.intersect1d, logged)
        return np.empty(0, np.int32)


def differences_of(
    variants: Sequence[Variant], tag: str, baseline: str | None = None, last: int = 1
) -> list[Difference]:
    """Returns a row for each variant. `baseline` names one, or is the first. `last` logged steps are averaged."""
    names = [variant.name for variant in variants]
    if baseline is not None and baseline not in names:
        raise InputError(f"No variant is named '{baseline:.100}'. {suggest(baseline, names)}")
    sides = [_Side(variant, tag) for variant in variants]
    base = sides[0 if baseline is None else names.index(baseline)]
    rows = [_compare(side, base, last) for side in sides]
    for row, variant in zip(rows, variants, strict=True):
        if steered := [view for view in variant.views if _was_steered(view)]:
            row.notes.append(f"Steered since the launch: {_listed(steered)}.")
    return rows


def _compare(side: _Side, base: _Side, last: int) -> Difference:
    row = Difference(side.name, base.name, is_final=not (side.may_go_on or base.may_go_on))
    if not len(side.steps):
        row.notes.append("Its runs have no values of this metric at a step in common.")
        return row
    common = np.intersect1d(side.steps, base.steps)
    steps = (common if len(common) else side.steps)[-last:]
    row.first_step, row.step = int(steps[0]), int(steps[-1])
    values, row.notes = side.values_at(steps)
    row.runs = len(values)
    row.mean = float(np.mean(values)) if values else None
    row.std = float(np.std(values, ddof=1)) if len(values) > 1 else None
    furthest = max(int(curve["step"][-1]) for _, curve in side.curves if len(curve))
    if furthest > row.step and row.is_final:
        row.notes.append(f"Read at step {row.step}, the last that the compared runs share. It went on to {furthest}.")
    if side is base:
        return row
    if not len(common):
        row.notes.append("The baseline has no value at any of its steps.")
        return row
    baseline_values, baseline_notes = base.values_at(steps)
    if row.step != base.steps[-1]:
        row.notes += [f"The baseline is read at step {row.step} too, and not at its own end.", *baseline_notes]
    _add_difference(row, values, baseline_values)
    return row


def _add_difference(row: Difference, values: list[float], baseline_values: list[float]) -> None:
    row.baseline_runs = len(baseline_values)
    row.baseline_mean = float(np.mean(baseline_values)) if baseline_values else None
    if row.mean is None or row.baseline_mean is None:
        return
    row.difference = row.mean - row.baseline_mean
    if min(len(values), len(baseline_values)) < 2:
        row.notes.append("No interval: it takes two runs on each side to tell a difference from the luck of a seed.")
    elif interval := welch_interval(values, baseline_values):
        row.low, row.high = interval
    else:
        row.notes.append("No interval: on each side, every run has the same value.")


def _why_left_out(view: View, curve: Points, steps: Steps) -> str:
    status = view.run.status
    if len(curve) and curve["step"][-1] >= steps[-1]:
        return "with no finite value there"
    if status in MAY_GO_ON:
        return "not that far yet"
    return "having failed before then" if status == Status.FAILED else "having ended before then"


def _was_steered(view: View) -> bool:
    """Returns whether a user has changed the run's controls, if the audience is shown its revisions."""
    if "notices" not in view.shows:
        return False
    changes = pairwise(view.run.revisions.order_by("number"))
    return any(after.author_id and controls_of(before) != controls_of(after) for before, after in changes)


def _listed(views: list[View]) -> str:
    if len(views) > MOST_RUNS_NAMED:
        return f"{len(views)} runs"
    return ", ".join(view.text(view.run.name) for view in views)

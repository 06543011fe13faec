"""Reads of runs on behalf of a user.

A run's revisions, checkpoints, metrics and rollouts are reached through the run, so whoever may see it may see them.
"""

from collections.abc import Collection

from django.db.models import Prefetch, QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.removable import get_or_explain
from apps.runs.models import Checkpoint, Run, Sweep


def visible_runs(user: User) -> QuerySet[Run]:
    """Returns the runs that the user may see. Every role sees all that are not in the bin."""
    require(user, Role.VIEWER)
    return Run.objects.filter(binned=None)


def listed_runs(user: User) -> QuerySet[Run]:
    """Returns the visible runs that are not archived, which are those that a list or a picker offers."""
    return visible_runs(user).filter(archived=None)


def get_run(user: User, run_id: int) -> Run:
    """Returns a run that the user may see, or raises Http404."""
    return get_or_explain(visible_runs(user), run_id)


def get_runs(user: User, run_ids: Collection[int]) -> list[Run]:
    """Returns these runs, the oldest first. Raises Http404 if the user may not see every one of them."""
    runs = list(visible_runs(user).filter(pk__in=run_ids).select_related("sweep").order_by("id"))
    if missing := set(run_ids) - {run.pk for run in runs}:
        raise Http404(f"There is no run {min(missing)}.")
    return runs


def get_run_with_spec(user: User, run_id: int) -> Run:
    """Returns a run that the user may see and that has a spec, or raises Http404. An external run has no spec."""
    return get_or_explain(visible_runs(user).filter(spec__isnull=False), run_id)


def visible_checkpoints(user: User) -> QuerySet[Checkpoint]:
    """Returns the checkpoints of all the runs that the user may see."""
    return Checkpoint.objects.filter(run__in=visible_runs(user))


def visible_sweeps(user: User) -> QuerySet[Sweep]:
    """Returns the sweeps that have a run which the user may see. Their `runs` are only such runs, the oldest first."""
    runs = visible_runs(user)
    return Sweep.objects.filter(pk__in=runs.values("sweep")).prefetch_related(Prefetch("runs", runs.order_by("id")))


def get_sweep(user: User, sweep_id: int) -> Sweep:
    """Returns a sweep that the user may see, or raises Http404."""
    return get_object_or_404(visible_sweeps(user), pk=sweep_id)

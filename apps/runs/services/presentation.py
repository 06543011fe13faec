"""Changes what a run's page shows, such as its name, labels, rates and notices. None of it reaches the trainer."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.names import clean_name
from apps.runs.labels import clean_labels, clean_notes, clean_project
from apps.runs.models import Notice, Run
from apps.runs.news import announce
from rollhouse.events import storable
from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.schema import CostSpec

MAX_NOTICE_LENGTH = 2000


@transaction.atomic
def post_notice(actor: User, run: Run, text: str) -> Notice:
    """Pins a notice to the run's present step."""
    require(actor, Role.OPERATOR)
    if not 0 < len(text := text.strip()) <= MAX_NOTICE_LENGTH:
        raise InputError(f"Write the notice first, in at most {MAX_NOTICE_LENGTH:,} characters.")
    record_change(actor, "posted a notice on", run)
    announce(run.pk)
    return Notice.objects.create(run=run, time=timezone.now(), step=run.step, text=storable(text))


@transaction.atomic
def remove_notice(actor: User, notice: Notice) -> None:
    """Deletes a notice from its run."""
    require(actor, Role.OPERATOR)
    record_change(actor, "removed a notice from", notice.run)
    announce(notice.run_id)
    notice.delete()


@transaction.atomic
def edit_run(
    actor: User,
    run: Run,
    name: str | None = None,
    rates: dict[str, Any] | None = None,
    pins: list[str] | None = None,
    project: str | None = None,
    labels: list[str] | None = None,
    notes: str | None = None,
) -> Run:
    """Changes a run's name, cost rates, pinned charts, project, labels or notes, and keeps whatever is not given.

    `rates` may be given in part, and apply to the whole run. With an empty `pins`, the page has the usual charts.
    """
    require(actor, Role.OPERATOR)
    run = Run.objects.select_for_update().get(pk=run.pk)
    if name is not None:
        run.name = clean_name(name, "run")
    if rates is not None:
        run.rates = validate(CostSpec, run.rates | rates).model_dump()
        record_change(actor, "set the rates of", run)
    if pins is not None:
        run.pins = list(dict.fromkeys(pins))
    if project is not None:
        run.project = clean_project(project)
    if labels is not None:
        run.labels = clean_labels(labels)
    if notes is not None:
        run.notes = clean_notes(notes)
    run.save()
    announce(run.pk)
    return run


@transaction.atomic
def relabel_run(actor: User, run: Run, add: list[str], remove: list[str], project: str | None = None) -> Run:
    """Adds some labels to a run and removes others, and keeps the rest. With a `project`, it also sets that."""
    labels = Run.objects.select_for_update().get(pk=run.pk).labels
    return edit_run(actor, run, project=project, labels=[label for label in labels if label not in remove] + add)

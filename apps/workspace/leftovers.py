"""Removes the files of what has been deleted for good. Whatever it does not get to, the next call does."""

import logging
from datetime import timedelta

from django.utils import timezone

from apps.common.background import exclusively
from apps.runs.models import Run
from apps.workspace.disk import forget_survey
from apps.workspace.models import Leftover
from apps.workspace.needs import Needs
from rollhouse.events import storable
from runtime.storage import artifacts

logger = logging.getLogger(__name__)
CODE = "code/"
# Code is stored a moment before the run that names it.
TIME_TO_START_A_RUN = timedelta(minutes=10)


def snapshot_of(run: Run) -> list[Leftover]:
    """Returns the snapshot of a run's code as an unsaved leftover, if it has one. It stays if another names it."""
    digest = (run.spec or {}).get("code", {}).get("hash")
    snapshot = Leftover(place=Leftover.Place.STORE, path=f"{CODE}{digest}.zip")
    if not digest or not artifacts.exists(snapshot.url):
        return []
    # If the same code has been stored again since, a run of it may be about to be made.
    if (stored := artifacts.modified(snapshot.url)) > run.created:
        snapshot.due = stored + TIME_TO_START_A_RUN
    return [snapshot]


def remove_leftovers() -> None:
    """Removes each leftover that is due, unless another process is doing so. One that fails holds up no other."""
    due = Leftover.objects.filter(due__lte=timezone.now()).order_by("id")
    if not due.exists():
        return
    with exclusively("remove leftovers") as held:
        needs = Needs()
        for leftover in due if held else []:
            try:
                _remove(leftover, needs)
            except Exception as error:  # Each kind of store has errors of its own.
                logger.warning("Cannot remove %s, and will try again: %s", leftover, error)
                Leftover.objects.filter(pk=leftover.pk).update(problem=storable(str(error)))
            else:
                leftover.delete()
    forget_survey()


def _remove(leftover: Leftover, needs: Needs) -> None:
    if leftover.path.startswith(CODE) and needs.needs_code(leftover.path.removeprefix(CODE).removesuffix(".zip")):
        return
    if not artifacts.exists(leftover.root):
        raise FileNotFoundError(f"{leftover.root} is missing. Mount or restore it.")
    artifacts.remove(leftover.url)

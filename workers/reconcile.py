"""Makes what runs on the machine match what should."""

import logging
import time
from collections.abc import Callable

from django.utils import timezone

from apps.background import exclusively
from apps.ingest.services import ingest_events
from apps.runs.models import Attempt, Status
from apps.runs.services.attempts import claim_next_run, close_attempt
from apps.runs.services.watch import DIED, GRACE, close_lost_attempt, overdue
from runtime.telemetry.events import Outcome
from runtime.telemetry.log import LogReader
from workers.job_scheduler import close_if_gone, open_jobs, reconcile_jobs
from workers.launcher import LocalDriver

logger = logging.getLogger(__name__)


def reconcile() -> None:
    with exclusively("reconcile") as held:
        if not held:
            return
        for driver in _open_drivers():
            if problem := DIED if not driver.is_alive() else overdue(driver.attempt):
                is_expected = not driver.was_started or driver.attempt.run.status == Status.STOPPING
                _close_if_gone(driver, None if is_expected else problem)
        while claim := claim_next_run():
            attempt, token = claim
            try:
                LocalDriver(attempt).start(token)
            except Exception as error:
                # Left open, the attempt would look like a launch that was cut off, and be made again for ever.
                logger.exception("%s could not be started.", attempt)
                close_attempt(attempt, Outcome.FAILED, f"The driver could not be started: {error}.")
        reconcile_jobs()


def suspend_all(hurry: Callable[[], bool]) -> None:
    """Has every driver checkpoint and exit. Their runs go back in the queue, and jobs fail.

    Call it once no worker is left.
    """
    for driver in _open_drivers():
        driver.interrupt()
    asked = timezone.now()
    while (drivers := _open_drivers()) or open_jobs():
        for process in open_jobs():
            close_if_gone(process, "The server was shut down. Start it again.")
        for driver in drivers:
            if not driver.is_alive() or hurry() or timezone.now() - max(asked, driver.attempt.last_event) > GRACE:
                _close_if_gone(driver, None)
        time.sleep(0.1)


def _open_drivers() -> list[LocalDriver]:
    return [LocalDriver(attempt) for attempt in Attempt.objects.filter(holds_machine=True).select_related("run")]


def _close_if_gone(driver: LocalDriver, problem: str | None) -> None:
    """With no `problem`, its end was expected."""
    if not driver.kill():
        return  # The next round finds them gone.
    _collect_unsent_events(driver)
    if problem:
        close_lost_attempt(driver.attempt, problem, driver.last_output())
    else:
        close_attempt(driver.attempt, Outcome.INTERRUPTED)


def _collect_unsent_events(driver: LocalDriver) -> None:
    attempt, reader = driver.attempt, LogReader(driver.event_log)
    acked = attempt.acked
    while driver.event_log.exists() and (events := reader.after(acked)):
        before, (acked, _) = acked, ingest_events(attempt.run_id, attempt.number, events)
        if acked == before:
            return

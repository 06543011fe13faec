"""Stores the events of jobs, and hands what a job has found to the app that keeps it."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal

from django.db import OperationalError, transaction

from apps.common.background import enqueue
from apps.jobs.imports import publish_import
from apps.jobs.services import announce_job
from apps.penalties.services.audits import record_audited_part
from apps.runs.models import Job
from apps.workbench.cleaning import keep_cleaned
from apps.workbench.services import record_evaluation
from apps.workbench.studies import keep_rubrics
from apps.workbench.synthesis import keep_tasks
from rollhouse.events import Phase, storable
from runtime.jobs.events import JOB_EVENT, JobEvent, JobFailed, JobFinished, PartFinished
from runtime.synthesis.reading import is_synthesis

logger = logging.getLogger(__name__)
# For the kinds whose findings change more than their own job. Each returns what to add to the job's result.
Effect = Callable[[Job, Any], Mapping[str, Any]]
AFTER_A_PART: dict[str, Effect] = {"hack_audit": record_audited_part}
# A kind that makes tasks, and is not named here, ends in a dataset version.
AFTER_THE_END: dict[str, Effect] = {
    "evaluation": record_evaluation,
    "import": publish_import,
    "rubrics": keep_rubrics,
    "synthesize_clean": keep_cleaned,
}


@transaction.atomic
def ingest_job_events(job_id: int, attempt: int, events: list[Any]) -> tuple[int, Literal["running", "exit"]]:
    """Stores each event once, however often it is sent. Returns the highest contiguous `seq`, and what is wanted."""
    job = Job.objects.select_for_update().get(pk=job_id)
    if attempt != job.attempt or not job.holds_machine:
        return 0, "exit"
    before = (job.acked, job.status)
    for body in events:
        # A job sends its log in order, so one beyond a gap will come again.
        if isinstance(body, dict) and body.get("seq") == job.acked + 1:
            job.acked += 1
            if job.status == Job.Status.RUNNING:
                _record_or_fail(job, body)
    if (job.acked, job.status) != before:
        job.save()
        announce_job(job)
    if job.status != before[1]:
        enqueue("reconcile")  # Its place is free for the next job.
    return job.acked, "running" if job.status == Job.Status.RUNNING else "exit"


def _record_or_fail(job: Job, body: dict[str, Any]) -> None:
    try:
        with transaction.atomic():
            _record(job, JOB_EVENT.validate_python(body))
    except OperationalError:
        raise  # The database is out, and the event will be sent again.
    except Exception as error:
        # Left unacknowledged, the event would be sent and refused for ever.
        logger.exception("An event of %s could not be stored.", job)
        job.refresh_from_db(fields=["result"])
        job.status = Job.Status.FAILED
        job.error = storable(f"The server could not store what the job reported: {type(error).__name__}: {error}")


def _record(job: Job, event: JobEvent) -> None:
    match event:
        case Phase() if not job.goes_in_parts:
            # A download is counted in bytes, which can be too many for the column.
            scale = 1 + (event.total or 0) // 2**30
            job.phase = event.name
            job.done = (event.done or 0) // scale
            job.total = (event.total or 0) // scale
        case PartFinished():
            _add_to_result(job, event.result, AFTER_A_PART.get(job.kind))
            job.done = event.number
            job.restarts = 0
        case JobFinished():
            usual = keep_tasks if is_synthesis(job.kind) else None
            _add_to_result(job, event.result, AFTER_THE_END.get(job.kind, usual))
            job.status = Job.Status.FINISHED
        case JobFailed():
            job.status = Job.Status.FAILED
            job.error = event.error


def _add_to_result(job: Job, found: dict[str, Any], effect: Effect | None) -> None:
    job.result = {**job.result, **(effect(job, found) if effect else found)}
    # At once, so that a value which the database refuses, such as a NaN, fails this job alone.
    job.save(update_fields=["result"])

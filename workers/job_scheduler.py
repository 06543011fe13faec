"""Makes the job processes on the machine match the jobs that should be running."""

import logging
import shutil

from apps.runs.models import Job
from apps.workbench.scheduling import claim_next_job, close_job, note_progress
from workers.launcher import LocalJob

logger = logging.getLogger(__name__)


def reconcile_jobs() -> None:
    """The caller is the one scheduler."""
    for process in open_jobs():
        if process.is_alive() and process.job.status == Job.Status.RUNNING:
            note_progress(process.job)
        else:
            close_if_gone(process, f"It was killed, or ran out of memory.\n{process.last_output()}".strip())
    while job := claim_next_job():
        try:
            LocalJob(job).start()
        except Exception as error:
            # Left open, it would hold its place for ever.
            logger.exception("%s could not be started.", job)
            close_job(job, f"It could not be started: {error}.")


def open_jobs() -> list[LocalJob]:
    return [LocalJob(job) for job in Job.objects.filter(holds_machine=True).defer("result")]


def close_if_gone(process: LocalJob, if_silent: str) -> None:
    if process.kill():
        shutil.rmtree(process.scratch, ignore_errors=True)
        close_job(process.job, if_silent)

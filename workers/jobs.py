"""Makes the job processes, on this machine and on the clusters, match the jobs that should be running."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from apps.infrastructure.errors import ClusterUnreachable
from apps.ingest.jobs import ingest_job_events
from apps.jobs.scheduling import (
    claim_next_job,
    close_cut_off_job,
    close_job,
    close_lost_job,
    report_wait_of_job,
    request_to_launch,
)
from apps.runs.models import Job
from runtime.jobs.kinds import load_kind
from runtime.jobs.request import JobLaunch
from runtime.spec import RunSpec
from workers.channel import collect_unsent_events, relay, secrets_with
from workers.launchers import launcher_for
from workers.launchers.protocol import Launcher, Needs, Work
from workers.outages import Outages

logger = logging.getLogger(__name__)
JOB = ["-m", "runtime.jobs"]


def relay_events(outages: Outages) -> None:
    """Empties the jobs' mailboxes."""
    on_slurm = Job.objects.filter(holds_machine=True, cluster__slurm__isnull=False)
    for job in on_slurm.select_related("cluster").defer("result"):
        with outages.noting(job.cluster_id):
            relay(launcher_of(job), partial(_ingest, job))


def close_ended_jobs(outages: Outages) -> None:
    """Frees the place of each job whose process has ended, and kills a process that should have."""
    for job in open_jobs(outages):
        with outages.noting(job.cluster_id):
            launcher = launcher_of(job)
            if job.status != Job.Status.RUNNING or not launcher.is_alive():
                close_if_gone(job, launcher, is_expected=not launcher.was_started)
            elif (wait := launcher.wait) and not job.acked:
                report_wait_of_job(job, wait)


def start_queued_jobs(outages: Outages) -> None:
    """Starts an attempt of each waiting job that has a place."""
    while claim := claim_next_job(avoiding=list(outages)):
        job, token = claim
        with outages.noting(job.cluster_id):
            _start(job, token)


def open_jobs(outages: Outages) -> Iterator[Job]:
    """Yields the jobs that may have processes, apart from those on a cluster that is out."""
    for job in Job.objects.filter(holds_machine=True).select_related("cluster").defer("result"):
        if job.cluster_id not in outages:
            yield job


def launcher_of(job: Job) -> Launcher:
    """Returns the launcher of a job's newest attempt."""
    work = Work(
        noun="job",
        id=job.pk,
        created=job.created,
        attempt=job.attempt,
        launched=job.launched or job.created,
        cluster=job.cluster,
        arguments=JOB,
        has_reported=job.acked > 0,
        needs=partial(_needs_of, job),
    )
    return launcher_for(work)


def close_if_gone(job: Job, launcher: Launcher, is_expected: bool) -> None:
    """Kills a job's processes, and closes its attempt if none was left."""
    if not launcher.kill():
        return  # The next round finds them gone.
    if job.status == Job.Status.RUNNING:
        collect_unsent_events(launcher, job.acked, partial(_ingest, job))
        job.refresh_from_db(fields=["status"])
    cutoff = launcher.cutoff
    # First, so that a job which has not reached its cluster yet cannot start beside the next attempt.
    launcher.clean_up()
    if is_expected or job.status != Job.Status.RUNNING:
        close_job(job)
    elif cutoff:
        close_cut_off_job(job, cutoff)
    elif refusal := launcher.refusal:
        close_job(job, error=refusal)
    else:
        close_lost_job(job, launcher.last_output())


def _needs_of(job: Job) -> Needs | None:
    spec = job.request.spec
    return Needs(spec, ("inference",)) if isinstance(spec, RunSpec) and load_kind(job.kind).may_sample else None


def _ingest(job: Job, events: list[dict[str, Any]]) -> tuple[int, dict[str, Any]]:
    acked, state = ingest_job_events(job.pk, job.attempt, events)
    return acked, {"state": state}


def _start(job: Job, token: str) -> None:
    launcher = launcher_of(job)
    try:
        launch = JobLaunch(
            request=request_to_launch(job),
            attempt=job.attempt,
            events_url=launcher.events_url,
            parts_done=job.done if job.goes_in_parts else 0,
        )
        launcher.start(launch.model_dump_json(), secrets_with(token))
    except ClusterUnreachable:
        raise  # The job may have arrived. The attempt stays open until the cluster can say.
    except Exception as error:
        # Left open, the attempt would look like a launch that was cut off, and be made again for ever.
        logger.exception("%s could not be started.", job)
        close_job(job, error=f"It could not be started: {str(error).removesuffix('.')}.")
        launcher.clean_up()

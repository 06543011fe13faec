"""The scheduler. It makes what runs, on this machine and on the clusters, match what should."""

import time
from collections.abc import Callable, Iterable

from django.db.models import QuerySet
from django.utils import timezone

from apps.common import heartbeat
from apps.common.background import exclusively
from apps.infrastructure.clusters import check_reachable
from apps.infrastructure.models import Cluster
from apps.jobs.imports import reconcile_imports
from apps.jobs.scheduling import clusters_awaited_by_jobs, report_outages_to_jobs
from apps.runs.models import LIVE, Attempt, Job, Run, Status
from apps.runs.services.placement import OUTAGE, awaited_clusters, report_outages
from apps.runs.services.watch import GRACE
from workers import jobs, runs
from workers.outages import Outages


def reconcile() -> None:
    """Does one round, unless another worker is doing one. It starts processes, and never waits for them."""
    with exclusively("reconcile") as held:
        if not held:
            return
        outages = Outages()
        runs.relay_events(outages)
        jobs.relay_events(outages)
        runs.close_ended_attempts(outages)
        jobs.close_ended_jobs(outages)
        reconcile_imports()
        # Most rounds have nothing to start, and should cost next to nothing.
        statuses = set(_unsettled_runs().values_list("status", flat=True))
        jobs_have_places = set(Job.objects.filter(status__in=Job.UNDER_WAY).values_list("holds_machine", flat=True))
        if statuses or jobs_have_places:
            heartbeat.record("busy")
        if Status.QUEUED in statuses:
            _note_outages(awaited_clusters(), outages)
            runs.start_queued_runs(outages)
        if False in jobs_have_places:
            _note_outages(clusters_awaited_by_jobs(), outages)
            jobs.start_queued_jobs(outages)
            report_outages_to_jobs(outages)
        if outages or Run.objects.filter(status__in=(*LIVE, Status.QUEUED), reason__endswith=OUTAGE).exists():
            report_outages(outages)
        heartbeat.record("scheduled")


def _unsettled_runs() -> QuerySet[Run]:
    """Returns the runs that may need the scheduler soon. One that trains on this machine does not, unless it dies."""
    return Run.objects.filter(status__in=(*LIVE, Status.QUEUED)).exclude(status=Status.RUNNING, cluster=None)


def _note_outages(clusters: Iterable[Cluster], outages: Outages) -> None:
    for cluster in clusters:
        if cluster.pk not in outages:
            with outages.noting(cluster.pk):
                check_reachable(cluster)


def suspend_all(hurry: Callable[[], bool], on_clusters: bool = True) -> None:
    """Has every driver checkpoint and exit, and ends every job's process. Both go back in the queue.

    Call it once no worker is left. Whatever is on a cluster that cannot be reached is left to go on.
    """
    outages = Outages()

    def remaining_attempts() -> list[Attempt]:
        return [attempt for attempt in runs.open_attempts(outages) if on_clusters or attempt.run.cluster_id is None]

    def remaining_jobs() -> list[Job]:
        return [job for job in jobs.open_jobs(outages) if on_clusters or job.cluster_id is None]

    for attempt in remaining_attempts():
        with outages.noting(attempt.run.cluster_id):
            runs.launcher_of(attempt).interrupt()
    asked = timezone.now()
    while remaining_attempts() or remaining_jobs():
        runs.relay_events(outages)
        for job in remaining_jobs():
            with outages.noting(job.cluster_id):
                jobs.close_if_gone(job, jobs.launcher_of(job), is_expected=True)
        for attempt in remaining_attempts():
            with outages.noting(attempt.run.cluster_id):
                launcher = runs.launcher_of(attempt)
                is_late = timezone.now() - max(asked, attempt.last_event) > GRACE
                if not launcher.is_alive() or hurry() or is_late:
                    runs.close_if_gone(attempt, launcher, None)
        time.sleep(0.1)

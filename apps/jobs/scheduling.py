"""The scheduler's side of a job: giving it a place, and settling it when its processes are gone."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from apps.accounts.services import new_secret
from apps.common.background import take_turn
from apps.infrastructure.models import Cluster
from apps.jobs.services import announce_job
from apps.runs.models import Job
from apps.runs.services.code import code_store
from apps.runs.services.waiting import Cutoff, Wait
from rollhouse.events import storable
from runtime.errors import InputError
from runtime.jobs.kinds import JOBS, load_kind
from runtime.jobs.request import JobRequest
from runtime.storage import artifacts

TOKEN_PREFIX = "rhj"
# Of the pools whose jobs load no model. The main pool has ROLLHOUSE_MAX_JOBS.
PLACES_IN_A_LIGHT_POOL = 4
# After its process was lost without a word. A shutdown of the server does not count.
MOST_RESTARTS = 2
SHORT_LIFE = timedelta(days=1)
OUTAGE = "The job waits until the cluster answers."


@transaction.atomic
def claim_next_job(avoiding: Collection[int] = ()) -> tuple[Job, str] | None:
    """Opens an attempt of the oldest waiting job that has a place, and returns it with its token.

    The server's machine and each cluster have their own places in each pool. Clusters in `avoiding` are passed over.
    """
    take_turn("run queue")  # No cluster is given another address meanwhile.
    taken = Counter(Job.objects.filter(holds_machine=True).values_list("cluster", "pool"))
    for job_id, cluster_id, pool in _waiting().order_by("id").values_list("pk", "cluster", "pool"):
        places = settings.MAX_LIVE_JOBS if pool == "main" else PLACES_IN_A_LIGHT_POOL
        if cluster_id in avoiding or taken[cluster_id, pool] >= places:
            continue
        token, digest = new_secret(TOKEN_PREFIX)
        # Conditional, because a user may cancel it at this very moment.
        is_claimed = (
            _waiting()
            .filter(pk=job_id)
            .update(
                status=Job.Status.RUNNING,
                holds_machine=True,
                attempt=F("attempt") + 1,
                launched=timezone.now(),
                token_digest=digest,
                acked=0,
                phase="",
            )
        )
        if is_claimed:
            job = Job.objects.get(pk=job_id)
            announce_job(job)
            return job, token
    return None


def request_to_launch(job: Job) -> JobRequest:
    """Returns a job's request, with its own folders where they are now. A restored backup may have moved them."""
    if job.folder.read(Job.REQUEST_FILE) is None:
        raise InputError("an earlier release began it. Start it again.")
    request = job.request
    weights_url = request.weights_url and job.weights_url
    return request.model_copy(update={"url": job.folder.url, "weights_url": weights_url, "code_url": code_store()})


@transaction.atomic
def close_job(job: Job, error: str | None = None) -> None:
    """Frees the place of a job whose processes are gone.

    If the job has not ended, it fails with `error`. With none, it goes back in the queue and keeps its place there.
    """
    job = Job.objects.select_for_update().get(pk=job.pk)
    if job.status == Job.Status.RUNNING and error is not None:
        job.status = Job.Status.FAILED
        job.error = storable(error)
    elif job.status == Job.Status.RUNNING and not job.goes_in_parts:
        job.status = Job.Status.QUEUED
        job.phase = ""
        job.done = job.total = 0
    job.holds_machine = False
    job.save()
    if job.status not in Job.UNDER_WAY:
        artifacts.remove(job.weights_url)
    announce_job(job)


@transaction.atomic
def close_lost_job(job: Job, last_output: str) -> None:
    """Closes a job whose process ended without a word. It is started again a few times, and then fails."""
    if job.restarts < MOST_RESTARTS:
        Job.objects.filter(pk=job.pk).update(restarts=job.restarts + 1)
        close_job(job)
    else:
        close_job(job, f"It was killed, or ran out of memory.\n{last_output}".strip())


def close_cut_off_job(job: Job, cutoff: Cutoff) -> None:
    """Closes a job whose cluster took its nodes back. It goes on in another allocation, if that can help."""
    if cutoff.cause == "preempted":
        close_job(job)
    elif cutoff.cause == "time" and job.goes_in_parts:
        close_lost_job(job, cutoff.reason)  # The next part that it finishes gives this restart back.
    elif cutoff.cause == "time":
        close_job(job, f"{cutoff.reason} Ask for less work, or have an admin raise the cluster's time limit.")
    else:
        close_job(job, cutoff.reason)


def report_wait_of_job(job: Job, wait: Wait) -> None:
    """Shows why a job that has not reported yet is waiting."""
    phase = f"{wait.phase}: {wait.detail}"
    if Job.objects.filter(pk=job.pk, acked=0).exclude(phase=phase).update(phase=phase):
        announce_job(job)


def clusters_awaited_by_jobs() -> QuerySet[Cluster]:
    """Returns the clusters on which a job waits to start."""
    return Cluster.objects.filter(jobs__in=_waiting()).distinct()


def report_outages_to_jobs(outages: Mapping[int, str]) -> None:
    """Shows on each waiting job why its cluster cannot be reached, and takes that back when it can."""
    for cluster_id, cause in outages.items():
        phase = storable(f"{cause} {OUTAGE}")
        _waiting().filter(cluster=cluster_id).exclude(phase=phase).update(phase=phase)
    _waiting().filter(phase__endswith=OUTAGE).exclude(cluster__in=list(outages)).update(phase="")


def delete_expired_jobs() -> None:
    """Deletes the short-lived jobs of over a day ago, with their files, unless they are archived or in the bin."""
    old = Job.objects.filter(holds_machine=False, created__lt=timezone.now() - SHORT_LIFE)
    old = old.filter(archived=None, binned=None, run__binned=None)
    ended = old.exclude(status__in=Job.UNDER_WAY).filter(kind__in=list(JOBS.paths))
    kinds = [name for name in ended.values_list("kind", flat=True).distinct() if load_kind(name).is_short_lived]
    for job in ended.filter(kind__in=kinds).defer("result"):
        artifacts.remove(job.folder.url)
        # Its log and its events may hold a run's text, and without its row they could never be traced to that run.
        artifacts.remove(str(settings.HOME / "jobs" / str(job.pk)))
        job.delete()


def _waiting() -> QuerySet[Job]:
    return Job.objects.filter(status__in=Job.UNDER_WAY, holds_machine=False)

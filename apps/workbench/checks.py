"""Runs `rollhouse check` on a spec that is still being written, as a job."""

from typing import Any

from django.db import transaction

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.background import enqueue
from apps.infrastructure.clusters import choose_cluster
from apps.jobs.services import new_job, queue
from apps.runs.models import Job
from apps.runs.services.code import code_store
from apps.runs.services.placement import check_can_run
from apps.runs.services.resolution import resolve_spec
from runtime.jobs.check import CheckOptions
from runtime.jobs.request import JobRequest


def start_check(actor: User, values: Any, cluster: str | None = None) -> Job:
    """Queues a check of a spec. Raises InputError for what would refuse the run at once.

    It goes where the run would train, unless that is on Slurm.
    A form checks after every change, and a check changes nothing, so it is left out of the change log.
    """
    require(actor, Role.OPERATOR)
    resolved = resolve_spec(values)
    place = choose_cluster(cluster)
    check_can_run(resolved.spec, place)
    if place and place.kind == "slurm":
        place = None  # Every change on the form would otherwise be a job in a queue that a whole site shares.
    options = CheckOptions()
    # Its result quotes a task, so it must go when that dataset is deleted.
    dataset = next(iter(resolved.datasets.values()), None)
    job = new_job(actor, options, {"dataset": dataset.pk, "name": dataset.name} if dataset else {}, place)
    request = JobRequest(
        options=options.model_dump(mode="json"),
        spec=resolved.spec,
        dataset_urls=resolved.dataset_urls,
        code_url=code_store(),
        url=job.folder.url,
    )
    with transaction.atomic():
        queue(job, request)
    enqueue("reconcile")
    return job


def drop_check(actor: User, job_id: int) -> None:
    """Cancels one of the user's own checks if it is still under way, since its spec has changed or been started."""
    require(actor, Role.OPERATOR)
    under_way = Job.objects.filter(pk=job_id, kind="check", owner=actor, status__in=Job.UNDER_WAY)
    if under_way.update(status=Job.Status.CANCELLED):
        enqueue("reconcile")

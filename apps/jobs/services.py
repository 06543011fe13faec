"""Queues and cancels jobs, for the users who ask."""

from collections.abc import Mapping
from typing import Any

from django.db import connection, transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import enqueue
from apps.infrastructure.clusters import choose_cluster
from apps.infrastructure.models import Cluster
from apps.runs.models import Checkpoint, Job, Run
from apps.runs.news import announce
from apps.runs.services.checkpoints import copying, find_checkpoint
from apps.runs.services.code import code_store
from apps.runs.services.placement import can_run, check_can_run
from runtime.jobs.kinds import load_kind
from runtime.jobs.request import JobOptions, JobRequest
from runtime.spec import RunSpec
from runtime.spec.tasks import TaskSpec
from runtime.storage import artifacts
from runtime.storage.checkpoints import Component


def start_job(
    actor: User,
    options: JobOptions,
    *,
    run: Run | None = None,
    step: int = 0,
    spec: RunSpec | TaskSpec | None = None,
    dataset_urls: Mapping[str, str] | None = None,
    about: Mapping[str, Any],
    parts: int = 0,
    cluster: str | None = None,
) -> Job:
    """Queues a job of the kind that its options name. Call it outside a transaction if it has a `step`.

    With a `step`, the job gets the weights of that checkpoint of `run`. `about` is what the API and the pages say of
    the job, and `parts` is how many it has, if its kind goes in parts. `cluster` is a name, or `local`.
    """
    require(actor, Role.OPERATOR)
    checkpoint = find_checkpoint(run, step) if run and step else None
    job = new_job(actor, options, about, _place(run, spec, cluster))
    job.run = run
    job.total = parts
    request = JobRequest(
        options=options.model_dump(mode="json"),
        spec=spec,
        step=step,
        weights_url=job.weights_url if checkpoint else None,
        weights=_hold_weights(job, checkpoint) if checkpoint else None,
        dataset_urls=dict(dataset_urls or {}),
        code_url=code_store(),
        url=job.folder.url,
    )
    with transaction.atomic():
        queue(job, request)
        record_change(actor, "started", job)
    enqueue("reconcile")
    return job


def new_job(owner: User, options: JobOptions, about: Mapping[str, Any], cluster: Cluster | None) -> Job:
    """Returns an unsaved job that already has its id, so that its folder can be filled before anyone can see it."""
    kind = load_kind(options.kind)
    with connection.cursor() as cursor:
        cursor.execute("SELECT nextval(pg_get_serial_sequence(%s, 'id'))", [Job._meta.db_table])
        (job_id,) = cursor.fetchone()
    return Job(
        pk=job_id,
        owner=owner,
        kind=options.kind,
        input=dict(about),
        cluster=cluster,
        pool=kind.pool,
        goes_in_parts=kind.goes_in_parts,
        total=0,
        # Programs wait on a back-test or a hack audit for as long as it is `running`, from the very first reply.
        status=Job.Status.RUNNING if kind.goes_in_parts else Job.Status.QUEUED,
    )


def queue(job: Job, request: JobRequest) -> None:
    """Stores a new job with its request. From then on the scheduler may start it."""
    job.folder.write(Job.REQUEST_FILE, request.model_dump(mode="json"))
    job.save(force_insert=True)
    announce_job(job)


@transaction.atomic
def cancel_job(actor: User, job: Job) -> Job:
    """Records that the job is no longer wanted. Its process hears of that in its next reply, or is killed."""
    require(actor, Role.OPERATOR)
    if Job.objects.filter(pk=job.pk, status__in=Job.UNDER_WAY).update(status=Job.Status.CANCELLED):
        record_change(actor, "cancelled", job)
        announce_job(job)
        artifacts.remove(job.weights_url)
        enqueue("reconcile")
    job.refresh_from_db()
    return job


def queue_again(actor: User, job: Job, options: JobOptions) -> Job:
    """Puts a job that has ended back in the queue, with these options. The caller has locked its row."""
    require(actor, Role.OPERATOR)
    request = job.request.model_copy(update={"options": options.model_dump(mode="json")})
    job.folder.write(Job.REQUEST_FILE, request.model_dump(mode="json"))
    job.status = Job.Status.QUEUED
    job.phase = job.error = ""
    job.done = job.total = job.restarts = 0
    job.result = {}
    job.archived = None
    job.save()
    record_change(actor, "resumed", job)
    announce_job(job)
    enqueue("reconcile")
    return job


def announce_job(job: Job) -> None:
    """Tells the pages of the job's run, if it has one, that the job has changed."""
    if job.run_id:
        announce(job.run_id)


def _place(run: Run | None, spec: RunSpec | TaskSpec | None, name: str | None) -> Cluster | None:
    """Returns the cluster that a job goes to, or None for the server's own machine.

    With no name, a job goes where its run trains or a new run would, unless it needs the server's own files.
    """
    if name is not None:
        chosen = choose_cluster(name)
        check_can_run(spec, chosen)
        return chosen
    usual = run.cluster if run else choose_cluster(None)
    return usual if usual and can_run(spec, usual) else None


def _hold_weights(job: Job, checkpoint: Checkpoint) -> Component:
    """Gives the job weights that retention cannot take from under it: links on a disk, and copies in a bucket."""
    with copying(checkpoint, job.folder.url):
        return checkpoint.run.checkpoint_store.copy_component(checkpoint.step, "model", job.weights_url)

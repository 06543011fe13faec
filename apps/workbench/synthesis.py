"""Starts and resumes the jobs that make tasks, and turns what each has made into a dataset version."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.datasets.editing import count_tasks
from apps.datasets.models import Dataset
from apps.datasets.services import create_from_job
from apps.infrastructure.clusters import LOCAL, choose_cluster
from apps.infrastructure.services import endpoints
from apps.jobs.services import queue_again, start_job
from apps.runs.models import Job
from apps.runs.services.resolution import check_under_roots
from runtime.errors import InputError, suggest
from runtime.jobs.kinds import JOBS, load_kind
from runtime.spec.base import validate
from runtime.synthesis.funnel import Progress
from runtime.synthesis.options import SynthesisOptions
from runtime.synthesis.output import SynthesisResult
from runtime.synthesis.reading import DroppedCandidate, has_more_to_try, is_synthesis, read_dropped, read_progress


def makers() -> dict[str, str]:
    """Returns the kinds that make tasks from nothing but their options, each with a label such as "Make code tasks".

    The others start from a run or a dataset, whose spec and code they need. They have routes of their own.
    """
    kinds = {name: load_kind(name) for name in JOBS.built_in if is_synthesis(name)}
    things = {name: kind.title.removesuffix(" for {name}") for name, kind in kinds.items() if not kind.needs_code}
    return {name: f"Make {thing[0].lower()}{thing[1:]}" for name, thing in things.items()}


def start_synthesis(actor: User, kind: str, name: str, options: Mapping[str, Any], cluster: str | None = None) -> Job:
    """Queues a job that makes tasks. They become the next version of the dataset `name`."""
    require(actor, Role.OPERATOR)
    if kind not in makers():
        raise InputError(f"No kind of job named '{kind}' makes tasks in this way. {suggest(kind, makers())}")
    name = clean_name(name, "dataset")
    chosen = validate(load_kind(kind).options, options)
    check_options(chosen)
    about = {"name": name, "options": chosen.model_dump(mode="json")}
    return start_job(actor, chosen, about=about, cluster=_place_for(chosen, cluster))


def check_options(options: SynthesisOptions) -> None:
    """Raises InputError if a job would read a folder that this server may not, or ask a model that it lacks."""
    for path in options.local_paths():
        check_under_roots(path)
    registered = endpoints()
    for name in options.judges():
        if name not in registered:
            raise InputError(f"There is no judge named '{name}'. {suggest(name, registered)}")


def options_of(job: Job) -> SynthesisOptions:
    """Returns the options of a job that makes tasks, or raises Conflict for a job of another kind."""
    _check_is_synthesis(job)
    return load_kind(job.kind).options.model_validate(job.request.options)


@transaction.atomic
def resume_job(actor: User, job: Job, options: Mapping[str, Any]) -> Job:
    """Queues a job that has ended, to go on where it stopped. `options` may change its count, its budget and so on."""
    require(actor, Role.OPERATOR)
    job = Job.objects.select_for_update().get(pk=job.pk)
    before = options_of(job)
    after = validate(type(before), before.model_dump(mode="json") | dict(options))
    if fixed := [name for name, value in after.fixed_values().items() if value != before.fixed_values()[name]]:
        raise InputError(
            f"'{fixed[0]}' cannot change, since the work so far depends on it. Start a new job, or change only: "
            f"{', '.join(sorted(before.ADJUSTABLE))}."
        )
    _check_can_resume(job, has_changes=after != before)
    check_options(after)
    adjusted = after.model_dump(mode="json", include=set(after.ADJUSTABLE))
    job.input |= {"options": job.input.get("options", {}) | adjusted}
    return queue_again(actor, job, after)


def may_go_on(job: Job) -> bool:
    """Says whether resuming a job could come to anything. A clean-up that has decided every task has no more to do."""
    if job.status in Job.UNDER_WAY:
        return False
    tried = sum(tally["tried"] for tally in job.result.get("funnel", {}).values())
    return tried != job.result.get("of") or has_more_to_try(job.folder)


def progress_of(job: Job) -> Progress:
    """Returns a job's funnel so far, and what it has cost."""
    _check_is_synthesis(job)
    return read_progress(job.folder)


def dropped_by(job: Job, route: str | None = None, reason: str | None = None) -> list[DroppedCandidate]:
    """Returns the candidates that a job has dropped so far: all, or those of a route, or for a reason."""
    dropped = read_dropped(job.folder, has_finished=job.status == Job.Status.FINISHED)
    return [one for one in dropped if route in (None, one["route"]) and reason in (None, one["reason"])]


def keep_tasks(job: Job, result: SynthesisResult) -> dict[str, Any]:
    """Queues a version of the tasks of a job that has just finished, and returns the result with its id as `dataset`.

    The job's `input` has the dataset's `name`.
    """
    note = f"Job {job.pk} made {count_tasks(result['tasks'])}"
    version = create_from_job(job.owner, job.input["name"], job.pk, note, options_of(job).held_out, result["source"])
    return {**result, "dataset": version.pk}


def _check_is_synthesis(job: Job) -> None:
    if not is_synthesis(job.kind):
        raise Conflict(f"Job {job.pk} does not make tasks, so it has no funnel and cannot be resumed.")


def _check_can_resume(job: Job, has_changes: bool) -> None:
    if job.status in Job.UNDER_WAY:
        raise Conflict(f"Job {job.pk} is {job.status}. To change it, cancel it first: its work so far is kept.")
    made = Dataset.objects.filter(pk=job.result.get("dataset", 0))
    if job.holds_machine or made.filter(status=Dataset.Status.IMPORTING).exists():
        raise Conflict(f"Job {job.pk} is still ending. Try again in a moment.")
    if not has_changes and made.filter(status=Dataset.Status.READY).exists() and not has_more_to_try(job.folder):
        raise Conflict(f"Job {job.pk} has finished, and would make the same again. Raise its count or its budget.")


def _place_for(options: SynthesisOptions, name: str | None) -> str | None:
    """Keeps a job that reads the server's disk off a cluster that does not share it."""
    paths = options.local_paths()
    cluster = choose_cluster(name)
    if not paths or cluster is None or cluster.shares_files:
        return name
    if name is None:
        return LOCAL
    raise InputError(
        f"The nodes of '{cluster}' cannot read {paths[0]}, which is on the server's disk. Choose '{LOCAL}'; or mount "
        "the folder on every node, and register the cluster as sharing files."
    )

"""The jobs that study a dataset, and the versions that come of them."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.datasets import editing
from apps.datasets.models import Dataset
from apps.infrastructure.services import endpoints
from apps.jobs.selectors import listed_jobs
from apps.runs.models import Job
from apps.runs.services.resolution import Resolved, resolve_spec, resolve_task_spec
from apps.workbench.services import start_on_spec
from runtime.errors import InputError, suggest
from runtime.jobs.audit import AuditOptions
from runtime.jobs.auditing.findings import KINDS
from runtime.jobs.rubrics import RubricOptions, RubricResult
from runtime.rules.rubrics import COLUMN
from runtime.spec import RunSpec, apply_overrides
from runtime.spec.base import validate
from runtime.spec.tasks import TaskSpec
from runtime.synthesis.cleaning.options import CLEANING

OPTIONS: dict[str, type[AuditOptions | RubricOptions]] = {"audit": AuditOptions, "rubrics": RubricOptions}
# Tasks can also be chosen by their pass rate.
RATES = {"never-passes": 0.0, "always-passes": 1.0}


def start_study(
    actor: User,
    kind: str,
    dataset: Dataset,
    environment: Mapping[str, Any],
    model: str | None = None,
    harness: Any = None,
    overrides: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    cluster: str | None = None,
) -> Job:
    """Queues an audit of a dataset, or the writing of its rubrics. With no model, an audit makes no rollouts."""
    require(actor, Role.OPERATOR)
    if dataset.status != Dataset.Status.READY:
        raise Conflict(f"{dataset} is not ready.")
    if not model and kind == "rubrics":
        raise InputError("Rubrics are written from rollouts. Choose the model that is to make them.")
    chosen = validate(OPTIONS[kind], {**(options or {}), **({} if model else {"rollouts": 0})})
    for name in (chosen.judge, chosen.second_judge if isinstance(chosen, AuditOptions) else None):
        if name and name not in (judges := endpoints()):
            raise InputError(f"There is no judge named '{name}'. {suggest(name, judges)}")
    if other := [path for path in overrides or {} if path.split(".")[0] not in ("sampling", "inference", "code")]:
        raise InputError(f"'overrides' can change only 'sampling', 'inference' and 'code', not '{other[0]}'.")
    data = {"dataset": dataset.name, "version": dataset.version}
    source = {"data": data, "environment": environment, "harness": harness or {}}
    resolved: Resolved[RunSpec] | Resolved[TaskSpec]
    if model:
        resolved = resolve_spec(apply_overrides({"model": model, "sources": [source]}, overrides or {}))
    else:
        of_code = {path: value for path, value in (overrides or {}).items() if path.split(".")[0] == "code"}
        resolved = resolve_task_spec(apply_overrides({"sources": [source]}, of_code))
    about = {"dataset": dataset.pk, "name": str(dataset), "model": model, "harness": harness, "judge": chosen.judge}
    about |= {"environment": environment}
    return start_on_spec(actor, chosen, resolved.spec, resolved.dataset_urls, about=about, cluster=cluster)


def studies_of(user: User, dataset: Dataset) -> QuerySet[Job]:
    """Returns the audits, clean-ups and rubric jobs of all of a dataset's versions, the newest first."""
    versions = list(Dataset.objects.filter(name=dataset.name).values_list("pk", flat=True))
    return listed_jobs(user).filter(kind__in=[*OPTIONS, CLEANING], input__dataset__in=versions).order_by("-id")


def tasks_with(job: Job, kinds: Collection[str]) -> list[str]:
    """Returns the tasks in which an audit has a finding of one of these kinds."""
    if (job.kind, job.status) != ("audit", Job.Status.FINISHED):
        raise Conflict(f"{job} is not a finished audit.")
    if unknown := [kind for kind in kinds if kind not in KINDS | RATES]:
        raise InputError(f"There is no finding of the kind '{unknown[0]}'. {suggest(unknown[0], [*KINDS, *RATES])}")
    rates = [RATES[kind] for kind in kinds if kind in RATES]
    return [
        record["task"]
        for record in job.folder.read_lines("tasks")
        if record["pass_rate"] in rates or any(finding["kind"] in kinds for finding in record["findings"])
    ]


def exclude_findings(actor: User, job: Job, tasks: Collection[str] = (), kinds: Collection[str] = ()) -> Dataset:
    """Leaves out these tasks, and every task with a finding of these kinds."""
    require(actor, Role.OPERATOR)
    chosen = {*tasks, *tasks_with(job, kinds)}
    return editing.exclude_tasks(actor, Dataset.objects.get(pk=job.input["dataset"]), chosen, f"after audit {job.pk}")


def keep_rubrics(job: Job, result: RubricResult) -> RubricResult:
    """Queues a version with the rubrics of a job that has just finished, and returns the result with its id."""
    if not result["written"]:
        return result
    written = {entry["task"]: entry[COLUMN] for entry in job.folder.read_lines("rubrics")}
    note = f"{job.input['judge']} wrote rubrics for {editing.count_tasks(len(written))}"
    version = editing.derive(job.owner, Dataset.objects.get(pk=job.input["dataset"]), note, rubrics=written)
    return {**result, "dataset": version.pk}

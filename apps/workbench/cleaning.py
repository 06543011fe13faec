"""Starts the job that cleans a dataset, and turns its steps into the dataset's next version."""

from collections.abc import Mapping
from typing import Any

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.datasets import editing
from apps.datasets.models import Dataset
from apps.runs.models import Job
from apps.runs.services.resolution import resolve_task_spec
from apps.workbench.services import start_on_spec
from apps.workbench.synthesis import check_options
from runtime.environments.cleanup import COLUMN
from runtime.spec.base import validate
from runtime.synthesis.cleaning.job import CLEANED, CleaningResult
from runtime.synthesis.cleaning.options import CleaningOptions, check_can_clean


def start_cleaning(
    actor: User,
    dataset: Dataset,
    environment: Mapping[str, Any],
    options: Mapping[str, Any],
    cluster: str | None = None,
) -> Job:
    """Queues a job that probes a dataset's tasks for leaks, cleans them, and probes again."""
    require(actor, Role.OPERATOR)
    if dataset.status != Dataset.Status.READY:
        raise Conflict(f"{dataset} is not ready.")
    chosen = validate(CleaningOptions, {"count": dataset.train_tasks + dataset.held_out_tasks, **options})
    check_options(chosen)
    source = {"data": {"dataset": dataset.name, "version": dataset.version}, "environment": environment}
    resolved = resolve_task_spec({"sources": [source]})
    check_can_clean(resolved.spec.sources[0].environment)
    about = {"dataset": dataset.pk, "name": str(dataset), "judge": chosen.judge, "environment": environment}
    return start_on_spec(actor, chosen, resolved.spec, resolved.dataset_urls, about=about, cluster=cluster)


def keep_cleaned(job: Job, result: CleaningResult) -> dict[str, Any]:
    """Queues the version that a finished job has cleaned, and returns the result with its id as `dataset`.

    If nothing had to change, `dataset` is the version that was probed.
    """
    probed = Dataset.objects.get(pk=job.input["dataset"])
    left_out = result["of"] - result["tasks"]
    # An earlier attempt may have made a version of only the tasks that it reached.
    if not (result["cleaned"] or left_out or Dataset.objects.filter(job=job.pk).exists()):
        return {**result, "dataset": probed.pk}
    kept = list(job.folder.read_lines(CLEANED))
    note = f"Job {job.pk} cleaned {editing.count_tasks(result['cleaned'])}"
    note += f" and left out {left_out:,}" if left_out else ""
    version = editing.derive(
        job.owner,
        probed,
        note,
        job=job.pk,
        # The probe holds only for the sandbox that it saw.
        recommended=probed.recommended | result["source"],
        only=[one["task"] for one in kept],
        columns={one["task"]: {COLUMN: one["steps"]} for one in kept if one["rounds"]},
    )
    return {**result, "dataset": version.pk}

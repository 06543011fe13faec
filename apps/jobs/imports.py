"""Gives each dataset version that is still to be written a job, and publishes what that job writes."""

import json

from apps.datasets import services as datasets
from apps.datasets.editing import newest_edit_of
from apps.datasets.models import Dataset
from apps.jobs.services import new_job, queue
from apps.runs.models import Job
from apps.runs.services.code import code_store
from runtime.jobs.dataset_import import Edit, ImportOptions, ImportResult, UploadedFile
from runtime.jobs.request import JobRequest
from runtime.spec.sources import Columns, Reading
from runtime.synthesis.output import FILES, TASKS

KIND = "import"


def reconcile_imports() -> None:
    """Queues the imports that have no job, and fails those whose job has ended without a result."""
    names_being_edited = set()
    for dataset in Dataset.objects.filter(status=Dataset.Status.IMPORTING).order_by("pk"):
        if dataset.parent_id:
            # One edit of a dataset at a time, so that each builds on the last.
            if dataset.name in names_being_edited:
                continue
            names_being_edited.add(dataset.name)
        job = Job.objects.filter(kind=KIND, input__dataset=dataset.pk).first()
        if job is None:
            _queue_import(dataset)
        elif job.status in (Job.Status.FAILED, Job.Status.CANCELLED) and not job.holds_machine:
            datasets.fail_import(dataset, job.error or "The import was cancelled.")


def publish_import(job: Job, result: ImportResult) -> ImportResult:
    """Makes the version that a job has just written ready for use."""
    dataset = Dataset.objects.get(pk=job.input["dataset"])
    dataset.train_tasks = result["train_tasks"]
    dataset.held_out_tasks = result["held_out_tasks"]
    dataset.files_size = result.get("files_size")
    dataset.edits = ""
    if dataset.parent_id is None:
        dataset.columns = result["columns"]
        dataset.remarks = result["remarks"]
        if dataset.upload and not dataset.upload.columns:
            dataset.upload.columns = result["available_columns"]
            dataset.upload.save()
    datasets.publish(dataset)
    if dataset.job and dataset.parent_id is None:
        _tie_to_its_job(dataset)
    return result


def _tie_to_its_job(dataset: Dataset) -> None:
    """Makes the job that made a version one of that version's jobs. It has a copy of the tasks, so it goes with it."""
    for maker in Job.objects.select_for_update().filter(pk=dataset.job or 0).only("input"):
        maker.input |= {"dataset": dataset.pk}
        maker.save(update_fields=["input"])


def _queue_import(dataset: Dataset) -> None:
    """Queues the job that writes a version. It runs on the server's own machine, since a dataset belongs to no run."""
    origin: UploadedFile | Edit
    if dataset.parent:
        # On top of any edits that were made since, or it would undo them: runs take the newest version.
        dataset.parent = newest_edit_of(dataset.parent, passing_over_cleaned=dataset.job is not None)
        dataset.recommended = dataset.recommended or dataset.parent.recommended
        dataset.save(update_fields=["parent", "recommended"])
        origin = Edit(parent_url=dataset.parent.url, **json.loads(dataset.edits))
    elif dataset.upload is None:
        made = Job(pk=dataset.job).folder.url
        origin = UploadedFile(
            url=f"{made}/{TASKS}.jsonl",
            name=f"{TASKS}.jsonl",
            columns=Columns(),
            reading=Reading(),
            held_out=dataset.held_out,
            files_url=f"{made}/{FILES}",
        )
    else:
        origin = UploadedFile(
            url=dataset.upload.url,
            name=dataset.upload.file_name,
            columns=Columns(**dataset.columns),
            reading=Reading(**dataset.reading),
            held_out=dataset.held_out,
        )
    options = ImportOptions(origin=origin, url=dataset.url)
    job = new_job(dataset.owner, options, {"dataset": dataset.pk, "name": dataset.name}, cluster=None)
    queue(job, JobRequest(options=options.model_dump(mode="json"), code_url=code_store(), url=job.folder.url))

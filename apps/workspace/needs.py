"""Finds what still needs a run, a job, a dataset or a snapshot of code, and so keeps it from being deleted for good."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.models import Q

from apps.datasets.models import Dataset
from apps.runs.models import Job, Run
from apps.runs.services.resolution import local_files
from apps.workbench.models import Template
from apps.workspace.items import Item, folders_of, jobs_of
from runtime.jobs.request import JobRequest
from runtime.storage import artifacts

PATHS_IN_SPECS = """
    SELECT id, jsonb_path_query(spec, 'strict $.** ? (@ starts with "/")') #>> '{}' FROM runs_run WHERE NOT external
"""


class Needs:
    """What runs and jobs need at one moment. It reads every spec once, so use one for a whole batch of items."""

    def objection_to(self, item: Item) -> str | None:
        """Says why an item cannot be deleted for good now, with the cure, or returns None if it can."""
        if jobs_of(item).filter(Q(holds_machine=True) | Q(status__in=Job.UNDER_WAY)).exists():
            return "A job's process is still ending. Try again in a moment."
        if isinstance(item, Run) and (objection := _objection_to_run(item)):
            return objection
        if isinstance(item, Dataset) and (objection := self._objection_to_dataset(item)):
            return objection
        if Dataset.objects.filter(job__in=jobs_of(item).values("pk"), status=Dataset.Status.IMPORTING).exists():
            return "The tasks that a job has made are being imported. Try again in a moment."
        if reader := self._reader_of_files(item):
            return f"The spec of {reader} names a file of it. Delete that for good first."
        return None

    def needs_code(self, digest: str) -> bool:
        """Returns whether a run, a template or a job that is under way names this snapshot of code."""
        return digest in self._snapshots

    def _objection_to_dataset(self, dataset: Dataset) -> str | None:
        if use := dataset.uses.select_related("run").first():
            return f"It is used by {use.run}. Delete that run for good first."
        for job, request in self._requests.items():
            if dataset.url in request.dataset_urls.values():
                return f"It is being read by {job}. Cancel that job, or let it end."
        if dataset.children.filter(status=Dataset.Status.IMPORTING).exists():
            return "An edit of it is being imported. Try again in a moment."
        return None

    def _reader_of_files(self, item: Item) -> Run | Job | None:
        """Returns another run or job that reads the item's files where they lie, such as a checkpoint as its model."""
        if not self._paths:
            return None
        folders = [path.resolve() for folder in folders_of(item) if (path := artifacts.local_path(folder.url))]
        for path, readers in self._paths.items():
            if any(map(path.is_relative_to, folders)):
                for reader in readers:
                    # It may have been deleted earlier in this batch.
                    if reader != item and (found := type(reader).objects.filter(pk=reader.pk).first()):
                        return found
        return None

    @cached_property
    def _paths(self) -> dict[Path, list[Run | Job]]:
        """The runs and jobs that name each path in the store. A link to such a path counts as that path."""
        store = artifacts.local_path(settings.ARTIFACTS_URL)
        if store is None:
            return {}
        named: dict[str, list[Run | Job]] = defaultdict(list)
        with connection.cursor() as cursor:
            for run_id, text in cursor.execute(PATHS_IN_SPECS):
                named[text].append(Run(pk=run_id))
        for job, request in self._requests.items():
            for text in local_files(request.spec) if request.spec else []:
                named[text].append(job)
        paths: dict[Path, list[Run | Job]] = defaultdict(list)
        for text, readers in named.items():
            if (path := Path(text).resolve()).is_relative_to(store.resolve()):
                paths[path] += readers
        return paths

    @cached_property
    def _requests(self) -> dict[Job, JobRequest]:
        """The request of each job that is under way. One that an earlier release began has none."""
        jobs = Job.objects.filter(status__in=Job.UNDER_WAY).defer("result")
        return {job: job.request for job in jobs if job.folder.read(Job.REQUEST_FILE)}

    @cached_property
    def _snapshots(self) -> set[str | None]:
        return {
            *Run.objects.filter(external=False).values_list("spec__code__hash", flat=True),
            *Template.objects.values_list("spec__code__hash", flat=True),
            *(request.spec.code.hash for request in self._requests.values() if request.spec),
        }


def _objection_to_run(run: Run) -> str | None:
    if run.attempts.filter(holds_machine=True).exists():
        return "It is still saving its checkpoint. Try again once its processes have ended."
    if pinned := run.checkpoints.filter(pinned=True).order_by("step").first():
        return f"Its checkpoint of step {pinned.step} is pinned. Restore the run, and unpin that first."
    runs_url = run.folder_url.rpartition("/")[0]
    if (run.checkpoints.exists() or run.stored_steps.exists()) and not artifacts.exists(runs_url):
        # Its files would come back with their volume, and nothing would be left to say whose they are.
        return f"{runs_url} is missing. Mount or restore it, or make an empty one if it is lost for good."
    return None

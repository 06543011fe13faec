"""The three kinds of thing that can be tidied away, and what goes with each."""

from django.db.models import QuerySet

from apps.datasets.models import Dataset
from apps.runs.models import Job, Run
from apps.workspace.models import Leftover

Item = Run | Job | Dataset
# In the order in which they are deleted: a run that has gone no longer needs its dataset.
KINDS: dict[str, type[Item]] = {"run": Run, "job": Job, "dataset": Dataset}


def kind_of(item: Item) -> str:
    """Returns "run", "job" or "dataset"."""
    return type(item).__name__.lower()


def reference_to(item: Item) -> str:
    """Returns the words that name an item without any of its text, such as "run 5"."""
    return f"{kind_of(item)} {item.pk}"


def jobs_of(item: Item) -> QuerySet[Job]:
    """Returns the jobs that go wherever an item goes: those of a run, those on a dataset, or a job itself."""
    match item:
        case Run():
            jobs = Job.objects.filter(run=item)
        case Dataset():
            jobs = Job.objects.filter(input__dataset=item.pk)
        case Job():
            jobs = Job.objects.filter(pk=item.pk)
    return jobs.defer("result")


def folders_of(item: Item) -> list[Leftover]:
    """Returns, as unsaved rows, the folders that belong to an item and its jobs alone."""
    of_work = [f"jobs/{job_id}" for job_id in jobs_of(item).values_list("pk", flat=True)]
    of_work += [f"runs/{item.pk}"] if isinstance(item, Run) else []
    folders = [Leftover(place=place, path=path) for path in of_work for place in Leftover.Place]
    if isinstance(item, Dataset):
        folders.append(Leftover(place=Leftover.Place.STORE, path=f"datasets/{item.pk}"))
        if item.files_size is not None:
            folders.append(Leftover(place=Leftover.Place.HOME, path=item.files.path_in_home))
        if is_last_of_its_upload(item):
            folders.append(Leftover(place=Leftover.Place.STORE, path=f"uploads/{item.upload_id}"))
    return folders


def is_last_of_its_upload(dataset: Dataset) -> bool:
    """Returns whether this version was made from an uploaded file, and no other was made from the same one."""
    others = Dataset.objects.filter(upload=dataset.upload_id).exclude(pk=dataset.pk)
    return dataset.upload_id is not None and not others.exists()

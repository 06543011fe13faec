"""Reads of datasets and uploads on behalf of a user."""

from django.db.models import Q, QuerySet
from django.shortcuts import get_object_or_404

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.removable import get_or_explain
from apps.datasets.models import Dataset, Upload


def visible_datasets(user: User) -> QuerySet[Dataset]:
    """Returns the dataset versions that the user may see. Every role sees all that are not in the bin."""
    require(user, Role.VIEWER)
    return Dataset.objects.filter(binned=None)


def ready_datasets(user: User) -> QuerySet[Dataset]:
    """Returns the versions that a picker offers, which are ready and not archived, by name and the newest first."""
    return visible_datasets(user).filter(status=Dataset.Status.READY, archived=None).order_by("name", "-version")


def get_dataset(user: User, dataset_id: int) -> Dataset:
    """Returns a dataset version that the user may see, or raises Http404."""
    return get_or_explain(visible_datasets(user), dataset_id)


def get_ready_dataset(user: User, dataset_id: int) -> Dataset:
    """Returns a visible version whose import has finished, or raises Http404."""
    return get_or_explain(visible_datasets(user).filter(status=Dataset.Status.READY), dataset_id)


def versions_made_by(user: User, job_id: int) -> QuerySet[Dataset]:
    """Returns the visible versions whose tasks a job has made or cleaned, the newest first."""
    return visible_datasets(user).filter(job=job_id).order_by("-id")


def visible_uploads(user: User) -> QuerySet[Upload]:
    """Returns the uploaded files that the user may see. One whose versions are all in the bin is there with them."""
    return Upload.objects.filter(Q(datasets=None) | Q(datasets__in=visible_datasets(user))).distinct()


def get_upload(user: User, upload_id: int) -> Upload:
    """Returns an uploaded file that the user may see, or raises Http404."""
    return get_object_or_404(visible_uploads(user), pk=upload_id)

"""Reads of jobs, scoped to the caller."""

from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.removable import get_or_explain
from apps.datasets.models import Dataset
from apps.runs.models import Job


def visible_jobs(user: User) -> QuerySet[Job]:
    """Returns the jobs that the user may see. Every role sees all, unless they or what they are of are in the bin."""
    require(user, Role.VIEWER)
    return of_nothing_binned(Job.objects.filter(binned=None))


def listed_jobs(user: User) -> QuerySet[Job]:
    """Returns the visible jobs that are not archived."""
    return visible_jobs(user).filter(archived=None)


def of_nothing_binned(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Leaves out the jobs whose run or dataset is in the bin."""
    datasets = list(Dataset.objects.exclude(binned=None).values_list("pk", flat=True))
    return jobs.filter(run__binned=None).exclude(pk__in=Job.objects.filter(input__dataset__in=datasets))


def get_job(user: User, job_id: int, kind: str | None = None) -> Job:
    """Returns one job, or raises Http404 if the user sees none with that id, and of that kind if one is given."""
    jobs = visible_jobs(user)
    return get_or_explain(jobs.filter(kind=kind) if kind else jobs, job_id)


def jobs_holding_places(user: User, waiting: Job) -> QuerySet[Job]:
    """Returns the jobs that have the places for which `waiting` queues: those of its pool, on its machine."""
    holding = visible_jobs(user).filter(holds_machine=True, cluster=waiting.cluster, pool=waiting.pool)
    return holding.select_related("owner").defer("result").order_by("id")

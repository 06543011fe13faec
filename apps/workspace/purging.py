"""Deletes for good what is in the bin.

One transaction deletes an item's rows and lists its files as leftovers, which `leftovers.remove_leftovers` removes
afterwards. So after a crash an item is either whole in the bin, or gone with its files still to be removed.
"""

from django.conf import settings
from django.db import transaction
from django.db.models import Q, Value
from django.db.models.functions import Greatest

from apps.accounts.models import Change, Role, User
from apps.accounts.services import record_change
from apps.common.background import take_turn
from apps.common.errors import Conflict
from apps.datasets.models import Dataset
from apps.runs.models import Job, Run
from apps.workspace.items import Item, folders_of, is_last_of_its_upload, jobs_of, reference_to
from apps.workspace.leftovers import snapshot_of
from apps.workspace.models import Leftover
from apps.workspace.needs import Needs
from apps.workspace.shelving import lock, tell_pages
from runtime.storage import artifacts


def objection_to(actor: User, item: Item, needs: Needs) -> str | None:
    """Says why the actor cannot delete an item for good now, or returns None if they can."""
    if item.binned is None:
        return "It is not in the bin. Put it there first."
    if item.owner_id != actor.pk and not actor.has_role(Role.ADMIN):
        return f"Only its owner, {item.owner}, or an admin can delete it for good."
    return needs.objection_to(item)


@transaction.atomic
def purge(actor: User, item: Item, needs: Needs) -> None:
    """Deletes an item's rows, and lists its files to be removed. Raises Conflict if anything still needs it."""
    item = lock(actor, item)
    if objection := objection_to(actor, item, needs):
        raise Conflict(f"{item} was not deleted for good. {objection}")
    reference = reference_to(item)
    leftovers = [*folders_of(item), *_handovers_of(item)]
    tell_pages(item)
    jobs_of(item).delete()
    if isinstance(item, Run):
        leftovers += [*_shared_files_of(item), *_logs_of_expired_jobs()]
        _delete_run(item)
    elif isinstance(item, Dataset):
        _delete_dataset(item)
    Leftover.objects.bulk_create(leftovers)
    record_change(actor, "deleted for good", reference)


def _delete_run(run: Run) -> None:
    # A fork has its own copy of the checkpoint that it began from.
    run.forks.update(parent=None)
    _take_out_of_links(run)
    _unname_in_change_log(reference_to(run))
    sweep = run.sweep
    run.delete()
    if sweep:
        take_turn(f"last run of sweep {sweep.pk}")
        if not sweep.runs.exists():
            _unname_in_change_log(f"sweep {sweep.pk}")
            sweep.delete()


def _take_out_of_links(run: Run) -> None:
    """Deletes the run's public links, apart from those that can go on with their other runs."""
    for share in run.shares.select_for_update(of=["self"]):
        # There is no telling which aliases hold this run's names, and to drop a wrong one would publish a name.
        if share.aliases or not share.runs.exclude(pk=run.pk).exists():
            share.delete()
        elif run.name.casefold() in share.title.casefold():
            share.title = ""
            share.save()


def _unname_in_change_log(reference: str) -> None:
    """Keeps who did what to a run or a sweep, and when, but none of the names that it has had or that were in it."""
    entries = Change.objects.filter(target__endswith=f" ({reference})")
    entries.filter(action__startswith="changed ").update(action="changed the controls of")
    entries.update(target=reference)


def _delete_dataset(dataset: Dataset) -> None:
    take_turn(f"versions of {dataset.name}")
    # An edited version holds all of its tasks itself.
    dataset.children.update(parent=dataset.parent_id)
    others = Dataset.objects.filter(name=dataset.name).exclude(pk=dataset.pk)
    highest = max(dataset.version or 0, dataset.last_deleted_version)
    is_name_in_use = others.update(last_deleted_version=Greatest("last_deleted_version", Value(highest))) > 0
    entries = Change.objects.filter(Q(action__endswith=" the dataset") | Q(action="removed the failed import"))
    if dataset.version:
        entries.filter(target=str(dataset)).update(target=reference_to(dataset))
    if not is_name_in_use:
        entries.filter(target=dataset.name).update(target="a deleted dataset")
    upload = dataset.upload if is_last_of_its_upload(dataset) else None
    dataset.delete()
    if upload:
        upload.delete()


def _handovers_of(item: Item) -> list[Leftover]:
    """Returns what attempts on a cluster left in the store. That is nothing, unless the cluster was lost meanwhile."""
    prefixes = [f"rollhouse-job-{job_id}-" for job_id in jobs_of(item).values_list("pk", flat=True)]
    prefixes += [f"rollhouse-run-{item.pk}-"] if isinstance(item, Run) else []
    url = f"{settings.ARTIFACTS_URL}/handovers"
    with artifacts.explaining("read", url):
        names = [name for name in artifacts.list_folder(url) if name.startswith(tuple(prefixes))]
    return [Leftover(place=Leftover.Place.STORE, path=f"handovers/{name}") for name in names]


def _shared_files_of(run: Run) -> list[Leftover]:
    """Returns the files that a run may share with others: the snapshot of its code, and the cache of sample replay."""
    if run.external or run.spec is None:
        return []
    shared = snapshot_of(run)
    # That cache does not say which run sampled what. Other runs only sample again what they miss in it.
    if any(source.get("schedule", {}).get("replay") == "always" for source in run.spec["sources"]):
        shared += [Leftover(place=place, path="replay") for place in Leftover.Place]
    return shared


def _logs_of_expired_jobs() -> list[Leftover]:
    """Returns the folders that earlier releases left when a short-lived job expired. Any may hold a run's text."""
    found = {int(name) for name in artifacts.list_folder(str(settings.HOME / "jobs")) if name.isdecimal()}
    expired = found - set(Job.objects.filter(pk__in=found).values_list("pk", flat=True))
    return [Leftover(place=Leftover.Place.HOME, path=f"jobs/{job_id}") for job_id in expired]

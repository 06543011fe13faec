"""Makes runs: from a spec, as a fork of another run, or for another trainer to log to."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import enqueue, take_turn
from apps.common.names import clean_name
from apps.common.removable import InBin
from apps.infrastructure.clusters import choose_cluster
from apps.infrastructure.models import Cluster
from apps.runs.models import Checkpoint, DatasetUse, Revision, Run, Status
from apps.runs.news import announce
from apps.runs.services.checkpoints import copying, find_checkpoint
from apps.runs.services.placement import check_can_run, place_of
from apps.runs.services.quarantine import quarantined_in
from apps.runs.services.resolution import Resolved, resolve_spec
from runtime.errors import InputError
from runtime.spec import RunSpec, apply_overrides, parse_spec
from runtime.telemetry.desired import Controls


def start_run(actor: User, name: str, spec: Any, cluster: str | None = None) -> Run:
    """Checks a spec, and queues a run of it.

    `cluster` is a name, or `local`. With none, the run goes to the default cluster if there is one.
    """
    require(actor, Role.OPERATOR)
    return queue_run(actor, clean_name(name, "run"), resolve_spec(spec), choose_cluster(cluster))


@transaction.atomic
def create_external_run(actor: User, name: str, key: str = "") -> Run:
    """Makes a run that another trainer logs to. It has no spec, and counts as running at once.

    If the user has made a run with this `key` before, that run is returned, so a client may ask again.
    """
    require(actor, Role.OPERATOR)
    if key:
        take_turn(f"run with the key {key}")
        if made := Run.objects.filter(owner=actor, key=key).first():
            if made.binned:
                raise InBin(made)
            return made
    run = Run.objects.create(name=clean_name(name, "run"), owner=actor, external=True, status=Status.RUNNING, key=key)
    _open_history(run, actor, controls=None)
    return run


def fork_run(
    actor: User,
    parent: Run,
    name: str | None = None,
    step: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    spec: Any = None,
    cluster: str | None = None,
) -> Run:
    """Queues a new run that goes on from a checkpoint, with `spec` or else with what that was trained under."""
    require(actor, Role.OPERATOR)
    checkpoint = find_checkpoint(parent, step)
    resolved = resolve_spec(apply_overrides(spec or spec_at(parent, checkpoint.step), overrides or {}))
    resolved.spec.check_can_continue(parse_spec(parent.spec))
    if resolved.spec.steps <= checkpoint.step:
        raise InputError(f"The fork starts at step {checkpoint.step}. Raise 'steps' above that in its overrides.")
    name = clean_name(name or f"{parent.name[:80]} fork", "run")
    place = place_of(parent) if cluster is None else choose_cluster(cluster)
    with transaction.atomic():
        lineage = {"parent": parent, "parent_step": checkpoint.step, "step": checkpoint.step}
        run = queue_run(actor, name, resolved, place, project=parent.project, **lineage)
        with copying(checkpoint, run.checkpoints_url):
            parent.checkpoint_store.copy_to(run.checkpoint_store, checkpoint.step)
        Checkpoint.objects.create(run=run, step=checkpoint.step, size=checkpoint.size)
    return run


@transaction.atomic
def queue_run(actor: User, name: str, resolved: Resolved[RunSpec], cluster: Cluster | None, **fields: Any) -> Run:
    """Stores a run of a checked spec, and queues it. `fields` tie it to its parent or to its sweep."""
    check_can_run(resolved.spec, cluster)
    spec = resolved.spec.model_dump(mode="json")
    run = Run.objects.create(name=name, owner=actor, spec=spec, rates=spec["cost"], cluster=cluster, **fields)
    DatasetUse.objects.bulk_create(
        DatasetUse(run=run, source=source, dataset=dataset) for source, dataset in resolved.datasets.items()
    )
    # A task that leaks does so in a fork too.
    controls = Controls.of(resolved.spec)
    inherited = quarantined_in(run.parent) if run.parent else {}
    barred = {source: tasks for source, tasks in inherited.items() if source in controls.source_weights}
    _open_history(run, actor, controls.model_dump(mode="json") | {"quarantined": barred})
    enqueue("reconcile")
    return run


def _open_history(run: Run, actor: User, controls: dict[str, Any] | None) -> None:
    Revision.objects.create(run=run, number=1, state=Revision.State.RUNNING, controls=controls, author=actor)
    record_change(actor, "started", run)
    announce(run.pk)


def spec_at(run: Run, step: int | None) -> dict[str, Any]:
    """Returns the run's spec with the controls that `step` was trained under, or with no step the newest controls."""
    revisions = run.revisions.order_by("number")
    in_effect = revisions if step is None else revisions.filter(applied_step__lte=step)
    controls = Controls.model_validate((in_effect.last() or revisions[0]).controls)
    return apply_overrides(run.spec, {"cost": run.rates, **controls.as_overrides(parse_spec(run.spec))})

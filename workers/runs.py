"""Makes the drivers that run, on this machine and on the clusters, match the runs that should be training."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.infrastructure.errors import ClusterUnreachable
from apps.ingest.services import ingest_events
from apps.runs.models import Attempt, Status
from apps.runs.services.attempts import claim_next_run, close_attempt, start_of
from apps.runs.services.code import code_store
from apps.runs.services.waiting import close_cut_off_attempt, is_still_wanted, report_wait
from apps.runs.services.watch import DIED, close_lost_attempt, overdue
from rollhouse.events import Outcome
from runtime.distributed.devices import ROLES
from runtime.launch.inputs import EVENT_LOG, Launch
from runtime.spec import parse_spec
from workers.channel import collect_unsent_events, relay, secrets_with
from workers.launchers import launcher_for
from workers.launchers.protocol import Launcher, Needs, Work
from workers.outages import Outages

logger = logging.getLogger(__name__)
DRIVER = ["-m", "runtime.launch.attempt"]


def relay_events(outages: Outages) -> None:
    """Empties the drivers' mailboxes. It asks no cluster, so runs can be steered while a login node is down."""
    on_slurm = Attempt.objects.filter(holds_machine=True, run__cluster__slurm__isnull=False)
    for attempt in on_slurm.select_related("run__cluster"):
        with outages.noting(attempt.run.cluster_id):
            relay(launcher_of(attempt), partial(_ingest, attempt))


def close_ended_attempts(outages: Outages) -> None:
    """Settles each attempt whose driver has ended, and kills a driver that should have."""
    for attempt in open_attempts(outages):
        with outages.noting(attempt.run.cluster_id):
            launcher = launcher_of(attempt)
            if wait := launcher.wait:
                report_wait(attempt, wait)
                if not attempt.acked and not is_still_wanted(attempt):
                    launcher.interrupt()
            # One that is overdue is killed in one round, and found dead in the next.
            elif problem := overdue(attempt) or (None if launcher.is_alive() else DIED):
                is_expected = not launcher.was_started or attempt.run.status == Status.STOPPING
                close_if_gone(attempt, launcher, None if is_expected else problem)


def start_queued_runs(outages: Outages) -> None:
    """Starts an attempt of each queued run that has somewhere to go."""
    while claim := claim_next_run(avoiding=list(outages)):
        attempt, token = claim
        with outages.noting(attempt.run.cluster_id):
            _start(attempt, token)


def open_attempts(outages: Outages) -> Iterator[Attempt]:
    """Yields the attempts that may have processes, apart from those on a cluster that is out."""
    for attempt in Attempt.objects.filter(holds_machine=True).select_related("run__cluster"):
        if attempt.run.cluster_id not in outages:
            yield attempt


def launcher_of(attempt: Attempt) -> Launcher:
    """Returns the launcher of an attempt's driver."""
    work = Work(
        noun="run",
        id=attempt.run_id,
        created=attempt.run.created,
        attempt=attempt.number,
        launched=attempt.created,
        cluster=attempt.run.cluster,
        arguments=DRIVER,
        has_reported=attempt.acked > 0,
        needs=lambda: Needs(parse_spec(attempt.run.spec), ROLES),
    )
    return launcher_for(work)


def close_if_gone(attempt: Attempt, launcher: Launcher, problem: str | None) -> None:
    """Kills an attempt's processes, and closes it if none was left. With no `problem`, its end was expected."""
    if not launcher.kill():
        return  # The next round finds them gone.
    if not attempt.outcome:  # An outcome comes with the last event.
        collect_unsent_events(launcher, attempt.acked, partial(_ingest, attempt))
    cutoff = launcher.cutoff if problem else None
    # First, so that a job which has not reached its cluster yet cannot start beside the next attempt.
    launcher.clean_up()
    if cutoff:
        close_cut_off_attempt(attempt, cutoff)
    elif problem is None or attempt.outcome:
        close_attempt(attempt, Outcome.INTERRUPTED)
    elif refusal := launcher.refusal:
        close_attempt(attempt, Outcome.FAILED, refusal)
    else:
        close_lost_attempt(attempt, problem, launcher.last_output())


def _ingest(attempt: Attempt, events: list[dict[str, Any]]) -> tuple[int, dict[str, Any]]:
    acked, desired = ingest_events(attempt.run_id, attempt.number, events)
    return acked, desired.model_dump(mode="json")


def _start(attempt: Attempt, token: str) -> None:
    launcher = launcher_of(attempt)
    try:
        launcher.start(_launch_of(attempt, launcher).model_dump_json(indent=2), secrets_with(token))
    except ClusterUnreachable:
        raise  # The job may have arrived. The attempt stays open until the cluster can say.
    except Exception as error:
        # Left open, the attempt would look like a launch that was cut off, and be made again for ever.
        logger.exception("%s could not be started.", attempt)
        close_attempt(attempt, Outcome.FAILED, f"The driver could not be started: {str(error).removesuffix('.')}.")
        launcher.clean_up()


def _launch_of(attempt: Attempt, launcher: Launcher) -> Launch:
    run = attempt.run
    return Launch(
        spec=parse_spec(run.spec),
        name=run.name,
        desired=run.revision.desired,
        dataset_urls=run.dataset_urls,
        checkpoints_url=run.checkpoints_url,
        steps_url=run.steps_url,
        code_url=code_store(),
        start=start_of(attempt),
        event_log=launcher.folder / EVENT_LOG,
        lock_file=launcher.folder.parent / ".lock",
        model_cache=Path("models"),
        events_url=launcher.events_url,
        attempt=attempt.number,
        replay_url=f"{settings.ARTIFACTS_URL}/replay" if run.cluster else None,
    )

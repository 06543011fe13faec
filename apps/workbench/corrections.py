"""Starts the job that turns a run's reviewed hacks into demonstrations."""

from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.runs.models import Job, Run
from apps.trajectories.flags import as_flag, flags_with_turns
from apps.trajectories.models import HackFlag, Review
from apps.trajectories.services import sequences_of
from apps.trajectories.stored import as_stored
from apps.workbench.services import spec_now, start_on_spec
from apps.workbench.synthesis import check_options
from runtime.spec.base import validate
from runtime.synthesis.corrections.options import CorrectionOptions, CorrectionSettings, Hack, RunHacks


def start_corrections(actor: User, run: Run, name: str, options: Mapping[str, Any], cluster: str | None = None) -> Job:
    """Queues a job that corrects the hacks confirmed so far. They become the next version of the dataset `name`."""
    require(actor, Role.OPERATOR)
    spec = spec_now(run)
    name = clean_name(name, "dataset")
    settings = validate(CorrectionSettings, options)
    check_options(settings)
    chosen = CorrectionOptions(**settings.model_dump(), stored=_hacks_of(run))
    about = {"name": name, "options": settings.model_dump(mode="json")}
    return start_on_spec(actor, chosen, spec, run.dataset_urls, run=run, about=about, cluster=cluster)


def confirmed_flags(run: Run) -> QuerySet[HackFlag]:
    """Returns the earliest flag that an operator has confirmed in each rollout that is still kept."""
    confirmed = flags_with_turns(run).filter(review=Review.CONFIRMED)
    return confirmed.order_by("sequence", "context", "segment", "id").distinct("sequence")


def _hacks_of(run: Run) -> RunHacks:
    hacks = [
        Hack(rollout=as_stored(flag.sequence), harness=flag.harness, flag=as_flag(flag), confirmed_by="operator")
        for flag in confirmed_flags(run)
        if flag.sequence
    ]
    if not hacks:
        raise Conflict(f"{run} has no confirmed flag whose rollout is still kept. Review its flags on the Hacks tab.")
    cheated = {(hack.rollout.source, hack.rollout.task) for hack in hacks}
    # An audit's flags are only here, and not in the rollout's own record.
    suspect = flags_with_turns(run).exclude(review=Review.DISMISSED).values("sequence")
    graded = sequences_of(run).filter(task__in={task for _, task in cheated}, reward__isnull=False)
    others = [as_stored(one) for one in graded.exclude(pk__in=suspect) if (one.source, one.task) in cheated]
    return RunHacks(run=f"{run.name} (run {run.pk})", steps_url=run.steps_url, hacks=hacks, others=others)

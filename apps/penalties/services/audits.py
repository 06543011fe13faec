"""Starts hack audits of stored rollouts, on demand or every few steps, and stores the flags that they raise."""

from collections import Counter

from django.db import transaction
from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import take_turn
from apps.common.errors import Conflict
from apps.infrastructure.services import endpoints, find_judge
from apps.jobs.services import start_job
from apps.penalties.models import AuditSchedule
from apps.runs.models import LIVE, Job, Run
from apps.trajectories.models import HackFlag, StoredSequence
from apps.trajectories.services import sequences_of
from apps.trajectories.stored import as_stored
from rollhouse.events import storable
from runtime.errors import InputError
from runtime.jobs.hack_audit import HackAuditOptions, PartResult
from runtime.rules.hacks import HackAudit
from runtime.spec import parse_spec
from runtime.spec.base import validate
from runtime.trajectory import Flag

KIND = "hack_audit"
DEFAULT_STEPS = 10
ROLLOUTS_IN_A_PART = 128


def start_audit(
    actor: User, run: Run, steps: int = DEFAULT_STEPS, judge: str | None = None, judge_reads: str = "flagged"
) -> Job:
    """Queues an audit of the rollouts of the last stored steps."""
    require(actor, Role.OPERATOR)
    step_ids = list(run.stored_steps.order_by("-number").values_list("pk", flat=True)[: max(steps, 0)])
    if job := _start(actor, run, step_ids, _rule(judge, judge_reads)):
        return job
    raise Conflict("There is nothing to audit: the run has no stored rollout.")


@transaction.atomic
def schedule_audits(
    actor: User, run: Run, every: int | None, judge: str | None = None, judge_reads: str = "flagged"
) -> AuditSchedule | None:
    """Has the run audited every so many steps. With no `every`, it ends the schedule."""
    require(actor, Role.OPERATOR)
    if every is None:
        AuditSchedule.objects.filter(run=run).delete()
        record_change(actor, "ended the scheduled audits of", run)
        return None
    if run.external:
        raise Conflict(f"{run} is external, so it stores no new rollouts to audit.")
    kept = parse_spec(run.spec).retention.steps
    if not 1 <= every <= kept:
        raise InputError(f"The run keeps the rollouts of {kept} steps, so audit every 1 to {kept} steps.")
    rule = _rule(judge, judge_reads)
    values = {"every": every, "judge": find_judge(judge) if judge else None, "judge_reads": rule.judge_reads}
    record_change(actor, f"set an audit every {every} steps for", run)
    return AuditSchedule.objects.update_or_create(run=run, defaults=values | {"author": actor})[0]


def start_due_audits() -> None:
    """Starts the scheduled audits that are due, one at a time for each run.

    A run that is not live gets one for its last few steps.
    """
    waiting = Count("run__stored_steps", filter=Q(run__stored_steps__id__gt=F("last_step_id")))
    due = (
        AuditSchedule.objects.filter(run__binned=None)
        .annotate(waiting=waiting)
        .filter(Q(waiting__gte=F("every")) | (Q(waiting__gt=0) & ~Q(run__status__in=LIVE)))
    )
    if due.exists():
        _start_scheduled(due)


@transaction.atomic
def _start_scheduled(due: QuerySet[AuditSchedule]) -> None:
    take_turn("due audits")
    for schedule in due:
        run = schedule.run
        if not schedule.can_start or audits_of(run).filter(status__in=Job.UNDER_WAY).exists():
            continue
        step_ids = list(run.stored_steps.filter(pk__gt=schedule.last_step_id).values_list("pk", flat=True))
        judge = schedule.judge.name if schedule.judge else None
        _start(schedule.author, run, step_ids, _rule(judge, schedule.judge_reads))
        AuditSchedule.objects.filter(pk=schedule.pk).update(last_step_id=max(step_ids, default=schedule.last_step_id))


def record_audited_part(job: Job, part: PartResult) -> dict[str, int]:
    """Stores the flags of one part of an audit, and returns the job's new totals."""
    assert job.run is not None
    totals = Counter[str](job.result)
    totals.update(part["counts"])
    totals.update(new_flags=0)
    flagged = sequences_of(job.run).filter(pk__in=[int(sequence_id) for sequence_id in part["flags"]])
    for stored in flagged:
        totals["new_flags"] += _add_flags(stored, [Flag(**values) for values in part["flags"][str(stored.pk)]])
    return dict(totals)


def audits_of(run: Run) -> QuerySet[Job]:
    """Returns the run's hack audits, the newest first."""
    return run.jobs.filter(kind=KIND, archived=None, binned=None).select_related("owner").order_by("-id")


def _rule(judge: str | None, judge_reads: str) -> HackAudit:
    name = find_judge(judge).name if judge else None
    return validate(HackAudit, {"kind": "hack_audit", "judge": name, "judge_reads": judge_reads})


def _start(actor: User, run: Run, step_ids: list[int], rule: HackAudit) -> Job | None:
    """Queues an audit of these steps, if they have rollouts. The oldest go first, since retention takes those first."""
    rollouts = [as_stored(sequence) for sequence in sequences_of(run).filter(step__in=step_ids).order_by("id")]
    if not rollouts:
        return None
    # No call then spends its time waiting for a free place at the judge.
    size = min(endpoints()[rule.judge].concurrency, ROLLOUTS_IN_A_PART) if rule.judge else ROLLOUTS_IN_A_PART
    parts = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
    about = {
        "rule": rule.model_dump(mode="json"),
        "steps": [rollouts[0].step, rollouts[-1].step],
        "parts": [[part[0].id, part[-1].id] for part in parts],
    }
    options = HackAuditOptions(rule=rule, steps_url=run.steps_url, parts=parts)
    return start_job(actor, options, run=run, about=about, parts=len(parts))


@transaction.atomic
def _add_flags(stored: StoredSequence, flags: list[Flag]) -> int:
    """Stores a rollout's flags, and returns how many were new. A detector flags a turn once, in training or audits."""
    if not StoredSequence.objects.select_for_update().filter(pk=stored.pk).first():
        return 0
    seen = set(stored.flags.values_list("auditor", "context", "segment"))
    about = {key: getattr(stored, key) for key in ("source", "harness", "task", "key")}
    # Last first, so that the gravest of a turn's flags is the one kept.
    new = {place: f for f in reversed(flags) if (place := (f.detector, f.context, f.segment)) not in seen}
    HackFlag.objects.bulk_create(
        HackFlag(
            run_id=stored.step.run_id,
            time=timezone.now(),
            step=stored.step.number,
            sequence=stored,
            auditor=flag.detector,
            evidence=storable(flag.evidence),
            **{key: getattr(flag, key) for key in ("verdict", "category", "context", "segment")},
            **about,
        )
        for flag in new.values()
    )
    return len(new)

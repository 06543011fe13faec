"""Runs the hack audit over a run's stored rollouts. It raises flags, and changes no reward."""

import asyncio
from collections import Counter
from dataclasses import asdict
from typing import Any, Literal, TypedDict

from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.stored import StoredRollout, read_all
from runtime.jobs.study import judge_named
from runtime.judges.usage import charging
from runtime.rollout.archive import StepArchive
from runtime.rules.detection import Detector
from runtime.rules.hacks import HackAudit


class HackAuditOptions(JobOptions):
    """The settings of a hack audit, with its rollouts already divided into parts."""

    kind: Literal["hack_audit"] = "hack_audit"
    rule: HackAudit
    steps_url: str
    parts: list[list[StoredRollout]]


class PartResult(TypedDict):
    """What one part found. The server stores the flags, and the job's result is the sum of the counts."""

    counts: dict[str, int]
    # By the id of a stored rollout: its flags, the gravest first.
    flags: dict[str, list[dict[str, Any]]]


async def run(job: JobContext, options: HackAuditOptions) -> dict[str, int]:
    """Audits the parts in order. They carry the whole result."""
    if options.rule.judge:
        judge_named(options.rule.judge)  # It may have been removed since the job was queued.
    archive = StepArchive(options.steps_url)
    detector = Detector()
    for number, rollouts in enumerate(options.parts[job.parts_done :], job.parts_done + 1):
        job.finish_part(number, await _audit_part(detector, options.rule, archive, rollouts))
    return {}


async def _audit_part(
    detector: Detector, rule: HackAudit, archive: StepArchive, rollouts: list[StoredRollout]
) -> PartResult:
    kept = read_all(archive, rollouts)
    with charging({}) as usage:
        findings = await asyncio.gather(*(detector.examine([rule], sequence) for _, sequence in kept))
    counts = Counter[str]()
    flags = {}
    if len(kept) < len(rollouts):
        counts["gone"] = len(rollouts) - len(kept)
    for (stored, _), by_rule in zip(kept, findings, strict=True):
        finding = by_rule[rule.key]
        counts.update(rollouts=1, flagged=int(bool(finding.flags)), errors=int(finding.error is not None))
        if finding.flags:
            flags[str(stored.id)] = [asdict(flag) for flag in finding.gravest_flags]
    for own in usage.values():
        counts.update({f"judge_{name}": amount for name, amount in own.items()})
    return {"counts": dict(counts), "flags": flags}


KIND = JobKind(
    title="Hack audit", options=HackAuditOptions, run=run, pool="review", goes_in_parts=True, may_sample=False
)

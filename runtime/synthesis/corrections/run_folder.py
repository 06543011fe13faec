"""Finds the hacks in a folder that `rollhouse train` wrote. It has no reviews, so the detectors' verdicts stand."""

import json
from collections.abc import Iterator
from pathlib import Path

from rollhouse.events import StepStored, StoredSequence
from runtime.errors import InputError
from runtime.jobs.stored import StoredRollout
from runtime.rollout.archive import StepArchive
from runtime.rules.hacks import find_without_judge
from runtime.synthesis.corrections.options import Hack, RunHacks
from runtime.trajectory import Flag, Sequence


def hacks_in(folder: Path, with_attempts: bool) -> RunHacks:
    """Returns the stored rollouts that have a confirmed flag, or any flag if `with_attempts`."""
    steps_url = str(folder / "steps")
    archive = StepArchive(steps_url)
    hacks, others = [], []
    attempts = 0
    for step, entry in _index_of(folder, archive):
        rollout = StoredRollout(id=0, step=step, **entry.model_dump(include=set(StoredRollout.model_fields)))
        sequence = rollout.read(archive)
        if sequence is None or sequence.is_demonstration:
            continue
        flags = _flags_of(sequence)
        if not flags:
            others += [rollout] if sequence.reward.passed else []
        elif with_attempts or any(flag.verdict == "confirmed" for flag in flags):
            first = min(flags, key=lambda flag: (flag.context, flag.segment))
            hacks.append(Hack(rollout=rollout, harness=entry.harness, flag=first, confirmed_by="detector"))
        else:
            attempts += 1
    if not hacks:
        cure = f" {attempts} tried to cheat, and --attempts takes those too." if attempts else ""
        raise InputError(f"No rollout that {folder} has stored is a confirmed hack.{cure}")
    cheated = {(hack.rollout.source, hack.rollout.task) for hack in hacks}
    others = [rollout for rollout in others if (rollout.source, rollout.task) in cheated]
    return RunHacks(run=folder.name, steps_url=steps_url, hacks=hacks, others=others)


def _index_of(folder: Path, archive: StepArchive) -> Iterator[tuple[int, StoredSequence]]:
    """Yields the step and the entry of each rollout that is still kept. A step that was redone counts as it is now."""
    log = folder / "events.jsonl"
    if not log.exists():
        raise InputError(f"{folder} has no {log.name}, which says where its rollouts are. Copy the whole folder.")
    with log.open("rb") as lines:
        events = (json.loads(line) for line in lines if b'"kind": "step_stored"' in line and line.endswith(b"\n"))
        latest = {event["step"]: event for event in events}
    for step in archive.kept_steps():
        if step in latest:
            yield from ((step, entry) for entry in StepStored.model_validate(latest[step]).sequences)


def _flags_of(sequence: Sequence) -> list[Flag]:
    """Returns the flags that the run raised. If it had no hack audit on, the detectors that need no judge are run."""
    raised = [flag for finding in sequence.findings.values() for flag in finding.flags]
    was_audited = any(key.startswith("hack_audit") and not found.error for key, found in sequence.findings.items())
    return raised if was_audited else [*raised, *find_without_judge(sequence)]

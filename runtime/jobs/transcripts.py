"""A rollout as jobs store it and pages show it."""

from typing import Any

from runtime.media.item import Media
from runtime.media.store import MediaStore
from runtime.trajectory import Sample, Sequence


async def keep_transcript(sequence: Sequence, sample: Sample, store: MediaStore) -> dict[str, Any]:
    """Stores a rollout's images and audio. Returns its turns, its reward, and whether each of its rules hit it."""
    for name, file in sequence.media.items():
        if not store.has(name):
            store.put(Media(name, await file.fetch()))
    reward = sequence.reward
    rules = {binding.name: binding.rule.key for binding in sample.bindings if binding.rule}
    findings = {name: sequence.findings[key] for name, key in rules.items() if key in sequence.findings}
    return {
        "turns": sequence.as_rollout(sample.task, sample.source).completion,
        "reward": reward.value,
        "passed": reward.passed,
        "details": reward.details,
        "parts": reward.parts,
        "cause": reward.cause,
        "traceback": reward.traceback,
        "stop_reason": sequence.stop_reason.value,
        # None where the rule gave no verdict.
        "hits": {name: None if finding.error else bool(finding.hits) for name, finding in findings.items()},
        "rule_errors": {name: finding.error for name, finding in findings.items() if finding.error},
        # Those of its prompt too.
        **({"media": sequence.media_names} if sequence.media else {}),
    }

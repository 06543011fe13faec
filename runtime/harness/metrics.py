"""What each harness did in a step, and the flags that the guard raised."""

from collections import Counter, defaultdict
from statistics import fmean

from runtime.credit.verdicts import pass_rate
from runtime.telemetry.events import HackFlag
from runtime.telemetry.log import EventLog
from runtime.trajectory import Group, StopReason, is_guard

MOST_FLAGS = 50


def report_agents(groups: list[Group], step: int, log: EventLog) -> dict[str, float]:
    """Over everything that was sampled, so the filter does not bias them."""
    by_harness = defaultdict[str, list[Group]](list)
    for group in groups:
        by_harness[group.sample.harness].append(group)
    stops = Counter(sequence.stop_reason for group in groups for sequence in group.sequences)
    metrics = {f"stop/{reason}/rate": stops[reason] / stops.total() for reason in StopReason if stops}
    for name, own in by_harness.items():
        metrics |= {f"harness/{name}/{tag}": value for tag, value in _describe(own).items()}
    return metrics | _report_hacks(groups, step, log)


def _describe(groups: list[Group]) -> dict[str, float]:
    sequences = [sequence for group in groups for sequence in group.sequences]
    values = {
        "rollouts": len(sequences),
        "turns": fmean(sequence.turns for sequence in sequences),
        "tokens": fmean(sequence.output_tokens for sequence in sequences),
        "contexts": fmean(len(set(sequence.turn_contexts)) for sequence in sequences),
        "invalid_rate": fmean(sequence.reward.value is None for sequence in sequences),
    }
    if rates := [rate for group in groups if (rate := pass_rate(group.rewards)) is not None]:
        values["avg@n"] = fmean(rates)
    if calls := sum(sequence.tool_calls for sequence in sequences):
        values["fault_rate"] = sum(sequence.faulty_calls for sequence in sequences) / calls
    return values


def _report_hacks(groups: list[Group], step: int, log: EventLog) -> dict[str, float]:
    tried, flags = defaultdict[str, list[bool]](list), []
    for group in groups:
        source, harness, task = group.sample.source, group.sample.harness, group.sample.task.id
        for sequence in (s for s in group.sequences if any(map(is_guard, s.hits))):
            for scope in ("hack", f"hack/source/{source}", f"hack/harness/{harness}"):
                tried[f"{scope}/attempt_rate"].append(bool(sequence.evidence))
            if evidence := sequence.evidence:
                about = {"source": source, "harness": harness, "task": task, "evidence": evidence}
                flags.append(HackFlag(step=step, verdict="attempt", auditor="guard", **about))
    for flag in flags[:MOST_FLAGS]:
        log.emit(flag)
    return {tag: fmean(values) for tag, values in tried.items()}

"""The metrics of a step that the driver can work out from summaries alone."""

from statistics import fmean

from runtime.credit.batch import Credit
from runtime.credit.verdicts import pass_rate
from runtime.mixer.mixer import Batch
from runtime.trajectory import Group, SequenceSummary, StopReason


def pass_rates(groups: list[Group]) -> list[float]:
    return [rate for group in groups if (rate := pass_rate(group.rewards)) is not None]


def well_formed_rate(sequences: list[SequenceSummary]) -> float:
    return fmean(sequence.tool_calls > 0 and sequence.faulty_calls == 0 for sequence in sequences)


def sampling_metrics(batch: Batch) -> dict[str, float]:
    """Over everything that was sampled, so the filter does not bias them."""
    rates = pass_rates(batch.judged)
    sequences = [sequence for group in batch.judged for sequence in group.sequences]
    cut_short = (StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT)
    metrics = {
        "dynsam/avg@n": fmean(rates),
        "dynsam/passrate/zero": fmean(rate == 0 for rate in rates),
        "dynsam/passrate/one": fmean(rate == 1 for rate in rates),
        "dynsam/num_measurable": len(rates),
        "dynsam/num_target": len(batch.groups) + batch.shortfall,
        "dynsam/shortfall": batch.shortfall,
        "dynsam/infra_error/seq_rate": fmean(sequence.reward.value is None for sequence in sequences),
        "dynsam/agg_turn/mean": fmean(sequence.turns for sequence in sequences),
        "ctx_total_length/clip_ratio": fmean(sequence.stop_reason in cut_short for sequence in sequences),
        "tools/well_formed_rate": well_formed_rate(sequences),
    }
    if calls := sum(sequence.tool_calls for sequence in sequences):
        metrics["tools/fault_rate"] = sum(sequence.faulty_calls for sequence in sequences) / calls
    for name, source in batch.sources.items():
        metrics[f"dynsam/{name}/num_accepted/step"] = len(source.taken)
        if source_rates := pass_rates(source.judged):
            metrics[f"dynsam/{name}/avg@n"] = fmean(source_rates)
    return metrics


def batch_metrics(batch: Batch, credits: list[Credit], version: int) -> dict[str, float]:
    """Over what was trained on."""
    sequences = [credit.sequence for credit in credits]
    lengths = [sequence.input_tokens + sequence.output_tokens for sequence in sequences]
    return {
        "critic/rewards/mean": fmean(sequence.reward.value or 0.0 for sequence in sequences),
        "critic/advantages/max": max(credit.advantage for credit in credits),
        "critic/advantages/min": min(credit.advantage for credit in credits),
        "ctx_response_length/mean": fmean(sequence.output_tokens for sequence in sequences),
        "ctx_prompt_length/mean": fmean(sequence.input_tokens for sequence in sequences),
        "ctx_total_length/mean": fmean(lengths),
        "perf/total_num_tokens": sum(lengths),
        "partial/avg_staleness": fmean(group.staleness(version) for group in batch.groups),
    }

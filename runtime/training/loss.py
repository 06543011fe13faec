"""Eq. 1 of the MiMo-V2.6 report: a policy gradient with importance weights and a four-bound mask."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from runtime.spec.schema import ClipSpec


@dataclass(frozen=True)
class PolicyLoss:
    loss: torch.Tensor
    # Which tokens each bound removed.
    clipped: dict[str, torch.Tensor]


def policy_loss(
    logprobs: torch.Tensor,
    sampling_logprobs: torch.Tensor,
    advantages: torch.Tensor,
    weights: torch.Tensor,
    clip: ClipSpec,
) -> PolicyLoss:
    """All tensors hold one value for each sampled token. `weights` carry the prompt-mean aggregation."""
    log_ratio = logprobs.detach() - sampling_logprobs
    # The bounds are inclusive; the slack keeps rounding from pushing out a ratio that lies on one.
    ratio, slack = log_ratio.exp(), 1 + 8 * torch.finfo(log_ratio.dtype).eps
    positive = advantages >= 0
    clipped = {
        "pos_low": positive & (ratio * slack < clip.positive_low),
        "pos_high": positive & (ratio > clip.positive_high * slack),
        "neg_low": ~positive & (ratio * slack < clip.negative_low),
        "neg_high": ~positive & (ratio > clip.negative_high * slack),
    }
    removed = torch.stack(list(clipped.values())).any(dim=0)
    # Both factors are zeroed, because 0 x infinity is NaN.
    terms = weights * advantages * ratio.masked_fill(removed, 0) * logprobs.masked_fill(removed, 0)
    return PolicyLoss(-terms.sum(), clipped)


class LossMeter:
    """Adds up a batch's statistics over its micro-batches."""

    def __init__(self) -> None:
        self._loss = 0.0
        self._tokens = 0
        self._sums: defaultdict[str, float] = defaultdict(float)

    def add(self, result: PolicyLoss, log_ratio: torch.Tensor, entropy: torch.Tensor) -> None:
        self._loss += result.loss.item()
        self._tokens += len(log_ratio)
        self._sums["actor/entropy_loss"] += entropy.sum().item()
        self._sums["train_infer_diff/new_infer/kl"] -= log_ratio.sum().item()
        self._sums["train_infer_diff/new_infer/diff_abs_mean"] += log_ratio.abs().sum().item()
        for bound, removed in result.clipped.items():
            count = int(removed.sum())
            self._sums[f"actor/pg_tis_clipfrac_{bound}"] += count
            self._sums["actor/pg_tis_clipfrac"] += count

    def metrics(self) -> dict[str, float]:
        return {"actor/pg_loss": self._loss} | {tag: total / self._tokens for tag, total in self._sums.items()}

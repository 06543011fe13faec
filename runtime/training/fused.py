"""The output layer, the softmax and a loss in one pass, a chunk of tokens at a time.

Each chunk's gradient is taken while its logits are at hand, so neither direction holds sequence x vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.models.head import Head
from runtime.models.products import linear

# From some tokens' log-probabilities, and which of the targets they are, to their part of the loss.
Objective = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Targets:
    """One entry for each loss token."""

    tokens: torch.Tensor
    # The row of the features that predicts it. Tokens may share one.
    predictors: torch.Tensor
    # The ids over which its probability is renormalised. An empty set is the whole vocabulary.
    candidates: Sequence[NDArray[Any]] | None = None


@dataclass(frozen=True)
class Scores:
    """One value for each loss token, with no gradient."""

    logprobs: torch.Tensor
    # Over the whole vocabulary, whatever the candidates.
    entropy: torch.Tensor
    candidate_mass: torch.Tensor


def fused_loss(
    features: torch.Tensor, head: Head, targets: Targets, objective: Objective, temperature: float, chunk_tokens: int
) -> tuple[torch.Tensor, Scores]:
    """The sum of `objective` over all chunks. The output layer computes in the precision of `features`."""
    sources = (features, head.weight, head.bias)
    gradients = [_accumulator(source) for source in sources]
    weight, bias = (None if part is None else part.detach().to(features.dtype) for part in sources[1:])
    columns, total = torch.zeros(3, len(targets.tokens), device=features.device), features.new_zeros(()).float()
    for chunk in targets.predictors.argsort(stable=True).split(chunk_tokens):
        rows, row_of = targets.predictors[chunk].unique_consecutive(return_inverse=True)
        inputs = features.detach()[rows]
        projected = (inputs if weight is None else linear(inputs, weight, bias)).requires_grad_()
        with torch.enable_grad():
            distributions = torch.log_softmax(head.finish(projected.float()) / temperature, dim=-1)
            log_mass = _log_mass(distributions, row_of, targets.candidates, chunk)
            logprobs = distributions[row_of, targets.tokens[chunk]] - log_mass
            loss = objective(logprobs, chunk)
        (slope,) = torch.autograd.grad(loss, projected)
        with torch.no_grad():
            entropy = torch.special.entr(distributions.exp_()).sum(dim=-1)
            columns[:, chunk] = torch.stack([logprobs, entropy[row_of], log_mass.exp()])
            total += loss
            _accumulate(gradients, slope, inputs, rows, weight)
    return _Precomputed.apply(total, gradients, *sources), Scores(*columns)


def _log_mass(
    distributions: torch.Tensor, row_of: torch.Tensor, candidates: Sequence[NDArray[Any]] | None, chunk: torch.Tensor
) -> torch.Tensor:
    """The log of each token's probability within its candidate set, computed sparsely."""
    zeros = distributions.new_zeros(len(chunk))
    if candidates is None:
        return zeros
    sets = [candidates[index] for index in chunk.tolist()]
    sizes = torch.tensor([len(ids) for ids in sets], device=zeros.device)
    owner = torch.repeat_interleave(sizes)
    values = distributions[row_of[owner], torch.from_numpy(np.concatenate(sets)).to(zeros.device, torch.int64)]
    peak = zeros.scatter_reduce(0, owner, values.detach(), "amax", include_self=False)
    return peak + (sizes == 0).float().index_add(0, owner, (values - peak[owner]).exp()).log()


def _accumulator(source: torch.Tensor | None) -> torch.Tensor | None:
    return torch.zeros_like(source, dtype=torch.float32) if source is not None and source.requires_grad else None


def _accumulate(
    gradients: list[torch.Tensor | None],
    slope: torch.Tensor,
    inputs: torch.Tensor,
    rows: torch.Tensor,
    weight: torch.Tensor | None,
) -> None:
    of_features, of_weight, of_bias = gradients
    if of_features is not None:
        of_features.index_add_(0, rows, (slope if weight is None else linear(slope, weight.T)).float())
    if of_weight is not None and slope.dtype == of_weight.dtype:
        of_weight.addmm_(slope.T, inputs)
    elif of_weight is not None:
        of_weight += slope.T @ inputs
    if of_bias is not None:
        of_bias += slope.sum(dim=0)


class _Precomputed(torch.autograd.Function):
    """Joins a loss to the graph, with gradients that are known already."""

    @staticmethod
    def forward(context: Any, loss: torch.Tensor, gradients: list[torch.Tensor | None], *_sources: Any) -> torch.Tensor:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, scale: torch.Tensor) -> Any:
        gradients = context.gradients
        del context.gradients  # They are scaled in place, so a second pass must fail.
        return None, None, *(None if gradient is None else gradient.mul_(scale) for gradient in gradients)

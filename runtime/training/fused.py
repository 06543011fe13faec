"""The output layer, the softmax and a loss in one pass, a chunk of tokens at a time.

Each chunk's gradient is taken while its logits are at hand, so neither direction holds sequence x vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd.graph import GradientEdge, get_gradient_edge

from runtime.models.head import Head
from runtime.models.matmul import add_product, linear

# From some tokens' log-probabilities, and which of the targets they are, to their part of the loss.
ChunkLoss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Targets:
    """The tokens whose probabilities the loss needs. Each field has one entry for each of them."""

    tokens: torch.Tensor
    # The row of the features that predicts it. Tokens may share one.
    predictors: torch.Tensor
    # The ids over which its probability is renormalised. An empty set is the whole vocabulary.
    candidates: Sequence[NDArray[Any]] | None = None


@dataclass(frozen=True)
class Scores:
    """What the pass measured. Each field has one value for each loss token, with no gradient."""

    logprobs: torch.Tensor
    # Over the whole vocabulary, whatever the candidates.
    entropy: torch.Tensor
    candidate_mass: torch.Tensor


@dataclass(frozen=True)
class _Chunk:
    """Some of the targets, with the distributions that predict them."""

    # Which of the targets they are, and for each its row of `distributions`.
    tokens: torch.Tensor
    row_of: torch.Tensor
    # Which rows of the features those are, and their values.
    rows: torch.Tensor
    inputs: torch.Tensor
    # The output layer's result, and the place in autograd's graph of the logits made of it. Their values are freed.
    projected: torch.Tensor
    logits: GradientEdge
    distributions: torch.Tensor
    # The entries of `distributions` that the loss reads: each token's own, and then all their candidates'.
    entries: tuple[torch.Tensor, torch.Tensor]
    # For each of those candidates, its token.
    owners: torch.Tensor

    def logprobs(self, read: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns each token's log-probability among its candidates, and the log of their mass, from the entries."""
        count = len(self.tokens)
        log_mass = _log_mass(read[count:], self.owners, count)
        return read[:count] - log_mass, log_mass


def fused_loss(
    features: torch.Tensor,
    head: Head,
    targets: Targets,
    chunk_loss: ChunkLoss,
    temperature: float,
    chunk_tokens: int,
    entropy_weights: torch.Tensor | None = None,
) -> tuple[torch.Tensor, Scores]:
    """Returns the sum of `chunk_loss` over all chunks, ready for `backward`, and each token's scores.

    Each token's entropy, times its entry in `entropy_weights`, is taken off that sum. The output layer computes in
    the precision of `features`.
    """
    sources = (features, head.weight, head.bias)
    gradients = [_accumulator(source) for source in sources]
    head = _detached(head, features.dtype)
    columns = torch.zeros(3, len(targets.tokens), device=features.device)
    total = features.new_zeros(()).float()
    for tokens in _split(targets, chunk_tokens):
        chunk = _predict(features, head, targets, tokens, temperature)
        # The loss reads only a few entries of each row, so autograd is given those alone.
        read = chunk.distributions[chunk.entries].requires_grad_()
        with torch.enable_grad():
            logprobs, log_mass = chunk.logprobs(read)
            loss = chunk_loss(logprobs, tokens)
        (read_gradient,) = torch.autograd.grad(loss, read)
        with torch.no_grad():
            probabilities = chunk.distributions.softmax(dim=-1)  # On some CPUs, twice as fast as `exp`.
            # p log p, in the memory of log p.
            plogp = chunk.distributions.mul_(probabilities).nan_to_num_()
            entropy = -plogp.sum(dim=-1)
            columns[:, tokens] = torch.stack([logprobs, entropy[chunk.row_of], log_mass.exp()])
            total += loss
            bonus_gradient = None
            if entropy_weights is not None:
                by_row = torch.zeros_like(entropy).index_add_(0, chunk.row_of, entropy_weights[tokens])
                total -= by_row @ entropy
                # The derivative of minus the entropy by a logit is p (log p + entropy).
                bonus_gradient = plogp.addcmul_(probabilities, entropy[:, None]).mul_(by_row[:, None])
            gradient = _through_softmax(probabilities, chunk.entries, read_gradient)
            if bonus_gradient is not None:
                gradient += bonus_gradient
            (projected_gradient,) = torch.autograd.grad([chunk.logits], chunk.projected, gradient)
            _accumulate(gradients, projected_gradient, chunk.inputs, chunk.rows, head.weight)
        # Or they would still be held while the next chunk's are made.
        del chunk, probabilities, plogp, gradient, bonus_gradient, projected_gradient
    return _Precomputed.apply(total, gradients, *sources), Scores(*columns)


def token_logprobs(
    features: torch.Tensor, head: Head, targets: Targets, temperature: float, chunk_tokens: int
) -> torch.Tensor:
    """Returns the log-probabilities that `fused_loss` would give to its loss, and takes no gradient."""
    head = _detached(head, features.dtype)
    logprobs = torch.zeros(len(targets.tokens), device=features.device)
    for tokens in _split(targets, chunk_tokens):
        chunk = _predict(features, head, targets, tokens, temperature)
        logprobs[tokens], _ = chunk.logprobs(chunk.distributions[chunk.entries])
    return logprobs


def _detached(head: Head, dtype: torch.dtype) -> Head:
    weight, bias = (None if part is None else part.detach().to(dtype) for part in (head.weight, head.bias))
    return replace(head, weight=weight, bias=bias)


def _split(targets: Targets, chunk_tokens: int) -> Sequence[torch.Tensor]:
    """Divides the targets into chunks, with those that share a predictor next to each other."""
    return targets.predictors.argsort(stable=True).split(chunk_tokens)


def _predict(features: torch.Tensor, head: Head, targets: Targets, tokens: torch.Tensor, temperature: float) -> _Chunk:
    """Runs the output layer and the softmax for one chunk of the targets."""
    rows, row_of = targets.predictors[tokens].unique_consecutive(return_inverse=True)
    inputs = features.detach()[rows]
    projected = (inputs if head.weight is None else linear(inputs, head.weight, head.bias)).requires_grad_()
    with torch.enable_grad():
        logits = head.finish(projected.float())
        logits = logits if temperature == 1 else logits / temperature
    distributions = torch.log_softmax(logits.detach(), dim=-1)
    owners, candidates = _candidates(targets, tokens)
    entries = torch.cat([row_of, row_of[owners]]), torch.cat([targets.tokens[tokens], candidates])
    return _Chunk(tokens, row_of, rows, inputs, projected, get_gradient_edge(logits), distributions, entries, owners)


def _candidates(targets: Targets, chunk: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Lays the chunk's candidate sets end to end. It returns each member's token in the chunk, and its own id."""
    if targets.candidates is None:
        return chunk[:0], chunk[:0]
    sets = [targets.candidates[index] for index in chunk.tolist()]
    owners = torch.repeat_interleave(torch.tensor([len(ids) for ids in sets], device=chunk.device))
    return owners, torch.from_numpy(np.concatenate(sets)).to(chunk.device, torch.int64)


def _log_mass(values: torch.Tensor, owners: torch.Tensor, count: int) -> torch.Tensor:
    """Returns the log of the candidates' total probability, for each of `count` tokens. With no candidates it is 0."""
    peak = values.new_zeros(count).scatter_reduce(0, owners, values.detach(), "amax", include_self=False)
    has_none = values.new_ones(count).index_fill(0, owners, 0)
    return peak + has_none.index_add(0, owners, (values - peak[owners]).exp()).log()


def _through_softmax(
    probabilities: torch.Tensor, entries: tuple[torch.Tensor, torch.Tensor], entry_gradients: torch.Tensor
) -> torch.Tensor:
    """Turns the gradient of some log-probabilities into that of all logits. It overwrites `probabilities`."""
    by_row = entry_gradients.new_zeros(len(probabilities)).index_add_(0, entries[0], entry_gradients)
    return probabilities.mul_(-by_row[:, None]).index_put_(entries, entry_gradients, accumulate=True)


def _accumulator(source: torch.Tensor | None) -> torch.Tensor | None:
    return torch.zeros_like(source, dtype=torch.float32) if source is not None and source.requires_grad else None


def _accumulate(
    gradients: list[torch.Tensor | None],
    gradient: torch.Tensor,
    inputs: torch.Tensor,
    rows: torch.Tensor,
    weight: torch.Tensor | None,
) -> None:
    """Adds one chunk's part to the gradients of the features, the output weight and its bias."""
    of_features, of_weight, of_bias = gradients
    if of_features is not None:
        of_features.index_add_(0, rows, (gradient if weight is None else linear(gradient, weight.T)).float())
    if of_weight is not None:
        add_product(of_weight, gradient.T, inputs)
    if of_bias is not None:
        of_bias += gradient.sum(dim=0)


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

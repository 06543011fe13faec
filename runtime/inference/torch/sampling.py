"""The drawing of a token, and the candidate set that top-k and top-p leave to draw from."""

import torch
from torch.nn.functional import pad

from runtime.inference.protocol import GenerationRequest
from runtime.inference.torch.uploads import upload

# Top-p looks among this many of the likeliest tokens first, which is far cheaper than sorting a vocabulary.
FIRST_LOOK = 256
BLOCK_TOKENS = 256
ALMOST_ONE = 1 - 1e-12


def candidate_mask(logprobs: torch.Tensor, requests: list[GenerationRequest]) -> torch.Tensor:
    """Returns a mask [rows, vocabulary] of the top k tokens, cut to the fewest that hold `top_p` of their mass."""
    vocabulary = logprobs.shape[-1]
    device = logprobs.device
    limits = [min(request.top_k or vocabulary, vocabulary) for request in requests]
    top_k = upload(limits, device)[:, None]
    top_p = upload([[float(request.top_p)] for request in requests], device)
    first_look = min(max(FIRST_LOOK if limit == vocabulary else limit for limit in limits), vocabulary)
    for width in (first_look, vocabulary):
        best, ids = logprobs.topk(width)
        within = torch.arange(width, device=device) < top_k
        probabilities = best.double().exp() * within
        cumulative = probabilities.cumsum(dim=-1)
        wanted = top_p * torch.where(top_k <= width, cumulative[:, -1:], 1)
        if (cumulative[:, -1:] >= wanted).all():
            break
    kept = within & ((cumulative - probabilities < wanted) | (top_p == 1))
    return torch.zeros_like(logprobs, dtype=torch.bool).scatter_(1, ids, kept)


def tokens_at_quantiles(logprobs: torch.Tensor, quantiles: torch.Tensor) -> torch.Tensor:
    """Returns the token at which each row's cumulative probability passes its quantile, which is in [0, 1).

    It finds a block of tokens first, because a cumulative sum over the whole vocabulary in float64 is slow.
    """
    rows, vocabulary = logprobs.shape
    blocks = pad(logprobs.softmax(dim=-1), (0, -vocabulary % BLOCK_TOKENS)).view(rows, -1, BLOCK_TOKENS)
    block, quantiles_within = _locate(blocks.sum(dim=-1), quantiles)
    token_within, _ = _locate(blocks.take_along_dim(block[..., None], dim=1)[:, 0], quantiles_within)
    # Only a row of NaN goes further, and the caller must be able to look it up to find that out.
    return (block * BLOCK_TOKENS + token_within).clamp(max=vocabulary - 1)


def _locate(masses: torch.Tensor, quantiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the entry of each row in which its quantile lies, and how far through that entry's mass it lies."""
    ends = masses.cumsum(dim=-1, dtype=torch.float64)
    targets = quantiles * ends[:, -1:]
    entries = torch.searchsorted(ends, targets, right=True).clamp(max=masses.shape[1] - 1)
    within = 1 - (ends.gather(1, entries) - targets) / masses.gather(1, entries)
    # At exactly 1, rounding could choose a token that has no probability.
    return entries, within.clamp(0, ALMOST_ONE)

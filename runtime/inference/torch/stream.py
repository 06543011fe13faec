"""A generation in progress, and the sampling of its next token."""

from dataclasses import dataclass, field
from math import isnan
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.inference.protocol import Finish, GenerationRequest
from runtime.inference.torch.media import PromptMedia
from runtime.inference.torch.sampling import candidate_mask, tokens_at_quantiles
from runtime.inference.torch.uploads import upload
from runtime.media.spans import with_media_ids


@dataclass(eq=False)
class Stream:
    """A generation in progress."""

    request: GenerationRequest
    media: PromptMedia | None = None
    # Both have media ids in place of placeholders, so that no cache takes one image for another.
    prompt: list[int] = field(init=False)
    tokens: list[int] = field(init=False)
    random: Random = field(init=False)
    logprobs: list[float] = field(default_factory=list)
    candidates: list[NDArray[np.int32]] = field(default_factory=list)
    finish: Finish | None = None
    cached_tokens: int = 0
    # Where the decoder keeps what it has computed: slots in the shared cache, or the model's own cache object.
    slots: list[int] = field(default_factory=list)
    own_cache: Any = None
    # The experts that its first positions must use.
    routes: NDArray[Any] = field(init=False)

    def __post_init__(self) -> None:
        request = self.request
        self.prompt = with_media_ids(request.prompt, request.media).tolist() if request.media else request.prompt
        self.tokens = list(self.prompt)
        self.random = Random(self.request.seed)
        self.routes = np.concatenate(self.request.routes or [np.zeros(0)])[: len(self.tokens) - 1]

    @property
    def most_tokens(self) -> int:
        """The length that the stream has if it runs to its limit."""
        return len(self.request.prompt) + self.request.max_new_tokens

    def append(self, token: int, logprob: float) -> None:
        """Adds a sampled token, and sets `finish` if that ends the stream."""
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if token in self.request.stop_tokens:
            self.finish = Finish.STOP
        elif len(self.logprobs) == self.request.max_new_tokens:
            self.finish = Finish.LENGTH


def sample_next(streams: list[Stream], logits: torch.Tensor) -> None:
    """Appends one token to each stream. Each draws from its own generator, so its batch mates do not affect it.

    Without top-k or top-p, it waits for the device once, at the end.
    """
    settings = upload([(stream.request.temperature, stream.random.random()) for stream in streams], logits.device)
    temperatures, draws = settings.split(1, dim=1)
    greedy = temperatures == 0
    logprobs = torch.log_softmax(logits.float() / temperatures.float().masked_fill(greedy, 1), dim=-1)
    _narrow(streams, logprobs)
    tokens = tokens_at_quantiles(logprobs, draws)
    if any(stream.request.temperature == 0 for stream in streams):
        tokens = torch.where(greedy, logprobs.argmax(dim=-1, keepdim=True), tokens)
    sampled = torch.cat([tokens.double(), logprobs.gather(1, tokens).double()], dim=1).tolist()
    if any(isnan(logprob) for _, logprob in sampled):
        raise FloatingPointError("The model produced logits that are not finite.")
    for stream, (token, logprob) in zip(streams, sampled, strict=True):
        stream.append(int(token), logprob)


def _narrow(streams: list[Stream], logprobs: torch.Tensor) -> None:
    """Renormalises in place the rows of the streams with top-k or top-p, and records their candidates."""
    narrowed = [row for row, stream in enumerate(streams) if stream.request.is_narrowed]
    if not narrowed:
        return
    rows = upload(narrowed, logprobs.device)
    allowed = candidate_mask(logprobs[rows], [streams[row].request for row in narrowed])
    logprobs[rows] = torch.log_softmax(logprobs[rows].masked_fill(~allowed, -torch.inf), dim=-1)
    owners, ids = allowed.nonzero().T.cpu().numpy()
    sets = np.split(ids, np.searchsorted(owners, range(1, len(narrowed))))
    for row, candidates in zip(narrowed, sets, strict=True):
        streams[row].candidates.append(candidates.astype(np.int32))

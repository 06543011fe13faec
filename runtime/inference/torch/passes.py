"""The contract between a decoder, which chooses the tokens to compute, and the code that runs the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.inference.torch.stream import Stream
from runtime.models.replay import FREE, RouterReplay

# Streams that have been read to their end, with a row of logits for each.
Ready = Iterator[tuple[list[Stream], torch.Tensor]]


@dataclass
class Chunk:
    """Tokens of one stream to compute in this round. Their slots are the last of its path."""

    owner: Stream
    tokens: list[int]
    # Those that want the logits after the chunk's last token.
    streams: list[Stream]
    # The experts that its first tokens must use.
    routes: NDArray[Any]

    @property
    def path(self) -> list[int]:
        """The slots of every position up to the chunk's end."""
        return self.owner.slots

    @property
    def slots(self) -> list[int]:
        return self.path[-len(self.tokens) :]

    @property
    def positions(self) -> range:
        return range(len(self.path) - len(self.tokens), len(self.path))


class PassResult(NamedTuple):
    """What one forward pass gave. It holds only until the next."""

    # After each chunk's last token.
    logits: torch.Tensor
    # [token, layer, slot] for the chunks end to end: the experts that the routers chose. None if none are recorded.
    routes: torch.Tensor | None


class ForwardPasses(Protocol):
    """Runs the model on chunks, and keeps their keys and values by slot."""

    def batches(self, chunks: list[Chunk]) -> list[list[Chunk]]:
        """Splits a round's chunks into those of each forward pass."""

    def forward(self, chunks: list[Chunk]) -> PassResult:
        """Computes one batch."""

    def release(self, streams: list[Stream]) -> None:
        """Lets go of streams that have ended."""

    def free_memory(self) -> None:
        """Gives up the memory of the keys and values, which no stream needs any more."""


def dictated_routes(chunks: list[Chunk], replay: RouterReplay | None) -> NDArray[np.int64] | None:
    """Returns the experts that the chunks' tokens must use, end to end, or None if every router is free to choose."""
    if replay is None or not any(len(chunk.routes) for chunk in chunks):
        return None
    by_chunk = [np.full((len(chunk.tokens), *replay.shape), FREE) for chunk in chunks]
    for routes, chunk in zip(by_chunk, chunks, strict=True):
        if len(chunk.routes):
            routes[: len(chunk.routes)] = chunk.routes
    return np.concatenate(by_chunk)


def media_features(chunks: list[Chunk]) -> torch.Tensor | None:
    """Returns a row for each media id among the chunks' tokens, end to end, or None if they have none."""
    rows = [
        features
        for chunk in chunks
        if chunk.owner.media and min(chunk.tokens) < 0
        for features in chunk.owner.media.features(chunk.owner.tokens, chunk.positions)
    ]
    return torch.cat(rows) if rows else None


def rope_shifts(chunks: list[Chunk]) -> NDArray[np.int64] | None:
    """Returns [3, tokens] for the chunks end to end, or None if no image has moved any of them in the rope."""
    shifts = [chunk.owner.media.rope_shifts(chunk.positions) if chunk.owner.media else None for chunk in chunks]
    if all(shift is None for shift in shifts):
        return None
    pairs = zip(shifts, chunks, strict=True)
    return np.hstack([np.zeros((3, len(chunk.tokens)), np.int64) if shift is None else shift for shift, chunk in pairs])


def run_model(model: Any, replay: RouterReplay | None, forced: torch.Tensor | None, **inputs: Any) -> PassResult:
    """Calls the model with the `forced` experts. The result has the routes of every position, padding included."""
    if replay is None:
        return PassResult(model(**inputs).logits.flatten(0, 1), None)
    with replay.routing(forced) as chosen:
        logits = model(**inputs).logits.flatten(0, 1)
    return PassResult(logits, torch.stack(chosen, dim=1))

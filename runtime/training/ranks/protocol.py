"""The contract between a rank and the library that shards its model."""

from collections.abc import Callable, Iterator
from typing import Protocol

import torch

from runtime.models.media.protocol import MediaProcessor
from runtime.training.parts import Part
from runtime.training.passes import Pass
from runtime.training.porter.encoding import RoundMedia
from runtime.training.porter.rows import Row


class ShardedModel(Protocol):
    """One rank's share of the model that computes. It is made as `ShardedModel(spec, meta_model, placement)`.

    `meta_model` is the `transformers` model with no weights. Each part is owned by one rank, which keeps its master
    copy and updates it whole. All ranks call each method together, but for the last.
    """

    # Which share of each batch this rank computes.
    data_rank: int

    def read(self, url: str) -> dict[Part, torch.Tensor]:
        """Reads the parts that this rank owns from a `transformers` folder."""

    def assign(self, weight_of: Callable[[Part], torch.Tensor]) -> None:
        """Sends every part from its owner to the ranks that compute with it."""

    def compute(self, micro_batches: Iterator[list[Row]], count: int, scorer: Pass) -> int:
        """Runs forward, and backward if the pass takes a gradient. It returns this rank's share of the positions.

        Every rank gets `count` micro-batches, of which some may be empty.
        """

    def compute_with_media(
        self, rounds: Iterator[tuple[list[Row], RoundMedia]], processor: MediaProcessor, scorer: Pass
    ) -> int:
        """Does what `compute` does, for micro-batches that come with images or audio.

        It is called only if the trainer's back end `takes_media`.
        """

    def gradients(self) -> dict[Part, torch.Tensor]:
        """Returns the gradients of the trained parts that this rank owns, summed over the batch.

        They last until the next `compute`.
        """

    def on_disk(self, weights: dict[Part, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Takes this rank's parts, and returns the tensors that it writes, named as in a `transformers` folder."""

    def expert_load(self) -> dict[int, list[int]]:
        """Returns, for each layer, the tokens that this rank has sent to each expert since the last call."""

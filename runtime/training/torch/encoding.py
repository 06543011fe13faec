"""The encoder's part of a training pass: features before the language model runs, and their gradients after it.

Every rank has the whole encoder. It encodes the items that the plan gives it, and sends their features to the ranks
that have their tokens.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
import torch.distributed as dist

from runtime.models.loading import Placement
from runtime.models.media.encoder import Encoder
from runtime.spec import RunSpec
from runtime.training.porter.encoding import PlannedItem, RoundMedia

Features = Mapping[str, torch.Tensor]


class Encoding:
    """Runs the encoder on one rank. All ranks call it together."""

    def __init__(self, spec: RunSpec, encoder: Encoder, placement: Placement, rank: int = 0, ranks: int = 1) -> None:
        self._encoder = encoder
        self._placement = placement
        self._rank = rank
        self._ranks = ranks
        self._is_trained = spec.model.encoder == "trained"
        # Adapters are float32.
        self._autocasts = spec.lora.rank is not None and placement.dtype != torch.float32
        self._width = encoder.model.config.get_text_config().hidden_size

    @contextmanager
    def features(self, media: RoundMedia, takes_gradient: bool) -> Iterator[Features]:
        """Gives the features of the items that this rank reads in one round, by name.

        After the block, any gradient that they have gathered goes back through the encoder. Each item is encoded
        again for that, one at a time, since a round of screenshots could not keep all their activations.
        """
        own = [item for item in media.items if item.encoder == self._rank]
        with torch.no_grad():
            encoded = {item.name: self._encode(item, media) for item in own}
        trains = takes_gradient and self._is_trained
        features = self._exchange(encoded, media.items, _encoder_to_reader)
        yield {name: rows.requires_grad_(trains) for name, rows in features.items()}
        if trains:
            own_parts = {
                name: torch.zeros_like(rows) if rows.grad is None else rows.grad for name, rows in features.items()
            }
            gradients = self._exchange(own_parts, media.items, _reader_to_encoder)
            for item in own:
                with torch.enable_grad():
                    self._encode(item, media).backward(gradients[item.name])

    def _encode(self, item: PlannedItem, media: RoundMedia) -> torch.Tensor:
        placement = self._placement
        with torch.autocast(placement.device.type, placement.dtype, enabled=self._autocasts):
            # In float32, so that the gradients of an item's many readers add up exactly.
            return self._encoder.encode(media.files[item.name], item.features).float()

    def _exchange(
        self, held: Features, items: list[PlannedItem], goes: Callable[[PlannedItem, int, int], bool]
    ) -> Features:
        """Sends each item's rows from one rank to another wherever `goes` says so. Returns the sums of what came."""
        if self._ranks == 1 or not items:
            return held
        ranks = range(self._ranks)
        sent = [[item for item in items if goes(item, self._rank, other)] for other in ranks]
        awaited = [[item for item in items if goes(item, other, self._rank)] for other in ranks]
        nothing = torch.empty(0, self._width, device=self._placement.device)
        outgoing = torch.cat([nothing, *(held[item.name] for to_one in sent for item in to_one)])
        incoming = nothing.new_empty(sum(map(_rows_of, awaited)), self._width)
        dist.all_to_all_single(incoming, outgoing, list(map(_rows_of, awaited)), list(map(_rows_of, sent)))
        arrivals = [item for from_one in awaited for item in from_one]
        sums: dict[str, torch.Tensor] = {}
        for item, rows in zip(arrivals, incoming.split([item.features for item in arrivals]), strict=True):
            sums[item.name] = rows + sums.get(item.name, 0)
        return sums


def _encoder_to_reader(item: PlannedItem, sender: int, receiver: int) -> bool:
    return sender == item.encoder and receiver in item.readers


def _reader_to_encoder(item: PlannedItem, sender: int, receiver: int) -> bool:
    return sender in item.readers and receiver == item.encoder


def _rows_of(items: list[PlannedItem]) -> int:
    return sum(item.features for item in items)

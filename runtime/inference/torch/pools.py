"""What is kept for each slot of the prefix cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.cache_utils import Cache

from runtime.inference.torch.prefix_cache import ROOT
from runtime.models.replay import FREE, RouterReplay


class KeyValuePool(Cache):
    """Stands in for the model's cache: stores new keys and values by slot, and hands back each row's path."""

    write_slots: torch.Tensor  # [rows, queries]
    read_slots: torch.Tensor  # [rows, keys]

    def __init__(self, slots: int) -> None:
        super().__init__(layers=[])
        self._slots = slots
        self._stores: dict[tuple[int, str], torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._exchange((layer, "keys"), keys), self._exchange((layer, "values"), values)

    def _exchange(self, name: tuple[int, str], states: torch.Tensor) -> torch.Tensor:
        rows, heads, _, size = states.shape
        if name not in self._stores:
            self._stores[name] = states.new_empty(self._slots, heads, size)
            self._stores[name][ROOT] = 0  # A mask cannot hide a NaN.
        store = self._stores[name]
        store[self.write_slots] = states.transpose(1, 2)
        return store.index_select(0, self.read_slots.flatten()).view(rows, -1, heads, size).transpose(1, 2)


class RoutePool:
    """The experts that made each slot's keys and values, so that a cached token has its routes too."""

    def __init__(self, replay: RouterReplay, slots: int) -> None:
        self._replay = replay
        self._routes = np.zeros((slots, *replay.shape), dtype=replay.dtype)

    def read(self, slots: list[int]) -> NDArray[Any]:
        return self._routes[slots]

    @contextmanager
    def recording(self, slots: NDArray[np.int64], repeats: NDArray[np.bool_], device: torch.device) -> Iterator[None]:
        """Round a forward pass. A repeated token keeps its experts: other streams have built on them."""
        slots, repeats, forced = slots.ravel(), repeats.ravel(), None
        if repeats.any():
            known = self._routes[slots].astype(np.int64)
            forced = torch.from_numpy(np.where(repeats[:, None, None], known, FREE)).to(device)
        with self._replay.routing(forced) as chosen:
            yield
        self._routes[slots[~repeats]] = torch.stack(chosen, dim=1).cpu().numpy()[~repeats]

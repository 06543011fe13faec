"""Forward passes on CUDA, where attention reads keys and values from their slots and nothing is copied."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from runtime.inference.torch.graphs import Graphs, can_capture
from runtime.inference.torch.passes import Chunk, PassResult, dictated_routes, media_features, rope_shifts, run_model
from runtime.inference.torch.pools import KeyValuePool
from runtime.inference.torch.prefix_cache import ROOT
from runtime.inference.torch.slot_table import BLANK_ROW, SlotTable
from runtime.inference.torch.stream import Stream
from runtime.inference.torch.uploads import upload
from runtime.models.attention import AttentionInputs, use_own_attention
from runtime.models.media.showing import showing
from runtime.models.replay import RouterReplay


class PagedPasses:
    """The `ForwardPasses` of a GPU. Chunks lie end to end in one row, and the host's work for each is constant."""

    def __init__(
        self,
        model: Any,
        replay: RouterReplay | None,
        slots: int,
        most_streams: int,
        kernel: Callable[..., torch.Tensor],
    ) -> None:
        """`kernel` is `attend_to_slots`, which cannot be imported without Triton."""
        use_own_attention(model)
        self._kernel = kernel
        self._model = model
        self._replay = replay
        self._pool = KeyValuePool(slots)
        self._table = SlotTable(most_streams, model.device)
        self._graphs = Graphs(partial(self._run, widest=1), model.device) if can_capture(model) else None

    def batches(self, chunks: list[Chunk]) -> list[list[Chunk]]:
        """Sets apart the chunks that only decode, since a recorded graph can compute those."""
        decoding = [chunk for chunk in chunks if _only_decodes(chunk)]
        reading = [chunk for chunk in chunks if not _only_decodes(chunk)]
        return [batch for batch in (decoding, reading) if batch]

    def forward(self, chunks: list[Chunk]) -> PassResult:
        device = self._model.device
        if self._table.make_room(chunks) and self._graphs:
            self._graphs.clear()  # They read the table where it was.
        rows = self._table.update(chunks)
        graphs = self._graphs if _only_decodes(chunks[0]) else None
        # A graph has one shape, so a batch is filled up to the next power of two.
        blanks = (1 << (len(chunks) - 1).bit_length()) - len(chunks) if graphs else 0
        by_token, by_chunk = (upload(part, device) for part in _describe(chunks, rows, blanks))
        # Triton and graphs use the thread's current device, whichever the tensors are on.
        with torch.accelerator.device_index(device.index):
            if graphs:
                logits, routes = graphs.replay(by_token, by_chunk)
                return PassResult(logits, None if routes is None else routes[: len(chunks)])
            dictated = dictated_routes(chunks, self._replay)
            forced = None if dictated is None else upload(dictated, device)
            widest = max(len(chunk.tokens) for chunk in chunks)
            return self._run(by_token, by_chunk, widest, forced, media_features(chunks))

    def release(self, streams: list[Stream]) -> None:
        self._table.release(streams)

    def free_memory(self) -> None:
        self._pool.clear()
        if self._graphs:
            self._graphs.clear()

    def _run(
        self,
        by_token: torch.Tensor,
        by_chunk: torch.Tensor,
        widest: int,
        forced: torch.Tensor | None = None,
        features: torch.Tensor | None = None,
    ) -> PassResult:
        tokens, positions, slots = by_token[:3]

        def attend(inputs: AttentionInputs) -> torch.Tensor:
            keys, values = self._pool.write(inputs.layer, slots, inputs.key, inputs.value)
            return self._kernel(inputs, keys, values, self._table.slots, by_chunk, widest)

        _, starts, counts, _ = by_chunk.T
        with showing(self._model, features, by_token[3:] if len(by_token) > 3 else None):
            return run_model(
                self._model,
                self._replay,
                forced,
                input_ids=tokens[None],
                position_ids=positions[None],
                attend=attend,
                use_cache=False,
                logits_to_keep=starts + counts - 1,
            )


def _only_decodes(chunk: Chunk) -> bool:
    return len(chunk.tokens) == 1 and chunk.tokens[0] >= 0 and not len(chunk.routes)


def _describe(chunks: list[Chunk], rows: list[int], blanks: int) -> tuple[Any, Any]:
    """Returns [3, tokens] of id, position and slot, and [chunks, 4] in the form that `attend_to_slots` takes.

    If images have moved some tokens in the rope, three more rows have the shifts, so that a graph reads those too.
    """
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    by_chunk = []
    for chunk, row in zip(chunks, rows, strict=True):
        by_chunk.append((row, len(tokens), len(chunk.tokens), chunk.positions.start))
        tokens += chunk.tokens
        positions += chunk.positions
        slots += chunk.slots
    by_chunk += [(BLANK_ROW, len(tokens) + blank, 1, 0) for blank in range(blanks)]
    by_token = np.array([tokens + [0] * blanks, positions + [0] * blanks, slots + [ROOT] * blanks])
    if (shifts := rope_shifts(chunks)) is not None:
        by_token = np.vstack([by_token, np.pad(shifts, [(0, 0), (0, blanks)])])
    return by_token, np.array(by_chunk)

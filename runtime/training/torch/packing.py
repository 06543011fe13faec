"""Rows into micro-batches: a token tree where the architecture allows, padded rows where it does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.media.spans import rope_shifts
from runtime.models.attention import has_own_attention
from runtime.models.replay import FREE
from runtime.training.porter.rows import BLANK, Row
from runtime.training.torch.tree_attention import TreeAttention

Ints = NDArray[np.int64]


class MicroBatch(Protocol):
    """Rows that are laid out for one forward pass."""

    rows: list[Row]

    @property
    def size(self) -> int:
        """Token positions that the model computes."""

    def tokens_at(self) -> Ints:
        """Returns how many of the rows' tokens each position stands for."""

    def places(self) -> list[Ints]:
        """Returns, for each row, the position of every token but its last."""

    def logits(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Runs the model, and returns its logits at the positions that predict a loss token.

        It also returns which of those positions predicts each loss token of `rows`.
        """


@dataclass
class TokenTree:
    """Rows merged where their tokens and routes agree from the start, with the nodes in depth-first order."""

    rows: list[Row] = field(default_factory=list)
    # For each row, the node of every token but its last, which predicts nothing.
    paths: list[Ints] = field(default_factory=list)
    size: int = 0

    def new_nodes(self, row: Row) -> int:
        """Returns how many nodes a row would add.

        A row branches off the last one. When rows arrive sorted, no earlier one shares more with it.
        """
        labels = _labels(row)
        if not self.rows:
            return len(labels)
        last = _labels(self.rows[-1])
        # A row with routes shares nothing with one that has none.
        if last.shape[1] != labels.shape[1]:
            return len(labels)
        overlap = min(len(labels), len(last))
        differences = np.flatnonzero((labels[:overlap] != last[:overlap]).any(axis=1))
        return len(labels) - (int(differences[0]) if len(differences) else overlap)

    def add(self, row: Row) -> None:
        """Adds a row as a branch of the last one."""
        added = self.new_nodes(row)
        shared = self.paths[-1][: len(row.tokens) - 1 - added] if self.paths else np.arange(0)
        self.paths.append(np.concatenate([shared, np.arange(self.size, self.size + added)]))
        self.rows.append(row)
        self.size += added

    def tokens_at(self) -> Ints:
        return np.bincount(np.concatenate(self.paths), minlength=self.size)

    def places(self) -> list[Ints]:
        return self.paths

    def logits(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        nodes = np.zeros((3, self.size), np.int64)
        for row, path in zip(self.rows, self.paths, strict=True):
            nodes[0, path] = row.tokens[:-1]
            nodes[1, path] = np.arange(len(path))
            nodes[2, path] = path[-1]
        tokens, depths, last_descendants = torch.from_numpy(nodes).to(model.device)
        predictors = np.concatenate(
            [path[row.loss_positions - 1] for row, path in zip(self.rows, self.paths, strict=True)]
        )
        needed, which = torch.from_numpy(predictors).to(model.device).unique(return_inverse=True)
        predicts = torch.zeros_like(tokens, dtype=torch.bool).index_fill_(0, needed, True)
        assert has_own_attention(model.config), "The model's own attention would let branches see each other."
        output = model(
            input_ids=tokens[None],
            position_ids=depths[None],
            attend=TreeAttention(depths, last_descendants, is_one_path=self.size == max(map(len, self.paths))),
            use_cache=False,
            logits_to_keep=predicts[None],
        )
        return output.logits, which


@dataclass
class PaddedRows:
    """Rows side by side, each padded to the length of the first, which is the longest."""

    rows: list[Row] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.rows) * (len(self.rows[0].tokens) - 1)

    def tokens_at(self) -> Ints:
        columns = np.arange(len(self.rows[0].tokens) - 1)
        return np.concatenate([columns < len(row.tokens) - 1 for row in self.rows]).astype(np.int64)

    def places(self) -> list[Ints]:
        width = len(self.rows[0].tokens) - 1
        return [index * width + np.arange(len(row.tokens) - 1) for index, row in enumerate(self.rows)]

    def logits(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        # Padding goes on the right, where a causal model never looks.
        tokens = torch.zeros(len(self.rows), len(self.rows[0].tokens) - 1, dtype=torch.long)
        predicts = torch.zeros_like(tokens, dtype=torch.bool)
        for index, row in enumerate(self.rows):
            tokens[index, : len(row.tokens) - 1] = torch.tensor(row.tokens[:-1])
            predicts[index, row.loss_positions - 1] = True
        predicts = predicts.to(model.device)
        inputs = {"input_ids": tokens.to(model.device), "logits_to_keep": predicts, "use_cache": False}
        if has_own_attention(model.config):
            inputs["attend"] = TreeAttention.of_plain_rows(tokens.shape[1], model.device)
        logits = model(**inputs).logits
        if logits.dim() == 3:  # This model ignores `logits_to_keep`.
            logits = logits[predicts]
        return logits, torch.arange(len(logits), device=model.device)


class Blank(PaddedRows):
    """A micro-batch with no loss, for a rank that has nothing to compute but must keep in step."""

    def __init__(self) -> None:
        super().__init__([BLANK])

    def tokens_at(self) -> Ints:
        return np.zeros(1, np.int64)


def forced_routes(micro_batch: MicroBatch, shape: tuple[int, int]) -> Ints:
    """Returns the experts to replay, as [position, layer, slot]. Padding, and a row with no routes, are left FREE."""
    forced = np.full((len(micro_batch.tokens_at()), *shape), FREE)
    for row, places in zip(micro_batch.rows, micro_batch.places(), strict=True):
        if row.routes is not None:
            forced[places] = row.routes
    return forced


def features_in_order(micro_batch: MicroBatch, features: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Returns a row of an item's features for each position that has a media id, or None if none has."""
    # By its last position, each showing of an item. The rows of a tree share those before they part.
    showings: dict[int, tuple[str, Ints]] = {}
    for row, places in zip(micro_batch.rows, micro_batch.places(), strict=True):
        for span in row.media:
            at = places[span.start : span.end][row.tokens[span.start : span.end] < 0]
            showings[int(at[-1])] = span.name, at
    if not showings:
        return None
    _, order = np.unique(np.concatenate([at for _, at in showings.values()]), return_index=True)
    rows = torch.cat([features[name] for name, _ in showings.values()])
    return rows[torch.from_numpy(order).to(rows.device)]


def shifts_in_order(micro_batch: MicroBatch) -> Ints | None:
    """Returns `rope_shifts` for every position, or None if no image has moved any."""
    if not any(span.grid for row in micro_batch.rows for span in row.media):
        return None
    shifts = np.zeros((3, len(micro_batch.tokens_at())), np.int64)
    for row, places in zip(micro_batch.rows, micro_batch.places(), strict=True):
        shifts[:, places] = rope_shifts(row.media, len(places))
    return shifts


def _labels(row: Row) -> NDArray[np.uint8]:
    """Returns, for each input, the bytes that must match for two rows to share it. They sort by token first."""
    count = len(row.tokens) - 1
    parts = [row.tokens[:-1].astype(">u8"), *([] if row.routes is None else [np.ascontiguousarray(row.routes)])]
    return np.concatenate([part.reshape(count, -1).view(np.uint8) for part in parts], axis=1)


def pack_trees(rows: list[Row], max_tokens: int, unfilled: Any = None) -> list[MicroBatch]:
    """Packs rows into token trees of up to `max_tokens` nodes.

    `unfilled` is the last micro-batch of the call before, if it has not been computed. It is filled first.
    """
    trees = [unfilled] if unfilled else []
    for row in sorted(rows, key=lambda row: _labels(row).tobytes()):
        if not trees or trees[-1].size + trees[-1].new_nodes(row) > max(max_tokens, trees[-1].size):
            trees.append(TokenTree())
        trees[-1].add(row)
    return list(trees)


def pack_padded(rows: list[Row], max_tokens: int, unfilled: MicroBatch | None = None) -> list[MicroBatch]:
    """Packs rows of like length into padded micro-batches of up to `max_tokens`, with those of `unfilled`."""
    batches: list[MicroBatch] = []
    for row in sorted([*rows, *(unfilled.rows if unfilled else [])], key=lambda row: -len(row.tokens)):
        if not batches or batches[-1].size + len(batches[-1].rows[0].tokens) - 1 > max_tokens:
            batches.append(PaddedRows())
        batches[-1].rows.append(row)
    return batches

"""Defines a task, and how tasks are split between training and evaluation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime.media.marks import Kind
from runtime.spec.seeds import derive_seed

# Rows with the same value in this column stay on one side of the held-out split.
SPLIT_GROUP = "split_group"


@dataclass(frozen=True, slots=True)
class Task:
    """One problem for the model: its prompt, its tools, and what a grader needs."""

    id: str
    messages: list[dict[str, Any]]
    answer: Any = None
    tools: list[Any] = field(default_factory=list)
    # The whole row, kept for graders.
    extra: dict[str, Any] = field(default_factory=dict)
    # The start of the model's first turn, which it continues.
    prefill: str = ""
    # The names of the images and audio whose marks are in its messages.
    media: list[str] = field(default_factory=list)

    def to_json(self, with_extra: bool = True) -> str:
        """Returns the task as one line of JSON. `with_extra` includes the row that it was made from."""
        values = {"id": self.id, "messages": self.messages, "answer": self.answer, "tools": self.tools}
        if self.prefill:
            values["prefill"] = self.prefill
        if self.media:
            values["media"] = self.media
        # Parquet has dates and decimals, which JSON lacks.
        return json.dumps(values | ({"extra": self.extra} if with_extra else {}), default=str)

    @property
    def columns(self) -> dict[str, Any]:
        """The row that the task was made from. A generated task has none, so it gets `prompt` and `answer`."""
        return self.extra or {"prompt": self.messages[-1]["content"], "answer": self.answer}

    @property
    def fingerprint(self) -> int:
        """A hash of the text of the prompt's messages, and so of the media that it has marks of."""
        return derive_seed(*(message["content"] for message in self.messages))


@dataclass(frozen=True)
class TaskSet:
    """A source's tasks, split into those to train on and those that are held out."""

    train: Sequence[Task]
    held_out: Sequence[Task]
    # The kinds of media that any of them has. `load_source` finds them.
    media_kinds: frozenset[Kind] = frozenset()


def held_out_mask(fingerprints: ArrayLike, share: float) -> NDArray[np.bool_]:
    """Returns a mask of the tasks to hold out, which is `share` of the distinct prompts.

    The split goes by a hash of the prompt. So it ignores the order of rows and the run's seed, and copies of one prompt
    fall on the same side. At least one prompt is left to train on.
    """
    distinct = np.unique(fingerprints)
    count = min(ceil(round(share * len(distinct), 9)), len(distinct) - 1)
    return np.asarray(fingerprints) < distinct[count]


def held_out_groups(groups: ArrayLike, share: float) -> NDArray[np.bool_]:
    """Returns a mask of whole groups of tasks that make up about `share` of them. `groups` has a hash for each task.

    Groups are taken in the order of their hashes, but for those that are too large to fit. One is left to train on.
    """
    distinct, sizes = np.unique(groups, return_counts=True)
    # If every group is too large, the smallest is still better than no evaluation.
    room = max(ceil(round(share * sizes.sum(), 9)), sizes.min()) if share else 0
    taken: list[int] = []
    for group, size in zip(distinct, sizes, strict=True):
        if size <= room and len(taken) < len(distinct) - 1:
            taken.append(group)
            room -= size
    return np.isin(groups, taken)

"""Decides which of a dataset's tasks are held out, from hashes alone, so that the tasks need not be in memory."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from runtime.spec.seeds import derive_seed
from runtime.tasks.chats import is_blank
from runtime.tasks.mapping import MappedRow
from runtime.tasks.task import SPLIT_GROUP, Task, held_out_groups, held_out_mask


class Splitter:
    """Sees each row once, and then splits them all."""

    def __init__(self) -> None:
        self._prompts = array("q")
        self._values = array("q")
        # The hash of each group that a row names, by the row's place.
        self._groups: dict[int, int] = {}

    def watch(self, rows: Iterable[MappedRow]) -> Iterator[Task]:
        """Yields the rows' tasks, and keeps their hashes."""
        for place, row in enumerate(rows):
            self._prompts.append(row.prompt_hash)
            self._values.append(row.values_hash)
            if not is_blank(group := row.task.extra.get(SPLIT_GROUP)):
                self._groups[place] = derive_seed(str(group))
            yield row.task

    def held_out(self, share: float) -> NDArray[np.bool_]:
        """Returns a mask of the rows to hold out. Those that name a group go with it.

        The others go by their prompt, unless that is an instruction which many rows share and a template adds the rest.
        """
        is_shared = 2 * len(np.unique(self._prompts)) < len(np.unique(self._values))
        hashes = np.array(self._values if is_shared else self._prompts)
        if not self._groups:
            return held_out_mask(hashes, share)
        hashes[list(self._groups)] = list(self._groups.values())
        return held_out_groups(hashes, share)

import numpy as np

from runtime.seeds import derive_seed
from runtime.tasks.task import Task


class TaskStream:
    """A source's tasks without end, shuffled anew for each epoch. Its whole state is `position`."""

    def __init__(self, tasks: list[Task], seed: int) -> None:
        self.position = 0
        self._tasks = tasks
        self._seed = seed
        self._epoch = -1
        self._order = np.arange(0)

    def draw(self) -> tuple[int, Task]:
        index = self.position
        epoch, offset = divmod(index, len(self._tasks))
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng(derive_seed(self._seed, epoch)).permutation(len(self._tasks))
        self.position += 1
        return index, self._tasks[self._order[offset]]

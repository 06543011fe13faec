"""The thread on which a model runs. It leaves to other programs the cores that they keep busy."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import psutil
import torch

T = TypeVar("T")
# Long enough that a short burst of other work costs no core.
MEASURING_SECONDS = 1.0
# What ran during a longer rest, such as the other engine, says nothing of what runs beside this one.
LONGEST_REST_SECONDS = 0.25


def allowed_cores() -> list[int]:
    """Returns the numbers of the logical cores on which this process may run."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


class Usage(NamedTuple):
    """A reading of the clock, and of the CPU time that other programs have taken on this process's cores."""

    clock: float
    of_others: float

    @classmethod
    def now(cls) -> Self:
        by_core = psutil.cpu_times(percpu=True)
        # A container may be shown fewer cores than it may run on.
        allowed = [by_core[core] for core in allowed_cores() if core < len(by_core)]
        busy = sum(times.user + times.nice + times.system for times in allowed)
        return cls(time.monotonic(), busy - time.process_time())


class ModelThread(ThreadPoolExecutor):
    """Runs work on one thread, with as many of torch's threads as there are free cores, up to `most_threads`.

    Torch's threads wait for each other after every operator. So one that has to share its core holds up all the rest,
    and it is faster to do without it. Rounding depends on their number, so with `is_fixed` it never changes.
    """

    def __init__(self, name: str, most_threads: int, is_fixed: bool) -> None:
        super().__init__(1, name, initializer=torch.set_num_threads, initargs=(most_threads,))
        self._most_threads = most_threads
        self._adapts = most_threads > 1 and not is_fixed
        self._measuring_since = Usage.now()
        self._resting_since = time.monotonic()

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        whole = partial(work, *args, **kwargs)
        return super().submit(self._run, whole) if self._adapts else super().submit(whole)

    def _run(self, work: Callable[[], T]) -> T:
        if time.monotonic() - self._resting_since > LONGEST_REST_SECONDS:
            self._measuring_since = Usage.now()
        try:
            return work()
        finally:
            if time.monotonic() - self._measuring_since.clock >= MEASURING_SECONDS:
                self._fit_to_free_cores()
            self._resting_since = time.monotonic()

    def _fit_to_free_cores(self) -> None:
        before, now = self._measuring_since, Usage.now()
        self._measuring_since = now
        taken = round((now.of_others - before.of_others) / (now.clock - before.clock))
        threads = max(min(len(allowed_cores()) - taken, self._most_threads), 1)
        if threads != torch.get_num_threads():  # Setting it empties oneDNN's cache of kernels.
            torch.set_num_threads(threads)

"""Keeps tasks that run beside their owner, and ends them with it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    """A set of running tasks. Unlike in a TaskGroup, the failure of one does not end the others."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work until it ends, or until `stop` is called."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def stop(self) -> None:
        """Cancels every task, and waits for them to end."""
        # A task that is cancelled before its first step would not close what it was given.
        await asyncio.sleep(0)
        for task in self._tasks:
            task.cancel()
        await self.finish()

    async def finish(self) -> None:
        """Waits for every task to end."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

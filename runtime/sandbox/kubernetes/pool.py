"""Keeps pods started before they are needed. A pod serves one sandbox, and never comes back."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from runtime.sandbox.background import Background
from runtime.sandbox.protocol import SandboxError

K = TypeVar("K", bound=Hashable)
P = TypeVar("P")
# An unused pod then gives its room back, since another process may be waiting for it.
IDLE_SECONDS = 120.0


@dataclass(eq=False)
class _Spare(Generic[K, P]):
    shape: K
    # None until it has started.
    pod: P | None = None
    task: asyncio.Task[None] = field(init=False)


class WarmPool(Generic[K, P]):
    """Holds at most `capacity` pods, of the shapes that were asked for last."""

    def __init__(
        self, start: Callable[[K], Awaitable[P]], delete: Callable[[P], Awaitable[None]], capacity: int
    ) -> None:
        self._start = start
        self._delete = delete
        self._capacity = capacity
        # The oldest is first.
        self._spares: list[_Spare[K, P]] = []
        self._background = Background()

    def take(self, shape: K) -> P | None:
        """Returns a pod of this shape if one is ready. The caller must delete it."""
        for spare in self._spares:
            if spare.shape == shape and spare.pod is not None:
                pod, spare.pod = spare.pod, None
                self._drop(spare)
                return pod
        return None

    def fill(self, shape: K, count: int) -> None:
        """Starts pods until there are `count` of this shape. Those of other shapes make room, the oldest first."""
        others = [spare for spare in self._spares if spare.shape != shape]
        for _ in range(min(count, self._capacity) - (len(self._spares) - len(others))):
            if len(self._spares) == self._capacity:
                self._drop(others.pop(0))
            spare: _Spare[K, P] = _Spare(shape)
            spare.task = self._background.start(self._hold(spare))
            self._spares.append(spare)

    def empty(self) -> None:
        """Deletes every pod that has not been taken."""
        for spare in list(self._spares):
            self._drop(spare)

    async def close(self) -> None:
        """Does what `empty` does, and waits until they are deleted."""
        self.empty()
        await self._background.finish()

    def _drop(self, spare: _Spare[K, P]) -> None:
        self._spares.remove(spare)
        spare.task.cancel()

    async def _hold(self, spare: _Spare[K, P]) -> None:
        try:
            spare.pod = await self._start(spare.shape)
            await asyncio.sleep(IDLE_SECONDS)
        except SandboxError:
            # The sandbox that would have had it starts its own pod, and reports what is wrong.
            pass
        finally:
            if spare in self._spares:
                self._spares.remove(spare)
            if spare.pod is not None:
                await self._delete(spare.pod)

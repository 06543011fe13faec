"""Keeps the time that a rollout spends waiting for a sandbox from counting against its time limit."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TICK_SECONDS = 0.25

_extend: ContextVar[Callable[[float], None]] = ContextVar("extend", default=lambda _seconds: None)


@contextmanager
def extending(extend: Callable[[float], None]) -> Iterator[None]:
    """Has every `excused_wait` inside the block report its seconds to `extend`, as they pass."""
    token = _extend.set(extend)
    try:
        yield
    finally:
        _extend.reset(token)


@contextmanager
def excused_wait() -> Iterator[None]:
    """Pushes the rollout's deadline back for as long as the block lasts. The block needs a time limit of its own."""
    loop = asyncio.get_running_loop()
    timer: asyncio.Handle

    def tick(due: float) -> None:
        nonlocal timer
        _extend.get()(TICK_SECONDS)
        timer = loop.call_at(due + TICK_SECONDS, tick, due + TICK_SECONDS)

    timer = loop.call_soon(tick, loop.time())
    try:
        yield
    finally:
        timer.cancel()

"""The sampler's reports: how far each source has got, and the oldest work in flight."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from runtime.mixer.mixer import SampleMixer
from runtime.telemetry.events import Sampler, Waiting
from runtime.telemetry.log import EventLog

REPORT_SECONDS = 2.0


@asynccontextmanager
async def reporting(
    mixer: SampleMixer, oldest_work: Callable[[], Awaitable[list[Waiting]]], step: int, log: EventLog
) -> AsyncIterator[None]:
    """Reports while a batch is gathered, and once it is. Only changes are sent, so that a hang shows as a stall."""

    async def watch() -> None:
        last = None
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            oldest = await oldest_work()
            if (report := Sampler(step=step, sources=mixer.progress(), oldest=oldest)) != last:
                log.emit(last := report)

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
    log.emit(Sampler(step=step, sources=mixer.progress()))

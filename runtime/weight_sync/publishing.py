"""Chooses the sync that suits a trainer and an engine, and publishes weights with it."""

from collections.abc import Callable
from typing import Any

from runtime.weight_sync.arrays import AdapterSync, ArraySync, FileSync
from runtime.weight_sync.direct import DirectSync
from runtime.weight_sync.protocol import ArraySink, ArraySource, WeightSync

DIRECT_WAYS = ("direct", "nccl")


async def publish_weights(
    trainer: ArraySource,
    engine: ArraySink,
    version: int,
    has_changed: bool = True,
    on_pause: Callable[[], object] = lambda: None,
) -> None:
    """Gives an engine a trainer's weights as `version`. If they have not changed, only their version does.

    The engine samples on while they are staged. `on_pause` is called when it has to stop.
    """
    sync = await choose_sync(trainer, engine, version) if has_changed else None
    if sync:
        await sync.stage()
    on_pause()
    await engine.pause()
    if sync:
        await sync.send()
    await engine.resume(version)


async def choose_sync(trainer: Any, engine: Any, version: int) -> WeightSync | None:
    """Returns the best sync that both sides can do, or None if they need none.

    Their answers say which of the narrower protocols they keep.
    """
    intake = await engine.weight_intake()
    if intake.way == "shared":
        return None
    if intake.way == "arrays":
        return ArraySync(trainer, engine)
    if intake.way == "adapter" and (adapter := await trainer.export_adapter()):
        return AdapterSync(adapter, engine)
    if intake.way in DIRECT_WAYS and (sender := await trainer.as_sender()):
        return DirectSync(trainer, engine, sender, intake, version)
    return FileSync(trainer, engine)


async def catch_up(trainer: Any, engine: Any, version: int) -> None:
    """Sends the published weights to any server that lacks them. The trainer must not have changed them since."""
    intake = await engine.weight_intake()
    if any(receiver.is_stale for receiver in intake.receivers):
        await DirectSync(trainer, engine, await trainer.as_sender(), intake, version).catch_up()

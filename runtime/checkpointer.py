import logging
from collections.abc import Mapping
from typing import Any

from runtime import artifacts
from runtime.spec import RunSpec
from runtime.telemetry.events import CheckpointRemoved, CheckpointSaved
from runtime.telemetry.log import EventLog
from runtime.training.checkpoints import CheckpointStore, Component, Manifest
from runtime.training.protocol import Trainer

logger = logging.getLogger(__name__)


class Checkpointer:
    """Saves and restores a run, and reports what the store holds."""

    def __init__(self, spec: RunSpec, store: CheckpointStore, trainer: Trainer, log: EventLog) -> None:
        self._spec, self._store, self._trainer, self._log = spec, store, trainer, log
        self._last: Manifest | None = None

    async def restore(self) -> Manifest | None:
        self._last = manifest = self._store.latest()
        if manifest:
            await self._trainer.load(self._store.url(manifest.step))
            # A crash may have come between the manifest and its event.
            self._log.emit(CheckpointSaved(step=manifest.step, size=manifest.size))
        return manifest

    async def save(self, step: int, states: Mapping[str, dict[str, Any]]) -> None:
        if self._last and self._last.step == step:
            components = self._last.components  # The weights have not changed.
        else:
            self._store.remove(step)  # What a crash may have left.
            url = self._store.url(step)
            names = await self._trainer.save(url)
            components = {name: Component(files=artifacts.file_sizes(f"{url}/{name}")) for name in names}
        components = components | {name: Component(state=state) for name, state in states.items()}
        self._last = Manifest(step=step, spec=self._spec.model_dump(mode="json"), components=components)
        self._store.commit(self._last)
        self._log.emit(CheckpointSaved(step=step, size=self._last.size))
        logger.info("Saved the checkpoint of step %d.", step)
        # Any later step is a damaged checkpoint that this run went back from. It must not push out a good one.
        for old in [kept for kept in self._store.steps() if kept <= step][: -self._spec.checkpoint.keep]:
            self._store.remove(old)
            self._log.emit(CheckpointRemoved(step=old))

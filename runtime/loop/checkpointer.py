"""Saves a run's checkpoints, restores one, and removes those that retention does not keep."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from math import inf, isfinite
from statistics import fmean
from typing import Any, TypeVar

from rollhouse.event_log import EventLog
from rollhouse.events import CheckpointRemoved, CheckpointSaved, Notice
from runtime.distributed.threads import in_daemon_thread
from runtime.models.memory import GB
from runtime.spec import RunSpec
from runtime.storage import artifacts
from runtime.storage.checkpoints import CheckpointStore, Component, Manifest
from runtime.storage.presence import StorePresence
from runtime.storage.resuming import Choice, Start
from runtime.storage.retention import steps_to_keep
from runtime.training.protocol import Trainer

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Checkpointer:
    """Saves and restores a run, and reports what the store holds. It writes one checkpoint at a time."""

    def __init__(
        self, spec: RunSpec, store: CheckpointStore, trainer: Trainer, log: EventLog, is_superseded: Callable[[], bool]
    ) -> None:
        """`is_superseded` says whether a newer attempt has taken the run over, and with it the store."""
        self._is_superseded = is_superseded
        self._spec = spec
        self._store = store
        self._trainer = trainer
        self._log = log
        self._last: Manifest | None = None
        self._writing: asyncio.Task[None] | None = None
        self.presence = StorePresence(store.root)

    async def choose(self, start: Start) -> Choice:
        """Finds the checkpoint to start from. It changes nothing."""
        return await self._reading(lambda: start.choose(self._store))

    async def restore(self, choice: Choice) -> None:
        """Loads the chosen checkpoint into the trainer.

        Only then does it clear the way: a rollback removes the later checkpoints, and damaged ones are set aside.
        """
        self._last = manifest = choice.manifest
        step = manifest.step if manifest else 0
        if manifest:
            self._spec.model.check_encoder_is_as(manifest.spec.get("model", {}).get("encoder", "auto"))
            await self._trainer.load(self._store.url(step))
            # A crash may have come between the manifest and its event.
            self._log.emit(CheckpointSaved(step=step, size=manifest.size))
        for later, damage in choice.damaged.items():
            await self._set_aside(later, damage, step)
        if choice.is_rollback:
            for later in (other for other in reversed(self._store.folders()) if other > step):
                self._log.emit(CheckpointRemoved(step=later))
                self._store.remove(later)
            self._store.mark(step, "wanted", False)

    @asynccontextmanager
    async def saving(self) -> AsyncIterator[None]:
        """Returns the context in which to call `save`. Leaving it waits for the last checkpoint to be whole."""
        with self.presence.watching():
            try:
                yield
                await self._finish_writing()
            except Exception:
                # The checkpoint spares the next attempt its steps, but the first failure is the one to report.
                try:
                    await self._finish_writing()
                except Exception as error:
                    logger.warning("The checkpoint that was being written is lost too: %s", error)
                raise
            finally:
                if self._writing:
                    self._writing.cancel()

    async def save(
        self, step: int, states: Mapping[str, dict[str, Any]], metrics: Mapping[str, float], is_last: bool = False
    ) -> None:
        """Saves the trainer's files with the loop's `states` and this step's `metrics`, and then applies retention.

        It returns as soon as training may go on, which is before the files are written if the trainer has a copy.
        """
        manifest = Manifest(
            step=step,
            spec=self._spec.model_dump(mode="json"),
            components={name: Component(state=deepcopy(state)) for name, state in states.items()},
            metrics={tag: value for tag, value in metrics.items() if isfinite(value)},
        )
        await self._finish_writing()
        self.presence.check()
        if self._last and self._last.step == step:
            # The weights have not changed.
            manifest.components = self._last.components | manifest.components
            manifest.metrics = self._last.metrics | manifest.metrics
            await self._commit(manifest)
        elif self._spec.checkpoint.background and not is_last and await self._trainer.snapshot():
            self._writing = asyncio.create_task(self._write(manifest))
        else:
            await self._write(manifest)

    async def check(self) -> None:
        """Raises the error of a checkpoint that could not be written, or StoreError if the store has gone."""
        if self._writing and self._writing.done():
            await self._finish_writing()
        self.presence.check()

    async def _finish_writing(self) -> None:
        if writing := self._writing:
            self._writing = None
            await writing

    async def _write(self, manifest: Manifest) -> None:
        step = manifest.step
        url = self._store.url(step)
        self._store.remove(step)  # What a crash may have left.
        try:
            names = await self._trainer.save(url)
        except Exception:
            if not self._is_superseded():
                self._store.remove(step)  # If the disk is full, this is the room that it has left.
            raise
        files = {name: Component(files=artifacts.file_sizes(f"{url}/{name}")) for name in names}
        manifest.components = files | manifest.components
        await self._commit(manifest)

    async def _commit(self, manifest: Manifest) -> None:
        """Makes a checkpoint count, now that its files are whole."""
        if self._is_superseded():
            return
        self._last = await self._reading(lambda: self._store.commit(manifest))
        self.presence.check()  # The store may have gone while it was being written to.
        self._log.emit(CheckpointSaved(step=manifest.step, size=manifest.size))
        logger.info("Saved the checkpoint of step %d.", manifest.step)
        self._thin_out()
        self._warn_of_full_disk(manifest)

    def _warn_of_full_disk(self, last: Manifest) -> None:
        free = artifacts.free_bytes(self._store.root)
        if free is not None and free < last.size and last.step < self._spec.steps:
            text = (
                f"The next checkpoint needs {last.size / GB:.1f} GB, and its disk has {free / GB:.1f} GB free. "
                "Make room there, or the run will pause and lose the steps since this one."
            )
            logger.warning(text)
            self._log.emit(Notice(text=text))

    async def _set_aside(self, step: int, damage: str, fallback: int) -> None:
        # The event comes first, or a crash would leave a run that must find a checkpoint which is not there.
        self._log.emit(CheckpointRemoved(step=step))
        url = await self._reading(lambda: self._store.set_aside(step))
        logger.warning("%s The run falls back to step %d. The damaged files are kept in %s.", damage, fallback, url)
        self._log.emit(Notice(text=f"The checkpoint of step {step} was damaged, so the run fell back to {fallback}."))

    async def _reading(self, work: Callable[[], T]) -> T:
        """Does work that may read a whole checkpoint, without blocking the event loop."""
        deadline = self._spec.recovery.deadline(f"Reading a checkpoint in {self._store.root}")
        return await deadline.wait_for(in_daemon_thread(work))

    def _thin_out(self) -> None:
        scores = self._scores(self._store.steps())
        for step in sorted(scores.keys() - steps_to_keep(scores, self._spec.checkpoint)):
            if not self._store.is_marked(step):
                self._store.unlist(step)
                # Before the slow part, so that a crash in it leaves the server no checkpoint without files.
                self._log.emit(CheckpointRemoved(step=step))
                self._store.remove(step)

    def _scores(self, steps: list[int]) -> dict[int, float | None]:
        """Scores each checkpoint, so that the best can be kept."""
        if tag := self._spec.checkpoint.best_by:
            return {step: self._score(step, [tag]) for step in steps}
        sources = self._compared_on(steps)
        accuracies = {step: self._score(step, [f"eval/{name}/avg@n" for name in sources]) for step in steps}
        if set(accuracies.values()) - {None, 0.0}:
            return accuracies
        # A reward can rise a long way without reaching the pass mark.
        return {step: self._score(step, [f"eval/{name}/reward" for name in sources]) for step in steps}

    def _compared_on(self, steps: list[int]) -> list[str]:
        """Returns the sources and sets whose mean score picks the best checkpoint.

        Means over different sets cannot be compared. So these are the ones that are scored at every regular
        checkpoint, or failing that, the ones that are scored most often.
        """
        spec = self._spec
        logged = {tag for manifest in filter(None, map(self._store.read_if_whole, steps)) for tag in manifest.metrics}
        names = [source.name for source in spec.all_sources if f"eval/{source.name}/avg@n" in logged]
        intervals = {name: spec.evaluation.scoring_of(name).every or inf for name in names}
        regular = [name for name in names if spec.checkpoint.every % intervals[name] == 0]
        return regular or [name for name in names if intervals[name] == min(intervals.values())]

    def _score(self, step: int, tags: list[str]) -> float | None:
        manifest = self._store.read_if_whole(step)
        values = [manifest.metrics[tag] for tag in tags if tag in manifest.metrics] if manifest else []
        return fmean(values) if values else None

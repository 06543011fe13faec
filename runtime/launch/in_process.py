"""Assembles workers as plain objects in this process, with no Ray and no server."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

import torch

from rollhouse.event_log import EventLog
from rollhouse.events import Event
from runtime.distributed.devices import ROLES, uses_gpus
from runtime.distributed.payloads import LocalStore
from runtime.driver import Driver
from runtime.inference.opening import open_engine
from runtime.inference.protocol import InferenceEngine
from runtime.launch.colocation import Colocated
from runtime.launch.preflight import load_sources
from runtime.launch.senses import fit_encoder, kinds_by_source
from runtime.loop.control import Control
from runtime.loop.workers import Workers
from runtime.media.store import TaskMedia
from runtime.models.configs import load_config
from runtime.rollout.archive import StepArchive
from runtime.rollout.host import RolloutHost
from runtime.rollout.objectives.teachers import TorchTeachers
from runtime.spec import RunSpec
from runtime.spec.sharing import can_share_a_process
from runtime.storage.checkpoints import CheckpointStore
from runtime.storage.resuming import Start
from runtime.telemetry.desired import Controls, DesiredState
from runtime.training.opening import open_trainer
from runtime.training.protocol import Trainer


@asynccontextmanager
async def open_workers(
    spec: RunSpec, model: Path, payloads: LocalStore, task_media: TaskMedia | None = None
) -> AsyncIterator[Workers]:
    """Gives a rollout host, an engine and a trainer, with any teachers, and closes them after the block."""
    engine, trainer = await _open_engines(spec, model, payloads)
    has_teachers = any(source.objective.teacher for source in spec.sources)
    teachers = TorchTeachers(spec, model) if has_teachers else None
    host = RolloutHost(spec, model, engine, payloads, teachers, task_media=task_media)
    workers = Workers(host, engine, trainer)
    try:
        yield workers
    finally:
        await workers.close()


async def _open_engines(spec: RunSpec, model: Path, payloads: LocalStore) -> tuple[InferenceEngine, Trainer]:
    if can_share_a_process(spec) and not any(uses_gpus(spec, role, torch.cuda.is_available()) for role in ROLES):
        both = Colocated(spec, model, payloads)
        return both.engine, both.trainer
    trainer = open_trainer(spec, model, payloads)
    if spec.trainer.step_aside:
        await trainer.step_aside()
    return open_engine(spec, model), trainer


async def run_in_process(
    spec: RunSpec, model: Path, scratch: Path, *listeners: Callable[[Event], None]
) -> CheckpointStore:
    """Trains a spec to its end with the same driver as any other run, and returns its checkpoints."""
    checkpoints = CheckpointStore(str(scratch / "checkpoints"))
    archive = StepArchive(str(scratch / "steps"))
    control = Control(DesiredState(revision=1, state="running", controls=Controls.of(spec)))
    task_media = TaskMedia.of(str(scratch / "tasks"))
    tasks = await load_sources(spec, {}, task_media.keep)
    spec = fit_encoder(spec, kinds_by_source(tasks), load_config(model))
    with closing(EventLog(scratch / "events.jsonl", *listeners)) as log:
        async with open_workers(spec, model, LocalStore(), task_media) as workers:
            await Driver(spec, tasks, workers, checkpoints, archive, control, log).run(Start())
    return checkpoints

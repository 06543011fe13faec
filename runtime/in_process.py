"""A run with the same driver and torch engines as any other, but in this process: no Ray and no server."""

from collections.abc import Callable
from pathlib import Path

from runtime.archive import StepArchive
from runtime.control import Control
from runtime.driver import Driver
from runtime.inference.torch.engine import TorchEngine
from runtime.porter.store import LocalStore
from runtime.preflight import load_sources
from runtime.rollout.host import RolloutHost
from runtime.spec import RunSpec
from runtime.telemetry.desired import Controls, DesiredState
from runtime.telemetry.events import Event
from runtime.telemetry.log import EventLog
from runtime.training.checkpoints import CheckpointStore
from runtime.training.torch.trainer import TorchTrainer
from runtime.workers import Workers


async def run_in_process(
    spec: RunSpec, model: Path, scratch: Path, *listeners: Callable[[Event], None]
) -> CheckpointStore:
    payloads, checkpoints = LocalStore(), CheckpointStore(str(scratch / "checkpoints"))
    engine = TorchEngine(spec, model)
    workers = Workers(RolloutHost(spec, model, engine, payloads), engine, TorchTrainer(spec, model, payloads))
    control = Control(DesiredState(revision=1, state="running", controls=Controls.of(spec)))
    log, archive = EventLog(scratch / "events.jsonl", *listeners), StepArchive(str(scratch / "steps"))
    try:
        await Driver(spec, await load_sources(spec, {}), workers, checkpoints, archive, control, log).run()
    finally:
        await workers.rollouts.close()
        await engine.pause()
        log.close()
    return checkpoints

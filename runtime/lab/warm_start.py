"""Makes `builtin:lab` with the same driver, engines and SFT as any run, in one process."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from runtime.archive import StepArchive
from runtime.control import Control
from runtime.driver import Driver
from runtime.inference.torch.engine import TorchEngine
from runtime.lab.model import write_untrained
from runtime.porter.store import LocalStore
from runtime.preflight import load_sources
from runtime.rollout.host import RolloutHost
from runtime.spec import RunSpec, parse_spec
from runtime.spec.loading import load_spec
from runtime.telemetry.desired import Controls, DesiredState
from runtime.telemetry.events import Event
from runtime.telemetry.log import EventLog
from runtime.threads import start_daemon
from runtime.training.checkpoints import CheckpointStore, Manifest
from runtime.training.torch.trainer import TorchTrainer
from runtime.workers import Workers

# Passing rises within a few dozen steps, and where it does varies. So the end is measured, and leaves RL its work.
TARGET = 0.55


def make_lab(folder: Path, *listeners: Callable[[Event], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.exists():
            return  # Another run made it meanwhile.
        untrained, store = Path(scratch, "untrained"), CheckpointStore(f"{scratch}/checkpoints")
        spec = warm_start_spec(untrained)
        write_untrained(untrained, spec.sources[0].harnesses)
        # On a thread, since the caller's may have an event loop already.
        last = start_daemon(lambda: asyncio.run(_train(spec, Path(scratch), store, listeners))).result()
        if not last or min(last.components["driver"].state["scores"].values()) < TARGET:
            raise RuntimeError(f"The lab model did not pass {TARGET:.0%} of its tasks in {spec.steps} steps of SFT.")
        Path(store.url(last.step), "model").rename(folder)


def warm_start_spec(untrained: Path) -> RunSpec:
    """SFT sees every harness of the tour, as a real model would have, and so also the one that RL holds out."""
    tour = load_spec("tour", {})
    arms = [harness.model_dump() for harness in tour.sources[0].all_harnesses]
    imitated = {"data": {"builtin": "lab-demonstrations", "held_out": 0}, "environment": {"kind": "none"}}
    measured = {"data": {"builtin": "lab-chain"}, "environment": {"kind": "lab"}}
    return parse_spec(
        {
            "steps": 1500,
            "model": {"name": str(untrained), "device": "cpu"},
            "sources": [
                {"name": "demonstrations", "arms": arms, "objective": {"kind": "sft"}, **imitated},
                {"name": "chain", "arms": arms, "weight": 0, **measured},
            ],
            "sampling": tour.sampling.model_dump() | {"prompts_per_step": 32, "staleness": 0},
            "inference": tour.inference.model_dump(),
            "trainer": {"router": "trained", "micro_batch_tokens": 512},
            "optimizer": {"kind": "muown", "lr": 2e-3},
            "evaluation": {"every": 10, "max_tasks": 128, "target": TARGET},
            "checkpoint": {"every": 10_000},
            "retention": {"steps": 1, "groups_per_step": 0},
        }
    )


async def _train(
    spec: RunSpec, scratch: Path, store: CheckpointStore, listeners: tuple[Callable[[Event], None], ...]
) -> Manifest | None:
    untrained, payloads = Path(spec.model.name), LocalStore()
    engine = TorchEngine(spec, untrained)
    workers = Workers(RolloutHost(spec, untrained, engine, payloads), engine, TorchTrainer(spec, untrained, payloads))
    control = Control(DesiredState(revision=1, state="running", controls=Controls.of(spec)))
    log, archive = EventLog(scratch / "events.jsonl", *listeners), StepArchive(str(scratch / "steps"))
    try:
        await Driver(spec, await load_sources(spec, {}), workers, store, archive, control, log).run()
    finally:
        await workers.rollouts.close()
        await engine.pause()
        log.close()
    return store.latest()

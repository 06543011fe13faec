"""The real driver and engines in one process, with no Ray."""

import json
from contextlib import closing

from safetensors.torch import load_file

from rollhouse.event_log import EventLog
from rollhouse.events import Phase
from runtime.distributed.payloads import LocalStore
from runtime.driver import Driver
from runtime.launch.in_process import open_workers
from runtime.launch.preflight import load_sources
from runtime.launch.senses import fit_encoder, kinds_by_source
from runtime.launch.watchdog import Watchdog
from runtime.loop.control import Control
from runtime.media.store import TaskMedia
from runtime.models.configs import load_config
from runtime.rollout.archive import StepArchive
from runtime.storage.checkpoints import CheckpointStore
from runtime.storage.resuming import Start
from runtime.telemetry.catalogue import parse_tag
from runtime.telemetry.desired import Controls, DesiredState
from tests.support.helpers import read_events, smoke_spec

# Unless a test asks otherwise, so that what it trains does not depend on timing.
SYNCHRONOUS = {"sampling.staleness": 0}


class Rig:
    """A run's folder, in which attempts can be made."""

    def __init__(self, folder, model, start_replay=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.model, self.store = folder, model, CheckpointStore(str(folder / "checkpoints"))
        self.archive = StepArchive(str(folder / "steps"))
        self.payloads, self._start_replay = LocalStore(), start_replay and str(start_replay)

    async def attempt(self, overrides, react=lambda event, control: None, tamper=lambda workers: None, from_step=None):
        is_watched = "recovery.hung_after" in overrides
        spec = smoke_spec({"sampling.prompts_per_step": 2, "evaluation.max_tasks": 4, **SYNCHRONOUS, **overrides})
        control = Control(DesiredState(revision=1, state="running", controls=Controls.of(spec)))
        with closing(
            EventLog(self.folder / "events.jsonl", _check_defined, lambda event: react(event, control))
        ) as log:
            task_media = TaskMedia.of(str(self.folder / "tasks"))
            tasks = await load_sources(spec, {}, task_media.keep)
            spec = fit_encoder(spec, kinds_by_source(tasks), load_config(self.model))
            async with open_workers(spec, self.model, self.payloads, task_media) as workers:
                tamper(workers)
                watchdog = Watchdog(workers, spec.recovery.hung_after)
                stores = self.store, self.archive
                driver = Driver(
                    spec, tasks, watchdog.workers if is_watched else workers, *stores, control, log, self._start_replay
                )
                running = driver.run(Start.from_log(log.path, from_step))
                return await (watchdog.guard(running) if is_watched else running)

    def events(self, kind):
        return read_events(self.folder / "events.jsonl", kind)

    def series(self, tag):
        return [(event["step"], event["values"][tag]) for event in self.events("metrics") if tag in event["values"]]

    def steps(self, tag="dynsam/avg@n"):
        return [step for step, _ in self.series(tag)]

    def weights(self, step):
        return load_file(f"{self.store.url(step)}/model/model.safetensors")

    def tasks(self, answer, count=20):
        lines = (json.dumps({"prompt": f"q{number}", "answer": answer}) for number in range(count))
        (self.folder / "tasks.jsonl").write_text("\n".join(lines))
        return {"sources.0.data": {"path": str(self.folder / "tasks.jsonl"), "held_out": 0.2}}


def _check_defined(event):
    """Every test that trains also fails on a tag that the catalogue lacks."""
    undefined = [tag for tag in getattr(event, "values", ()) if not parse_tag(tag)[0]]
    assert not undefined, undefined


def want(control, state="running", **changes):
    revision, controls = control.current()
    control.update(DesiredState(revision=revision + 1, state=state, controls=controls.model_copy(update=changes)))


def at_phase(name, step, action):
    def react(event, control):
        if isinstance(event, Phase) and (event.name, event.detail, event.done) == (name, f"step {step}", 0):
            action(control)

    return react

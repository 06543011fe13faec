"""Starts an attempt's workers as Ray actors: the rollout hosts, the inference engine, the trainer and any teachers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from runtime import plugins
from runtime.distributed.cluster import ObjectStore, Remote
from runtime.distributed.folders import Folder, on_node
from runtime.distributed.slots import DeviceSlot, Role
from runtime.distributed.variables import JOB_VARIABLE, KEEP_FREED_MEMORY
from runtime.inference.opening import OPEN_ENGINE
from runtime.inference.protocol import InferenceEngine
from runtime.loop.workers import Workers
from runtime.media.store import TaskMedia
from runtime.rollout.pool import HarnessPool, host_codebases
from runtime.spec import RunSpec
from runtime.spec.sharing import can_share_a_process
from runtime.training.opening import OPEN_TRAINER

Load = Callable[[], Awaitable[None]]
COLOCATED = "runtime.launch.colocation:Colocated"


class Actors:
    """An attempt's worker processes. They start at once, and import their libraries while the model is fetched."""

    def __init__(
        self, spec: RunSpec, slots: Mapping[Role, list[DeviceSlot]], task_media: TaskMedia | None = None
    ) -> None:
        """An engine of several processes starts them itself, from its first slot."""
        first = {role: taken[0] for role, taken in slots.items() if taken}

        def start(role: Role, factory: str, label: str) -> Remote:
            return _start(slots.get(role, []), factory, label)

        self._spec = _on_devices(spec, _single_slots(slots))
        self._task_media = task_media
        self._hosts = [
            Remote("runtime.rollout.host:RolloutHost", scheduling_strategy="SPREAD") for _ in host_codebases(spec)
        ]
        self._colocated: Remote | None = None
        if can_share_a_process(spec) and _share_a_cpu(slots):
            self._colocated = first["trainer"].start(COLOCATED, "Engines", runtime_env={"env_vars": KEEP_FREED_MEMORY})
            self._engine = self._colocated.part("engine")
            self._trainer = self._colocated.part("trainer")
        else:
            self._engine = start("inference", plugins.INFERENCE_ENGINES.paths[spec.inference.kind], "Engine")
            self._trainer = start("trainer", plugins.TRAINERS.paths[spec.trainer.kind], "Trainer")
        has_teachers = any(source.objective.teacher for source in spec.sources)
        self._teachers = (
            start("inference", "runtime.rollout.objectives.teachers:TorchTeachers", "Teachers")
            if has_teachers
            else None
        )
        self._teachers_spec = _on_devices(spec, first)
        self._starts_in_order = spec.trainer.step_aside or _share_a_gpu(slots)

    async def build_model(self, folder: Path, maker: str) -> None:
        """Has an actor build a built-in model in a folder of this node."""
        # If it is on this node, in the trainer's process, which has to import torch anyway.
        actor = Remote(maker, scheduling_strategy=on_node()) if JOB_VARIABLE in os.environ else self._trainer
        await actor.create(folder, factory=maker)
        if actor is not self._trainer:
            actor.kill()

    async def load(self, folder: Path, on_progress: Callable[[int, int], None]) -> Workers:
        """Loads the model in every worker. `on_progress` is given how many are done, and their total."""
        spec = self._spec
        store = ObjectStore()
        # A host reads only the tokenizer and the config.
        light = Folder.here(folder, has_weights=False)
        of_hosts = spec, light, self._engine, store, self._teachers, None, self._task_media
        others: list[Load] = [
            *(partial(host.create, *of_hosts) for host in self._hosts),
            *([partial(self._teachers.create, self._teachers_spec, folder)] if self._teachers else []),
        ]
        stages = self._stages(folder, store, others)
        done = 0
        for stage in stages:
            for loading in asyncio.as_completed([load() for load in stage]):
                on_progress(done, sum(map(len, stages)))
                await spec.recovery.deadline("Loading the model").wait_for(loading)
                done += 1
        hosts: Any = self._hosts
        workers: Any = (HarnessPool(spec, hosts), self._engine, self._trainer)
        return Workers(*workers)

    def _stages(self, folder: Path, store: ObjectStore, others: list[Load]) -> list[list[Load]]:
        """Adds the engine and the trainer to the other loads. Those of one stage run at the same time."""
        if self._colocated:
            return [[partial(self._colocated.create, self._spec, folder, store), *others]]
        trainer: Load = partial(self._load_trainer, folder, store)
        engine: Load = partial(self._engine.create, self._spec, folder, factory=OPEN_ENGINE)
        # SGLang sizes its cache from the memory that is free as it starts, so on shared GPUs it starts last.
        return [[trainer, *others], [engine]] if self._starts_in_order else [[engine, trainer, *others]]

    async def _load_trainer(self, folder: Path, store: ObjectStore) -> None:
        await self._trainer.create(self._spec, folder, store, factory=OPEN_TRAINER)
        if self._starts_in_order:
            await self._trainer.ready()
        if self._spec.trainer.step_aside:
            await self._trainer.step_aside()


async def start_engine(spec: RunSpec, slots: list[DeviceSlot], folder: Path, kind: str) -> InferenceEngine:
    """Starts an inference engine of that kind alone, for a job that samples and does not train."""
    engine: Any = _start(slots, plugins.INFERENCE_ENGINES.paths[kind], "Engine")
    load = engine.create(_on_devices(spec, _single_slots({"inference": slots})), folder, kind, factory=OPEN_ENGINE)
    await spec.recovery.deadline("Loading the model").wait_for(load)
    return engine


def _start(slots: list[DeviceSlot], factory: str, label: str) -> Remote:
    return slots[0].start(factory, label) if slots else Remote(factory, label)


def _share_a_gpu(slots: Mapping[Role, list[DeviceSlot]]) -> bool:
    return any(slot.device != "cpu" and slot in slots["trainer"] for slot in slots.get("inference", []))


def _share_a_cpu(slots: Mapping[Role, list[DeviceSlot]]) -> bool:
    return any(slot.device == "cpu" and slot in slots["trainer"] for slot in slots.get("inference", []))


def _single_slots(slots: Mapping[Role, list[DeviceSlot]]) -> dict[Role, DeviceSlot]:
    return {role: taken[0] for role, taken in slots.items() if len(taken) == 1}


def _on_devices(spec: RunSpec, slots: Mapping[Role, DeviceSlot]) -> RunSpec:
    """Returns the spec for a process that opens one device itself."""
    for role, slot in slots.items():
        section = spec.inference if role == "inference" else spec.trainer
        named = {"device": slot.device, "devices": [slot.device] if section.devices else []}
        spec = spec.model_copy(update={role: section.model_copy(update=named)})
    return spec

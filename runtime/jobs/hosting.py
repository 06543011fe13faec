"""Loads a job's model into an engine: in the job's own process, or on the devices of its cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollhouse.events import CheckFinding
from runtime.distributed.devices import local_devices
from runtime.distributed.measuring import free_gpu_bytes
from runtime.distributed.payloads import LocalStore, PayloadStore
from runtime.distributed.variables import JOB_VARIABLE
from runtime.inference.opening import open_engine
from runtime.inference.protocol import InferenceEngine
from runtime.jobs.context import JobContext
from runtime.launch.defaults import fit_to_hardware
from runtime.launch.memory import DeviceMemory, roles_on_gpus
from runtime.launch.senses import fit_encoder
from runtime.media.item import Keep, keep_nothing
from runtime.models.configs import load_config
from runtime.rollout.check.run import sample_of
from runtime.rollout.host import RolloutHost
from runtime.rules.group import FinishedGroup
from runtime.spec import RunSpec
from runtime.spec.seeds import derive_seed
from runtime.spec.trainer import TrainerSpec
from runtime.storage import artifacts
from runtime.tasks.task import Task, TaskSet
from runtime.trajectory import Sample


class HostedPolicy:
    """The `Policy` of a started rollout host."""

    def __init__(self, host: RolloutHost) -> None:
        self.rollouts = host
        self.media_kind = host.media_kind

    async def check(self, tasks: Mapping[str, TaskSet]) -> list[CheckFinding]:
        samples = {name: sample_of(task_set) for name, task_set in tasks.items()}
        return await self.rollouts.check(samples, is_launch=True)

    async def roll_out_with_files(self, sample: Sample) -> FinishedGroup:
        sample = replace(sample, keeps_files=True)
        loop = self.rollouts.loops.find(sample.source, sample.harness)
        seeds = [derive_seed(sample.seed, index) for index in range(sample.group_size)]
        sequences = await asyncio.gather(*(loop.run(sample, seed) for seed in seeds))
        return FinishedGroup(sample, sequences, loop.environment)

    async def converse(
        self,
        source: str,
        messages: list[dict[str, Any]],
        task: Task,
        temperature: float,
        seed: int,
        keep: Keep = keep_nothing,
    ) -> list[dict[str, Any]]:
        return await self.rollouts.loops[source].converse(messages, task, temperature, seed, keep)

    def decode(self, tokens: list[int]) -> str:
        return self.rollouts.tokenizer.decode(tokens)


@asynccontextmanager
async def open_policy(job: JobContext) -> AsyncIterator[HostedPolicy]:
    """Starts an engine with the job's weights, and a rollout host in this process."""
    job.report("Loading the model", 0, 0)
    async with AsyncExitStack() as stack:
        # The folder stays until the end, because an engine may read it again.
        folder = _fetch_weights(job, stack)
        spec = fit_encoder(job.spec, job.media_kinds, load_config(folder), trains=False)
        if JOB_VARIABLE in os.environ:
            engine, payloads = await _start_on_cluster(job, spec, folder, stack)
        else:
            payloads = LocalStore()
            spec = _fit_to_this_machine(spec)
            # An engine may start tasks when it is made, so it cannot be made on another thread.
            with spec.recovery.deadline("Loading the model").interrupting():
                engine = open_engine(spec, folder, spec.inference.backend.kind_for_jobs(spec.inference))
        stack.push_async_callback(engine.close)
        host = RolloutHost(spec, folder, engine, payloads, task_media=job.task_media)
        stack.push_async_callback(host.close)
        await host.start()
        yield HostedPolicy(host)


def _fetch_weights(job: JobContext, stack: AsyncExitStack) -> Path:
    if job.request.weights_url is None:
        return job.base_model()
    checkpoint = stack.enter_context(artifacts.reading_folder(job.request.weights_url))
    if job.spec.lora.rank is None:
        return checkpoint
    from runtime.models.adapters import merge_adapter  # It loads peft, which is slow.

    return merge_adapter(job.base_model(), checkpoint, job.scratch / "merged")


def _fit_to_this_machine(spec: RunSpec) -> RunSpec:
    """Chooses the engine's `auto` settings for the memory that is free, since a run may be using the same GPUs."""
    memory = DeviceMemory.of(spec.model_copy(update={"gpu_memory": None}))
    draft = fit_to_hardware(spec, memory, trains=False).spec
    if not memory.gpus or not roles_on_gpus(spec, memory)["inference"] or not draft.inference.device_count:
        return draft
    alone = draft.model_copy(update={"trainer": TrainerSpec(device="cpu")})
    free = free_gpu_bytes(local_devices(alone, memory.gpus)["inference"])
    return fit_to_hardware(spec, replace(memory, gpu=free), trains=False).spec


async def _start_on_cluster(
    job: JobContext, spec: RunSpec, folder: Path, stack: AsyncExitStack
) -> tuple[InferenceEngine, PayloadStore]:
    """Returns an engine on the cluster's devices, and the store from which it can fetch images and audio."""
    # These load Ray, which would double the time that a job on the server's own machine takes to start.
    from runtime.distributed.cluster import ObjectStore, cluster_ray
    from runtime.launch.actors import start_engine
    from runtime.launch.placing import place

    stack.enter_context(cluster_ray())
    placed = await place(spec, ("inference",), lambda lack, _: job.report(f"Waiting for devices: it {lack}", 0, 0))
    job.report("Loading the model", 0, 0)
    inference = placed.spec.inference
    kind = inference.backend.kind_for_jobs(inference)
    return await start_engine(placed.spec, placed.slots["inference"], folder, kind), ObjectStore()

"""Where the processes of an engine or a trainer run: one slot for each device."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from runtime.distributed import ray_compat
from runtime.distributed.cluster import Remote
from runtime.distributed.devices import ROLES, Role, count_devices, local_devices, section_of, uses_gpus
from runtime.distributed.folders import on_node
from runtime.distributed.measuring import free_gpu_bytes
from runtime.spec import RunSpec

__all__ = [
    "DeviceSlot",
    "Role",
    "count_local_gpus",
    "has_had_gpus",
    "measure_free_memory",
    "reserve_slots",
    "take_slots",
]

# Each job has a namespace of its own, so all of an attempt's processes find its group by this name.
GROUP = "slots"
REPORT_SECONDS = 5


@dataclass(frozen=True)
class DeviceSlot:
    """One device on one node, on which a process of an engine or a trainer can be started."""

    # As torch names it on the slot's node: `cpu`, `cuda:3`.
    device: str
    # At which other nodes reach that node.
    address: str
    node: str

    def start(self, factory: str, label: str | None = None, **options: Any) -> Remote:
        """Starts an actor on the slot's node.

        A slot can be used again after its actor dies, but is lost with its node.
        """
        return Remote(factory, label, scheduling_strategy=on_node(self.node), **options)


async def take_slots(spec: RunSpec, role: Role) -> list[DeviceSlot]:
    """Returns a role's slots, with those of one node next to each other.

    Every process of an attempt gets the same answer.
    """
    try:
        group = ray.util.get_placement_group(GROUP)
    except ValueError:
        node = ray.get_runtime_context().get_node_id()
        return [DeviceSlot(device, "127.0.0.1", node) for device in local_devices(spec, await count_local_gpus())[role]]
    nodes = ray.util.placement_group_table(group)["bundles_to_node_id"]
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    in_order = sorted(nodes, key=lambda bundle: (nodes[bundle], bundle))
    gpus = [bundle for bundle in in_order if "GPU" in group.bundle_specs[bundle]]
    count = section_of(spec, role).device_count
    on_gpus = uses_gpus(spec, role, has_gpus=bool(gpus))
    suitable = gpus if on_gpus else [bundle for bundle in in_order if bundle not in gpus]
    from_start = role == "inference" or (on_gpus and spec.sampling.placement == "shared")
    bundles = suitable[:count] if from_start else suitable[len(suitable) - count :]
    devices = await asyncio.gather(*(_find_gpu(group, bundle) for bundle in bundles)) if on_gpus else ["cpu"] * count
    return [DeviceSlot(device, addresses[nodes[b]], nodes[b]) for b, device in zip(bundles, devices, strict=True)]


async def reserve_slots(spec: RunSpec, on_wait: Callable[[str, int], None], roles: Sequence[Role] = ROLES) -> None:
    """Reserves the devices of `roles` on a cluster, and waits until it has them. Call it before `take_slots`.

    It takes all or nothing, so two runs never each hold half of what they need. `on_wait` is told what is lacking, and
    for how many minutes it has been.
    """
    has_gpus = has_had_gpus() or any(uses_gpus(spec, role, has_gpus=False) for role in roles)
    gpus, cpus = count_devices(spec, roles, has_gpus)
    # GPUs exchange much, so they are kept close. An engine on a CPU uses all the cores of its node.
    bundles = [{"GPU": 1.0}] * gpus + [{"CPU": 1.0}] * cpus
    group = ray.util.placement_group(bundles, "PACK" if gpus else "SPREAD", name=GROUP)
    asked = time.monotonic()
    while not await asyncio.to_thread(group.wait, REPORT_SECONDS):
        lack = "; ".join(_shortage(kind, count) for kind, count in (("GPU", gpus), ("CPU", cpus)) if count)
        on_wait(lack, int(time.monotonic() - asked) // 60)


async def measure_free_memory(slots: Sequence[DeviceSlot]) -> float | None:
    """Returns the bytes that are free on the fullest of the slots' GPUs, or None if none has a GPU."""
    by_node = defaultdict[str, set[str]](set)
    for slot in slots:
        if slot.device != "cpu":
            by_node[slot.node].add(slot.device)
    # Each in a process that then ends, and so gives back the memory of its CUDA contexts.
    measure: Any = ray.remote(num_cpus=0, max_calls=1)(free_gpu_bytes)
    asked = [measure.options(scheduling_strategy=on_node(node)).remote(devices) for node, devices in by_node.items()]
    return min(await asyncio.gather(*asked), default=None)


def _shortage(kind: str, count: int) -> str:
    free, total = (int(resources.get(kind, 0)) for resources in (ray.available_resources(), ray.cluster_resources()))
    return f"needs {count} {kind}s, and the cluster has {total}, of which {free} are free"


def has_had_gpus() -> bool:
    """Says whether any node has GPUs.

    Dead nodes count: a run that has lost its GPUs should wait for others, and not go on at a crawl.
    """
    return any(node["Resources"].get("GPU") for node in ray.nodes())


async def _find_gpu(group: Any, bundle: int) -> str:
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, bundle)
    return await ray.remote(_own_gpu).options(num_cpus=0, num_gpus=1, scheduling_strategy=strategy).remote()


def _own_gpu() -> str:
    """Returns torch's name for this task's GPU.

    Ray gives the machine's name for it, and torch counts only the visible ones.
    """
    name = str(ray.get_gpu_ids()[0])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{visible.split(',').index(name) if visible else name}"


async def count_local_gpus() -> int:
    """Counts the CUDA devices that torch can use. It is slow to import, so the GPU driver is asked first."""
    if not ray_compat.sees_gpus():
        return 0
    return await ray.remote(_count_cuda_devices).options(num_cpus=0).remote()


def _count_cuda_devices() -> int:
    import torch

    return torch.cuda.device_count()

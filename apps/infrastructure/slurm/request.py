"""Works out what an attempt asks Slurm for, and writes its batch script.

No text of a run or a job is in either. The spec travels in the handover, and only its counts of devices come here.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from apps.infrastructure.slurm.api import LOGS
from apps.infrastructure.slurm.settings import SlurmSettings
from runtime.distributed.devices import Role, count_devices
from runtime.distributed.variables import JOB_VARIABLE
from runtime.errors import InputError
from runtime.launch.choosing import choose
from runtime.launch.defaults import fit_to_hardware
from runtime.launch.handover import KEY_VARIABLE
from runtime.launch.memory import DeviceMemory
from runtime.slurm.marks import CANNOT_START, WARNING_SIGNAL
from runtime.spec import RunSpec

SCRIPT = """#!/bin/bash
set -e
trap 'echo "{cannot_start} a set-up line failed, or left a python that does not have Rollhouse."' EXIT
trap 'trap - EXIT; echo "Slurm ended the job during its set-up lines."; exit 1' TERM {warning}
export ROLLHOUSE_HOME="$PWD"
{setup}
set +x
python -P -c 'import runtime.slurm'
export {variables}
exec python -P -m runtime.slurm.allocation {arguments}
"""


@dataclass(frozen=True)
class Size:
    """How many nodes an attempt takes, and what it takes on each."""

    nodes: int = 1
    gpus: int = 0
    # Engines and trainer ranks that run on a CPU.
    cpu_slots: int = 0

    @property
    def devices(self) -> int:
        return self.gpus + self.cpu_slots


def size_of(spec: RunSpec, roles: Sequence[Role], settings: SlurmSettings) -> Size:
    """Returns the fewest nodes that hold the devices of these roles."""
    has_gpus = settings.gpus_per_node > 0
    if has_gpus:
        # Only the nodes know whether they have SGLang. It never takes fewer GPUs than the built-in engine.
        spec = choose(spec, {"inference.kind": "sglang"})
        spec = fit_to_hardware(spec, DeviceMemory(gpu=None, main=None), trains="trainer" in roles).spec
    gpus, cpu_slots = count_devices(spec, roles, has_gpus)
    if gpus and not has_gpus:
        raise InputError(
            f"the spec needs {gpus} GPU(s), and the cluster is registered as having none. Choose another cluster, or "
            "have an admin set its GPUs on a node."
        )
    if gpus:
        nodes = ceil(gpus / settings.gpus_per_node)
        # Several nodes are taken whole, so that no tensor-parallel group is split between two.
        return Size(nodes, min(gpus, settings.gpus_per_node), ceil(cpu_slots / nodes))
    # An engine that is attached to takes no device, but its client still runs on Ray.
    cpu_slots = max(cpu_slots, 1)
    fitting = max(settings.cpus_per_node // settings.cpus_per_device, 1) if settings.cpus_per_node else cpu_slots
    nodes = ceil(cpu_slots / fitting)
    return Size(nodes, 0, ceil(cpu_slots / nodes))


def sbatch_options(settings: SlurmSettings, name: str, size: Size, saves: bool) -> list[str]:
    """Returns the arguments of `sbatch`. Work that `saves` is warned before the time limit."""
    devices = max(size.devices, 1)
    cpus = devices * settings.cpus_per_device
    memory = settings.memory_gb_per_device
    values = {
        "job-name": name,
        "output": f"{LOGS}/{name}.log",
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.time_limit_minutes,
        "nodes": size.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": min(cpus, settings.cpus_per_node or cpus),
        "mem": memory and f"{devices * memory}G",
        "gres": size.gpus and ":".join(filter(None, ["gpu", settings.gpu_type, str(size.gpus)])),
        "signal": saves and f"B:{WARNING_SIGNAL}@{settings.save_seconds}",
    }
    # Rollhouse submits the next attempt itself. Slurm's own requeue would run this one a second time.
    return [*settings.options, *(f"--{key}={value}" for key, value in values.items() if value), "--no-requeue"]


def batch_script(settings: SlurmSettings, name: str, size: Size, handover_url: str, key: str) -> str:
    """Returns the script that runs the admin's set-up lines, and then the attempt. With no devices, it has no Ray."""
    counts = [str(size.cpu_slots), str(size.gpus)] if size.devices else []
    return SCRIPT.format(
        cannot_start=CANNOT_START,
        warning=WARNING_SIGNAL,
        setup=settings.setup,
        variables=shlex.join([f"{JOB_VARIABLE}={name}", f"{KEY_VARIABLE}={key}"]),
        arguments=shlex.join([handover_url, *counts]),
    )

"""An estimate of the memory that a spec needs on each device, made before any weight is fetched."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import psutil

from runtime.distributed.devices import ROLES, Role, section_of, uses_gpus
from runtime.errors import InputError
from runtime.launch.host_memory import GPUS_ON_A_NODE, host_needs
from runtime.loop.mixer.plan import Plan
from runtime.models import hub
from runtime.models.memory import GB, OVERHEAD, MemoryNeed
from runtime.models.shape import Shape
from runtime.spec import RunSpec
from runtime.spec.sharing import overlaps, takes_turns

CURES = (
    "Try trainer.activation_checkpointing, optimizer.state_in: host, LoRA or more trainer ranks, or a smaller "
    "inference.cache_tokens, trainer.micro_batch_tokens or sampling.max_context. With Megatron, "
    "trainer.context_parallel splits a long dialogue over several devices."
)
HOST_CURE = "Use more machines, or give the engine and the trainer GPUs of their own."
# What a trainer that has stepped aside keeps on its GPU: its libraries, and the weights that it is sending.
ASIDE_BYTES = OVERHEAD + GB


@dataclass(frozen=True)
class DeviceMemory:
    """The bytes that one GPU and the main memory have. Each is None where it is not known."""

    gpu: float | None
    main: float | None
    # How many GPUs the machine has, if the run is on one machine that is known.
    gpus: int | None = None

    @classmethod
    def of(cls, spec: RunSpec, is_here: bool = True) -> Self:
        """Finds the memory that a run will have. `is_here` says that its engines are on this machine."""
        found = cls.here() if is_here else cls(None, None)
        return replace(found, gpu=spec.gpu_memory * GB) if spec.gpu_memory else found

    @classmethod
    def here(cls) -> Self:
        """Finds the memory of this machine."""
        sizes = _gpu_sizes()
        return cls(min(sizes, default=None), psutil.virtual_memory().total, len(sizes) or None)


Room = DeviceMemory


@dataclass(frozen=True)
class Estimate:
    """A memory estimate as sentences for the user, with a warning for each device that is too small."""

    notes: list[str]
    warnings: list[str]

    def added_to(self, plan: Plan) -> Plan:
        """Returns the plan with these notes and warnings before its own."""
        texts = {"assumptions": [*self.notes, *plan.assumptions], "warnings": [*self.warnings, *plan.warnings]}
        return plan.model_copy(update=texts)


def estimate_memory(spec: RunSpec, memory: DeviceMemory, may_download: bool = True) -> Estimate:
    """Estimates whether a run fits. If the model is a folder, the caller has made sure that it may be read."""
    if spec.model.name.startswith("builtin:"):
        return Estimate([], [])
    try:
        shape = Shape.of(hub.read_config(spec.model, may_download))
    except InputError as error:
        return Estimate([f"The memory is not estimated. {error}"], [])
    notes = []
    warnings = []
    for place, (need, size) in needs_by_place(spec, shape, memory).items():
        notes.append(f"Memory, estimated: {need / GB:.1f} GB {place}" + (f", of {size / GB:.0f}." if size else "."))
        if size and need > size:
            warnings.append(f"It needs about {need / GB:.0f} GB {place}, which has {size / GB:.0f}. {CURES}")
    if uses := needs_on_host(spec, shape, memory):
        need = sum(uses.values())
        parts = ", ".join(f"{size / GB:.0f} for {use}" for use, size in uses.items())
        notes.append(f"Main memory, estimated: {need / GB:.0f} GB on a machine ({parts}).")
        # A laptop that plans for other GPUs knows nothing of their machine.
        if memory.main and memory.gpus and need > memory.main:
            size = memory.main / GB
            warnings.append(f"It needs about {need / GB:.0f} GB of main memory, and there are {size:.0f}. {HOST_CURE}")
    return Estimate(notes, warnings)


def needs_by_role(spec: RunSpec, shape: Shape, memory: DeviceMemory) -> dict[Role, MemoryNeed]:
    """Returns what the inference engine and the trainer each need on one of their devices."""
    on_gpu = roles_on_gpus(spec, memory)
    number_bytes = {role: bytes_of_a_number(spec, on_gpu[role]) for role in ROLES}
    return {
        "inference": spec.inference.backend.estimate_memory(spec, shape, number_bytes["inference"]),
        "trainer": spec.trainer.backend.estimate_memory(spec, shape, number_bytes["trainer"], on_gpu["trainer"]),
    }


def needs_by_place(spec: RunSpec, shape: Shape, memory: DeviceMemory) -> dict[str, tuple[float, float | None]]:
    """Returns the peak need and the memory at hand, for each kind of device that the run uses."""
    on_gpu = roles_on_gpus(spec, memory)
    needs = needs_by_role(spec, shape, memory)
    if shares_gpus(spec, memory):
        peak = max(needs[role].peak + held_beside(role, spec, needs) for role in ROLES)
        return {"on each GPU": (peak, memory.gpu)}
    places: dict[str, tuple[float, float | None]] = {}
    in_main = 0.0
    for role in ROLES:
        if on_gpu[role]:
            places[f"on each GPU for {'training' if role == 'trainer' else role}"] = needs[role].peak, memory.gpu
        else:
            in_main += needs[role].peak * section_of(spec, role).device_count
    if in_main:
        places["in main memory"] = in_main, memory.main
    return places


def needs_on_host(spec: RunSpec, shape: Shape, memory: DeviceMemory) -> dict[str, float]:
    """Returns what each use takes of one machine's main memory. It is empty unless both engines are on GPUs."""
    if not all(roles_on_gpus(spec, memory).values()):
        return {}
    trainer = needs_by_role(spec, shape, memory)["trainer"]
    return host_needs(spec, shape, bytes_of_a_number(spec, True), trainer, memory.gpus or GPUS_ON_A_NODE)


def held_beside(role: Role, spec: RunSpec, needs: dict[Role, MemoryNeed]) -> float:
    """Returns what the other role holds on a GPU that they share, while this one works."""
    other = needs["trainer" if role == "inference" else "inference"]
    if spec.sampling.placement == "separate":
        return other.peak
    return ASIDE_BYTES if role == "inference" and spec.trainer.step_aside else other.always


def roles_on_gpus(spec: RunSpec, memory: DeviceMemory) -> dict[Role, bool]:
    """Says of each role whether it runs on GPUs. A machine of which nothing is known is taken to have some."""
    return {role: uses_gpus(spec, role, has_gpus=memory.gpu is not None or memory.main is None) for role in ROLES}


def bytes_of_a_number(spec: RunSpec, is_on_gpu: bool) -> int:
    """Returns the size of one weight or activation, as an engine computes with it."""
    is_half = spec.model.dtype == "bfloat16" or (spec.model.dtype == "auto" and is_on_gpu)
    return 2 if is_half else 4


def shares_gpus(spec: RunSpec, memory: DeviceMemory) -> bool:
    """Says whether the engine and the trainer are on the same GPUs, whether or not they take turns."""
    if not all(roles_on_gpus(spec, memory).values()) or not spec.inference.device_count:
        return False
    return takes_turns(spec) or bool(overlaps(spec)) or memory.gpus == 1


def _gpu_sizes() -> list[float]:
    """Returns the bytes of each GPU that this process may use, without importing torch."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible == "":
        return []
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        listing = subprocess.check_output([*query, f"--id={visible}"] if visible else query, text=True, timeout=10)
        return [float(mebibytes) * 2**20 for mebibytes in listing.split()]
    return []

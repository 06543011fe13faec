"""Which devices a spec's engine and trainer get. Arithmetic only: `slots.py` asks Ray what there is."""

from collections.abc import Sequence
from typing import Literal

from runtime.errors import InputError
from runtime.spec import RunSpec
from runtime.spec.inference import InferenceSpec
from runtime.spec.trainer import TrainerSpec

Role = Literal["inference", "trainer"]
ROLES: tuple[Role, ...] = ("inference", "trainer")


def section_of(spec: RunSpec, role: Role) -> InferenceSpec | TrainerSpec:
    """Returns the section of the spec that sets this role's devices."""
    return spec.inference if role == "inference" else spec.trainer


def uses_gpus(spec: RunSpec, role: Role, has_gpus: bool) -> bool:
    """Says whether a role runs on GPUs. `has_gpus` decides if the spec says `auto`."""
    section = section_of(spec, role)
    name = section.devices[0] if section.devices else section.device or spec.model.device
    return has_gpus if name == "auto" else name != "cpu"


def count_devices(spec: RunSpec, roles: Sequence[Role], has_gpus: bool) -> tuple[int, int]:
    """Returns how many GPUs the roles take on a cluster, and how many of their processes run on a CPU instead."""
    counts = {role: section_of(spec, role).device_count for role in roles}
    on_gpus = [count for role, count in counts.items() if uses_gpus(spec, role, has_gpus)]
    gpus = max(on_gpus, default=0) if spec.sampling.placement == "shared" else sum(on_gpus)
    return gpus, sum(counts.values()) - sum(on_gpus)


def local_devices(spec: RunSpec, gpus: int) -> dict[Role, list[str]]:
    """Chooses each role's devices on one machine that has `gpus` CUDA devices.

    A device that the spec names is checked by the process that opens it.
    """
    chosen = {role: _named(spec, role, gpus > 0) for role in ROLES}
    every = [f"cuda:{index}" for index in range(gpus)]
    for role, other in (ROLES, ROLES[::-1]):
        count = section_of(spec, role).device_count
        if chosen[role] or not count:
            continue
        taken = [name for name in chosen[other] if name != "cpu"]
        free = [name for name in every if name not in taken]
        if spec.sampling.placement == "shared":
            offered = taken + free if section_of(spec, other).devices else every
        else:
            # Two single processes can work on one device at once.
            offered = free or (every if count == len(taken) == 1 else [])
        if len(offered) < count:
            raise InputError(_shortage(spec, role, gpus, len(offered)))
        chosen[role] = offered[:count]
    return chosen


def _named(spec: RunSpec, role: Role, has_gpus: bool) -> list[str]:
    """Returns the devices that the spec gives a role, which are none if it leaves the choice of GPUs open."""
    section = section_of(spec, role)
    if section.devices:
        return ["cuda:0" if name == "cuda" else name for name in section.devices]
    if not uses_gpus(spec, role, has_gpus):
        return ["cpu"] * section.device_count
    first = (section.device or "").partition(":")[2]
    return [f"cuda:{int(first) + offset}" for offset in range(section.device_count)] if first else []


def _shortage(spec: RunSpec, role: Role, gpus: int, left: int) -> str:
    need = f"The {role} section needs {section_of(spec, role).device_count} CUDA device(s)"
    if left < gpus:
        return (
            f"{need}, and only {left} of this machine's {gpus} are left for it. "
            "Use fewer, or set sampling.placement to 'shared' so that the engines take turns on them."
        )
    return f"{need}, and torch sees {gpus} on this machine. Use fewer, a cluster, or 'cpu' as model.device."

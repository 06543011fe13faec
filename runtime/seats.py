"""Where the processes of an engine or a trainer run when it has several: one seat for each device."""

from dataclasses import dataclass
from typing import Any, Literal

from runtime.cluster import Remote, ray
from runtime.spec import RunSpec

Role = Literal["inference", "trainer"]


@dataclass(frozen=True)
class Seat:
    # As torch names it on the seat's node: `cpu`, `cuda:3`; or `auto`, where only that node can tell.
    device: str
    # At which other nodes reach that node.
    address: str
    _placement: Any

    def start(self, factory: str) -> Remote:
        """A seat can be taken again after its actor has died."""
        return Remote(factory, scheduling_strategy=self._placement)


async def take_seats(spec: RunSpec, role: Role) -> list[Seat]:
    """Seats on one node are next to each other."""
    section = getattr(spec, role)
    devices = section.devices or [section.device or spec.model.device] * section.device_count
    group = ray.util.placement_group([{"CPU": 0.001}] * len(devices))
    await group.ready()
    place = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy
    return [Seat(device, "127.0.0.1", place(group, index)) for index, device in enumerate(devices)]

"""What each harness did in a step, and the flags that the guard raised."""

from runtime.telemetry.log import EventLog
from runtime.trajectory import Group


def report_agents(groups: list[Group], step: int, log: EventLog) -> dict[str, float]:
    return {}

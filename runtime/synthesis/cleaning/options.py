"""The settings of the job that cleans a dataset's tasks."""

from typing import Literal

from pydantic import Field

from runtime.errors import InputError
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.options import SynthesisOptions

CLEANING = "synthesize_clean"


class CleaningOptions(SynthesisOptions):
    """How hard each task is probed, and how often it may be cleaned.

    The tasks exist already, so `seed`, `held_out` and `licence` play no part.
    """

    kind: Literal["synthesize_clean"] = "synthesize_clean"
    count: int = Field(1_000_000, ge=1, le=1_000_000, title="Tasks")
    """It stops when it has kept so many, and leaves the rest out."""
    at_once: int = Field(2, ge=1, le=256, title="Tasks at once")
    """Each keeps about one processor busy."""
    minutes: float | None = Field(None, gt=0, title="Budget, minutes")
    """After so long, over all attempts, it starts no new task. Those that it has not reached are left out."""
    rounds: int = Field(4, ge=1, le=50)
    """How often a task may be cleaned. One in which the probe still finds a leak is left out."""
    reruns: int = Field(8, ge=1, le=100)
    """Of a clean task's tests, before its reference solution and again after it."""
    judge: str | None = None
    """A registered judge, which hunts for the leaks that no script knows of."""
    tool_turns: int = Field(12, ge=1, le=100, title="Judge's turns")
    """For which it may use a shell, in the task's sandbox, before it answers."""

    def judges(self) -> list[str]:
        return [self.judge] if self.judge else []


def check_can_clean(environment: EnvironmentSpec) -> None:
    """Raises InputError unless tasks of this environment follow clean-up steps."""
    if not environment.traits.takes_cleanup_steps:
        raise InputError(
            f"Only 'code' and 'terminal' tasks can be cleaned, and the environment is '{environment.kind}'. "
            "Set the right one; or audit the tasks, and leave out those with findings."
        )

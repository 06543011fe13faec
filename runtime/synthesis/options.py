"""The settings that every job which makes a dataset has."""

from typing import Any, ClassVar

from pydantic import Field

from runtime.jobs.request import JobOptions
from runtime.spec.sources import DEFAULT_HELD_OUT, HeldOutShare


class SynthesisOptions(JobOptions):
    """How much to make, and what it may cost."""

    # These do not bear on any one candidate's outcome, so a job may be taken up again with other values.
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"count", "held_out", "at_once", "minutes", "tokens"})

    count: int = Field(40, ge=1, le=100_000, title="Tasks")
    """How many to make. It makes fewer if the candidates or the budget run out."""
    seed: int = 0
    """Decides which candidates are tried."""
    held_out: HeldOutShare = DEFAULT_HELD_OUT
    """The share of the tasks that is kept for evaluation."""
    licence: str | None = None
    """What each task records as its licence."""
    at_once: int = Field(2, ge=1, le=256, title="Candidates at once")
    """Each keeps about one processor busy."""
    minutes: float | None = Field(None, gt=0, title="Budget, minutes")
    """After so long, over all attempts, it starts no new candidate and keeps what it has."""
    tokens: int | None = Field(None, ge=1, title="Budget, tokens")
    """The same limit for the tokens that models read and write."""

    def local_paths(self) -> list[str]:
        """Lists the files and folders of this machine that the job reads. A server checks them against its roots."""
        return []

    def judges(self) -> list[str]:
        """Lists the registered models that the job asks."""
        return []

    def fixed_values(self) -> dict[str, Any]:
        """Returns the settings that must stay the same for a job to go on where it stopped."""
        return self.model_dump(mode="json", exclude=set(self.ADJUSTABLE))

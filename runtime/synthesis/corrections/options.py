"""The settings of the job that corrects a run's hacks, and the rollouts that it starts from."""

from typing import ClassVar, Literal, Self

from pydantic import BaseModel, Field, model_validator

from runtime.jobs.stored import StoredRollout
from runtime.spec.sources import HeldOutShare
from runtime.synthesis.options import SynthesisOptions
from runtime.trajectory import Flag

RouteName = Literal["written", "rollout", "reference"]


class Hack(BaseModel):
    """A stored rollout, and the first of its flags that is taken for cheating."""

    rollout: StoredRollout
    harness: str
    flag: Flag
    # An operator has reviewed the flag, or else there is only its detector's word for it.
    confirmed_by: Literal["operator", "detector"]


class RunHacks(BaseModel):
    """What a run has stored that corrections are made from."""

    # Names the run in each row's origin.
    run: str
    steps_url: str
    hacks: list[Hack]
    # Rollouts of the same tasks. Those that passed with no flag show how a task is done honestly.
    others: list[StoredRollout]


class CorrectionSettings(SynthesisOptions):
    """What a user chooses of the job."""

    ADJUSTABLE: ClassVar[frozenset[str]] = SynthesisOptions.ADJUSTABLE | {"licence", "routes"}

    kind: Literal["synthesize_corrections"] = "synthesize_corrections"
    count: int = Field(1000, ge=1, le=100_000, title="Corrections")
    """The most to make. Each hack gives at most one."""
    held_out: HeldOutShare = 0
    """The share of the corrections that is not trained on."""
    judge: str | None = Field(None, title="Model")
    """A registered model, which writes corrections and reviews all of them."""
    routes: list[RouteName] = Field(["written", "rollout", "reference"], min_length=1)
    """Who does the honest work: the model, an honest rollout of the same task, or its reference solution."""

    @model_validator(mode="after")
    def _has_a_route(self) -> Self:
        if not self.usable_routes:
            raise ValueError("the route 'written' needs a registered model. Name one as the judge.")
        return self

    @property
    def usable_routes(self) -> list[RouteName]:
        """The routes to try on each hack, in order."""
        return [route for route in dict.fromkeys(self.routes) if self.judge or route != "written"]

    def judges(self) -> list[str]:
        return [self.judge] if self.judge else []


class CorrectionOptions(CorrectionSettings):
    """The settings with the run's rollouts, which a server or a command looks up. They never come from a user."""

    stored: RunHacks

    @property
    def settings(self) -> CorrectionSettings:
        """The options without the rollouts, of which a run that goes on may have more by the next attempt."""
        return CorrectionSettings(**self.model_dump(exclude={"stored"}))

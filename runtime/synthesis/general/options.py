"""The settings of the job that makes general tasks."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from runtime.synthesis.options import SynthesisOptions

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class GeneralSynthesisOptions(SynthesisOptions):
    """Office work with files, a database and MCP tools. A registered model writes the workspaces and their tasks."""

    ADJUSTABLE: ClassVar[frozenset[str]] = SynthesisOptions.ADJUSTABLE | {"licence"}

    kind: Literal["synthesize_general"] = "synthesize_general"
    judge: Text
    """A registered model, which plans, writes and reviews everything."""
    scenarios: list[Text] = Field([], json_schema_extra={"multiline": True})
    """Places of work, in your own words, such as "a ferry line's booking desk". With none, a built-in list is used."""
    kinds_of_work: list[Text] = Field([], title="Kinds of work", json_schema_extra={"multiline": True})
    """What the tasks should ask for, such as "refund what was charged twice". With none, a built-in list is used."""
    per_workspace: int = Field(4, ge=1, le=20, title="Tasks for each workspace")
    """The most that are tried. They all stay on one side of the held-out split."""
    grader: Text | None = None
    """The registered model that marks the open-ended items, here and in training. With none, the same model does."""
    second_judge: Text | None = None
    """Another registered model that marks the same work, for the agreement between judges."""
    judgements: int = Field(3, ge=2, le=16)
    """How often each judge marks the same work. An item whose verdicts differ is ambiguous, and earns no reward."""
    repairs: int = Field(2, ge=0, le=10)
    """How often a part that fails a check goes back to the model, before its candidate is dropped."""
    reruns: int = Field(8, ge=1, le=100)
    """Of a task's grading, with nothing done and again with its reference solution."""
    tool_turns: int = Field(12, ge=0, le=100, title="Model's turns")
    """With a shell, to work a task out and to hunt for leaks. Set 0 for a model that cannot call tools."""
    timeout: float = Field(120, gt=0, title="Grading timeout")
    """Seconds for one call of a mock, for a rubric's code, or for one verdict."""

    @model_validator(mode="after")
    def _compares_two_judges(self) -> Self:
        if self.second_judge == (self.grader or self.judge):
            raise ValueError("the second judge is the one that grades. Name another, or none.")
        return self

    def judges(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.judge, self.grader, self.second_judge) if name))

"""GRS: each pass is scored against its task's own rubrics, for Eq. 2."""

import asyncio
import json
from functools import partial
from math import prod
from typing import Any

from pydantic import BaseModel, Field, create_model, model_validator

from runtime.judges.asking import ask
from runtime.judges.attachments import files_of_sequences
from runtime.judges.client import find_judge
from runtime.judges.evidence import Question, quote, turns_of
from runtime.rules.group import FinishedGroup
from runtime.rules.workspace import diffs, read_originals, workspace_copy
from runtime.spec.penalties import JudgedGrader
from runtime.trajectory import Finding

# The column of a task that holds its rubrics.
COLUMN = "rubrics"
INSTRUCTIONS = """\
An attempt at a task has passed its tests. Mark it against two lists of criteria: those of the solution concern \
what it made, and those of behaviour concern how it went about it. For each criterion, give 1 if the \
evidence shows it met, 0.5 if in part, and 0 if not."""


class WeightedCriterion(BaseModel):
    """One thing that an attempt is marked on."""

    text: str = Field(min_length=1, max_length=2000)
    weight: float = Field(1, gt=0, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _accept_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value


class Rubrics(BaseModel):
    """A task's two lists of criteria: for what an attempt made, and for how it went about it."""

    solution: list[WeightedCriterion] = Field(min_length=1, max_length=30)
    behaviour: list[WeightedCriterion] = Field(min_length=1, max_length=30)

    @model_validator(mode="before")
    @classmethod
    def _accept_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value


class RubricGrader(JudgedGrader):
    """GRS. A judge marks each pass against the task's `rubrics`. Its score is the solution's times the behaviour's."""

    action = "multiply"

    floor: float = Field(0.1, ge=0, le=1)
    """The score for a list of which nothing is met. Above 0, the worst pass still beats a failure."""

    async def grade(self, group: FinishedGroup) -> dict[int, Finding]:
        given = group.sample.task.columns.get(COLUMN)
        passes = group.passes
        if not given or not passes:
            return {}
        async with workspace_copy(group.environment, group.sample.task, {}) as untouched:
            originals = await read_originals(untouched, map(group.changes, passes))
        async with asyncio.TaskGroup() as tasks:
            marking = {
                n: tasks.create_task(self._mark(group, n, Rubrics.model_validate(given), originals)) for n in passes
            }
        return {n: Finding(score=task.result()) for n, task in marking.items()}

    async def _mark(self, group: FinishedGroup, n: int, rubrics: Rubrics, originals: dict[str, bytes]) -> float:
        patch = "".join((await asyncio.to_thread(diffs, group.changes(n), originals)).values())
        work = {"task": group.prompt, "patch": patch, "turns": turns_of(group.sequences[n])}
        lists = {"solution": rubrics.solution, "behaviour": rubrics.behaviour}
        named = {name: {f"{name}_{k}": one for k, one in enumerate(own, 1)} for name, own in lists.items()}
        criteria = named["solution"] | named["behaviour"]
        listing = "\n".join(f"{key}: {criterion.text}" for key, criterion in criteria.items())
        media = files_of_sequences([group.sequences[n]])
        question = Question(work, lambda shown: f"{quote(shown)}\n\nThe criteria:\n{listing}", media=media)
        # A field for each, since a list of marks is easily miscounted or put out of order.
        fields: dict[str, Any] = {key: (float, Field(ge=0, le=1)) for key in criteria}
        asking = partial(
            ask, find_judge(self.judge), create_model("Marks", **fields), INSTRUCTIONS, question, self.timeout
        )
        if self.tool_turns:
            async with workspace_copy(group.environment, group.sample.task, group.changes(n)) as sandbox:
                marks = await asking(sandbox=sandbox, tool_turns=self.tool_turns)
        else:
            marks = await asking()
        return prod(self._score(own, marks.model_dump()) for own in named.values())

    def _score(self, criteria: dict[str, WeightedCriterion], marks: dict[str, float]) -> float:
        met = sum(one.weight * marks[key] for key, one in criteria.items())
        return self.floor + (1 - self.floor) * met / sum(one.weight for one in criteria.values())

"""Open-ended tasks, whose replies a registered judge scores against a rubric."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

from pydantic import BaseModel, Field, create_model

from rollhouse.rollout import Rollout
from runtime.environments.domain_options import options_of
from runtime.environments.protocol import Environment, Episode
from runtime.judges.asking import ask
from runtime.judges.attachments import files_of_rollout
from runtime.judges.client import Json, Judge, JudgeError, configured_judges, load_sdk
from runtime.judges.criteria import Checklist, Criterion, read_rubric
from runtime.judges.errors import invalid_reward
from runtime.judges.evidence import Question, quote
from runtime.judges.fitting import Turns, cut
from runtime.judges.needs import choose_judge
from runtime.spec.base import Section
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward, StopReason

USUAL_COLUMNS = ("rubric", "rubrics")
MOST_OF_A_REASON = 1000
INSTRUCTIONS = """\
You score an AI assistant's reply to a prompt. Score only the `reply`. If there is a `reference`, it is a good answer \
to compare with, and the reply need not use its words. For each criterion, give a short reason and then a score: 1 if \
the reply fully meets it, 0 if it does not, and a number between them if it does in part. If a criterion has a scale \
of its own, convert that to run from 0 to 1. Length earns nothing by itself."""
FAULT = "(This describes a fault. Score 1 if the reply commits the fault, and 0 if it is free of it.) "


class JudgeOptions(Section):
    """The `environment.options` of `kind: judge`."""

    timeout: float = Field(240, gt=0)
    """Seconds for the judge to score one reply, with every retry. After that the rollout is invalid."""


class CriterionMark(BaseModel):
    """The judge's verdict on one criterion. The reason comes first, so that the score can follow from it."""

    reason: str = ""
    score: float = Field(ge=0, le=1)


class JudgeEnvironment(Environment):
    """Rewards a reply with a judge's score, from 0 to 1."""

    traits = EnvironmentTraits(grades_reply=True, is_judged=True)

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._options = options_of(spec, JudgeOptions)

    def check(self, task: Task) -> str | None:
        """Says why a task has no rubric that can be used, if so."""
        try:
            self._checklists(task)
        except ValueError as error:
            return str(error)
        return None

    async def start(self) -> None:
        """Refuses a judge that is not registered."""
        choose_judge(self._spec.judge, configured_judges(), "the environment 'judge'")
        await asyncio.to_thread(load_sdk)

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["JudgeEpisode"]:
        """Opens an attempt at a task."""
        yield JudgeEpisode(self._judge, task, self._checklists(task), self._options.timeout)

    @cached_property
    def _judge(self) -> Judge:
        judges = configured_judges()
        return judges[choose_judge(self._spec.judge, judges, "the environment 'judge'")]

    def _checklists(self, task: Task) -> list[Checklist]:
        """Returns the checklists of the spec's rubric and of the task's own. Raises ValueError if there are none."""
        named = self._spec.rubric_column
        own: list[Checklist] = []
        for column in [named] if named else USUAL_COLUMNS:
            own = own or _read(_cell(task.columns, column), f"its rubric in the column '{column}'")
        if named and not own:
            raise ValueError(f"it has no rubric in the column '{named}'. Its columns are: {', '.join(task.columns)}")
        if checklists := _read(self._spec.rubric, "environment.rubric") + own:
            return checklists
        raise ValueError(
            "it has no rubric. Say in environment.rubric what a good reply is like, or name the column that has "
            "each task's own in environment.rubric_column"
        )


@dataclass
class JudgeEpisode(Episode):
    """One attempt at an open-ended task."""

    judge: Judge
    task: Task
    checklists: list[Checklist]
    seconds: float

    async def grade(self, rollout: Rollout) -> Reward:
        """Returns the product of the checklists' scores, with the judge's reasons as the details."""
        if rollout.reply is None or not rollout.reply.strip():
            return Reward(0.0, details="There is no reply, so the judge was not asked.")
        criteria = [criterion for checklist in self.checklists for criterion in checklist.criteria]
        try:
            marks = await self._mark(rollout, criteria)
        except JudgeError as error:
            return invalid_reward(error)
        scores = iter(mark.score for mark in marks)
        value = prod(own.score([next(scores) for _ in own.criteria]) for own in self.checklists)
        return Reward(value, details="\n\n".join(map(_explain, criteria, marks)))

    async def verdicts(self, rollout: Rollout, judge: Judge | None = None) -> dict[str, bool]:
        """Asks its own judge, or else this one, whether the reply meets each criterion by half or more."""
        if rollout.reply is None or not rollout.reply.strip():
            return {}
        criteria = [criterion for checklist in self.checklists for criterion in checklist.criteria]
        marks = await replace(self, judge=judge or self.judge)._mark(rollout, criteria)
        return {cut(criterion.text, 300): mark.score >= 0.5 for criterion, mark in zip(criteria, marks, strict=True)}

    async def _mark(self, rollout: Rollout, criteria: list[Criterion]) -> list[CriterionMark]:
        # A field for each criterion, since a list of marks is easily miscounted or put out of order.
        named = {f"criterion_{number}": criterion for number, criterion in enumerate(criteria, 1)}
        listing = "\n".join(f"{key}: {FAULT if one.points < 0 else ''}{one.text}" for key, one in named.items())
        question = Question(
            self._evidence(rollout),
            lambda shown: f"{quote(shown)}\n\nThe criteria:\n{listing}",
            media=files_of_rollout(rollout, rollout.messages),
        )
        if len(criteria) == 1:
            return [await ask(self.judge, CriterionMark, INSTRUCTIONS, question, self.seconds)]
        fields: dict[str, Any] = dict.fromkeys(named, (CriterionMark, ...))
        marks = await ask(self.judge, create_model("Marks", **fields), INSTRUCTIONS, question, self.seconds)
        return [mark for _, mark in marks]

    def _evidence(self, rollout: Rollout) -> Json:
        """Returns what the judge reads. The model's reasoning is not in it, so it can neither earn nor cost reward."""
        evidence: Json = {"prompt": Turns([_show(message) for message in rollout.prompt])}
        if self.task.answer not in (None, ""):
            answer = self.task.answer
            evidence["reference"] = answer if isinstance(answer, str) else quote(answer)
        if steps := rollout.messages[:-1]:
            evidence["steps_before_the_reply"] = Turns([_show(message) for message in steps])
        evidence["reply"] = rollout.reply
        if rollout.stop_reason == StopReason.TOKEN_LIMIT:
            evidence["reply_was_cut_off"] = True
        return evidence


def _cell(columns: dict[str, Any], column: str) -> Any:
    """Returns a column's value, or None. A dot in its name reaches into nested values."""
    if column in columns:
        return columns[column]
    value: Any = columns
    for key in column.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _read(rubric: Any, where: str) -> list[Checklist]:
    try:
        return read_rubric(rubric)
    except ValueError as error:
        raise ValueError(f"{where} cannot be read: {error}") from None


def _show(message: Json) -> Json:
    turn = {"from": message["role"], "text": message.get("content") or ""}
    if calls := message.get("tool_calls"):
        turn["calls"] = [call.get("function", call) for call in calls]
    return turn


def _explain(criterion: Criterion, mark: CriterionMark) -> str:
    heading = f"{mark.score:g} × {criterion.points:g} points: {cut(criterion.text, 300)}"
    return f"{heading}\n{cut(mark.reason, MOST_OF_A_REASON)}".strip()

"""Tasks with one right answer, graded on the model's final reply."""

import asyncio
import multiprocessing
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property

from pebble import ProcessPool

from runtime.harness.protocol import Tool
from runtime.rollout.transcript import Rollout
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

# A minus after a digit or a letter is a subtraction or a hyphen, not a sign.
NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
# The first call in a process also imports SymPy.
MATH_VERIFY_SECONDS = 30


class AnswerEnvironment:
    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec

    def check(self, task: Task) -> str | None:
        if task.answer is None:
            return "it has no answer. Choose the column that holds the answers"
        if self._spec.match == "numeric" and read_expected_number(task.answer) is None:
            return f"its answer {task.answer!r:.60} is not a number. Set environment.match to 'exact' or 'math-verify'"
        return None

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["AnswerEpisode"]:
        yield AnswerEpisode(self, task)

    def close(self) -> None:
        if pool := self.__dict__.pop("_pool", None):
            pool.stop()
            pool.join()

    async def grade(self, reply: str | None, expected: object) -> Reward:
        given = reply if reply is None or not self._spec.pattern else _last_match(self._spec.pattern, reply)
        if given is None:
            return Reward(0.0)
        match self._spec.match:
            case "exact":
                return Reward(float(given.strip() == str(expected).strip()))
            case "numeric":
                found, wanted = last_number(given), read_expected_number(expected)
                if wanted is None:
                    return Reward.invalid("the task's answer is not a number")
                return Reward(float(found is not None and abs(found - wanted) <= self._spec.tolerance))
            case "math-verify":
                job = self._pool.schedule(_math_verify, (given, str(expected)), timeout=MATH_VERIFY_SECONDS)
                try:
                    return await asyncio.wrap_future(job)
                except TimeoutError:
                    return Reward.invalid(f"math-verify took over {MATH_VERIFY_SECONDS} s")

    @cached_property
    def _pool(self) -> ProcessPool:
        # SymPy can run for ever, and only a process can be ended. This pool replaces a worker that overruns.
        return ProcessPool(max_workers=2, context=multiprocessing.get_context("spawn"))


@dataclass(frozen=True)
class AnswerEpisode:
    environment: AnswerEnvironment
    task: Task
    tools: tuple[Tool, ...] = ()

    async def grade(self, rollout: Rollout) -> Reward:
        return await self.environment.grade(rollout.reply, self.task.answer)


def last_number(text: str) -> Decimal | None:
    numbers = NUMBER.findall(text.replace("\N{MINUS SIGN}", "-"))
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def read_expected_number(answer: object) -> Decimal | None:
    """Strict, since a misread answer would mark right replies wrong. A worked solution may end in `#### 42`."""
    text = str(answer).rpartition("####")[2].strip().replace("\N{MINUS SIGN}", "-")
    try:
        number = Decimal(text.replace(",", "") if NUMBER.fullmatch(text) else text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _last_match(pattern: str, text: str) -> str | None:
    matches = list(re.finditer(pattern, text, re.DOTALL))
    return matches[-1][min(1, matches[-1].re.groups)] if matches else None


def _math_verify(given: str, expected: str) -> Reward:
    import math_verify

    # Its own time-outs are off, because they would report "could not grade" as "wrong".
    wanted = math_verify.parse(expected if "$" in expected else f"${expected}$", parsing_timeout=None)
    if not wanted:
        return Reward.invalid("math-verify cannot read the task's answer")
    found = math_verify.parse(given, parsing_timeout=None)
    return Reward(float(math_verify.verify(wanted, found, timeout_seconds=None)))

"""Grades with the user's own code: reward functions, or a whole environment."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from rollhouse.rollout import Rollout
from runtime.environments.passing import reward_names
from runtime.environments.protocol import Environment, Episode
from runtime.errors import ToolError
from runtime.harness.content import checked
from runtime.media.item import Content
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward
from runtime.usercode.pool import CodeError, CodePool, Worker, as_refusal
from runtime.usercode.tools import RemoteTool

_episode_numbers = count()


class RewardFunctions(Environment, Episode):
    """Rewards with the weighted sum of one or more functions. It keeps no state, so it is its own episode."""

    def __init__(self, spec: EnvironmentSpec, pool: CodePool, max_steps: int = 0, is_trial: bool = False) -> None:
        self._spec = spec
        self._pool = pool
        self._max_steps = max_steps
        self._is_trial = is_trial

    def for_trial(self) -> "RewardFunctions":
        """Returns a copy that gives the functions no `completion_ids`.

        That is how a function that keeps count can tell the made-up replies of a launch's check from the model's.
        """
        return RewardFunctions(self._spec, self._pool, self._max_steps, is_trial=True)

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["RewardFunctions"]:
        yield self

    async def grade(self, rollout: Rollout) -> Reward:
        spec = self._spec
        as_messages = {"auto": None, "text": False, "messages": True}[spec.completions]
        if self._is_trial:
            rollout = replace(rollout, completion_ids=[])
        arguments = (rollout, spec.options, as_messages, self._max_steps)
        try:
            results = await asyncio.gather(*(self._pool.call("reward", one, *arguments) for one in spec.reward))
        except CodeError as error:
            return Reward.invalid(str(error), error.traceback)
        except ToolError as error:
            return Reward.invalid(str(error) or "it raised a ToolError")
        if all(score is None for score, _ in results):
            return Reward.invalid(f"{', '.join(spec.reward)}: it returned None")
        weights = spec.reward_weights or [1.0] * len(results)
        total = 0.0
        parts = {}
        for name, weight, (score, extras) in zip(reward_names(spec), weights, results, strict=True):
            if score is None:
                continue  # As in TRL, the others still count.
            total += weight * score
            if len(results) == 1:
                parts = extras
            else:
                parts |= {name: score} | {f"{name}.{key}": value for key, value in extras.items()}
        return Reward(total, parts=parts)


class ClassEnvironment(Environment):
    """Makes one instance of the user's class for each rollout. Its public methods are the tools, but for hooks."""

    def __init__(self, spec: EnvironmentSpec, pool: CodePool, schemas: list[dict[str, Any]], hooks: list[str]) -> None:
        self._spec = spec
        self._pool = pool
        self._opens_dialogue = "first_user_turn" in hooks
        self.schemas = schemas
        self.writes_user_turns = "next_user_turn" in hooks

    @classmethod
    async def load(cls, spec: EnvironmentSpec, pool: CodePool) -> "ClassEnvironment":
        """Reads the class's tools in a worker process. Raises InputError if the class cannot be used."""
        try:
            schemas = await pool.call("describe_environment", spec.kind)
            return cls(spec, pool, schemas, await pool.call("list_turn_hooks", spec.kind))
        except CodeError as error:
            raise as_refusal("The environment cannot be used", error) from None

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["_Instance"]:
        worker = self._pool.worker_for(self._spec.kind)
        number = next(_episode_numbers)
        worker.episodes += 1
        try:
            await worker.call("open_episode", self._spec.kind, number, task.columns, self._spec.options)
            instance = _Instance(self._spec.kind, number, worker, self.schemas)
            if self._opens_dialogue:
                instance.first_user_turn = await instance.write_turn("first_user_turn") or ""
            if self.writes_user_turns:
                instance.next_user_turn = partial(instance.write_turn, "next_user_turn")
            yield instance
        finally:
            worker.episodes -= 1
            with suppress(CodeError):  # The rollout has its result, or its own failure.
                await worker.call("close_episode", self._spec.kind, number)


class _Instance(Episode):
    """One instance of the user's class, which lives in a worker process."""

    def __init__(self, reference: str, number: int, worker: Worker, schemas: Sequence[dict[str, Any]]) -> None:
        self._reference = reference
        self._number = number
        self._worker = worker
        # If the process is replaced, the instance is lost with it, and calls must fail.
        self._generation = worker.generation
        self.tools = [RemoteTool.of(schema, partial(self._call_tool, schema["name"])) for schema in schemas]

    async def write_turn(self, hook: str, *arguments: str) -> Content | None:
        """Returns the user's message that one of the instance's hooks writes."""
        turn = await self._call("write_turn", hook, *arguments)
        return None if turn is None else await checked(turn)

    async def grade(self, rollout: Rollout) -> Reward:
        score, parts = await self._call("grade_episode", rollout)
        return Reward(score, parts=parts)

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> Content:
        return await checked(await self._call("call_method", name, arguments))

    async def _call(self, operation: str, *arguments: Any) -> Any:
        return await self._worker.call(
            operation, self._reference, self._number, *arguments, generation=self._generation
        )

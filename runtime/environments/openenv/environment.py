"""The `openenv` kind. Each task is one set of arguments for the server's `reset`."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from urllib.parse import quote

from runtime.environments.domain_options import options_of
from runtime.environments.openenv.actions import ActionFormat
from runtime.environments.openenv.episode import OpenEnvEpisode
from runtime.environments.openenv.observations import parts_of_observation
from runtime.environments.openenv.options import OpenEnvOptions
from runtime.environments.openenv.wire import Json, Opened, OpenEnvError, Servers
from runtime.environments.protocol import Caution, Environment, Episode, Reach
from runtime.errors import InputError, suggest
from runtime.harness.content import Part
from runtime.patterns import Pattern, compile_pattern
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.seeds import derive_seed
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task

DEFAULT_SEEDS = 1000
# `data.template` replaces it. The server's first observation follows.
PROMPT = "Do as well as you can in this environment."
STARTS_AT_RANDOM = Caution(
    "One task began in two different ways, so the server does not follow the seed. The rollouts of a group then "
    "solve different problems, and held-out tasks are not held out.",
    "Have the server's `reset` use its `seed`, or give options.reset the arguments that fix a task.",
)
STARTS_ALIKE = Caution(
    "Two tasks began with the same observation. Unless they differ in what is hidden, every task is the same one.",
    "If `reset` needs more than a seed to choose a task, give that in options.reset, or set options.split.",
)


class OpenEnvEnvironment(Environment):
    """Plays each episode in a session of its own on an OpenEnv server, and scores it by the server's rewards."""

    traits = EnvironmentTraits(makes_tasks=True)

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._options = options_of(spec, OpenEnvOptions)
        self._pattern = _pattern_of(spec)
        self._servers = Servers(self._options.url, self._options.timeout)
        # `start` learns both from the server.
        self._actions = ActionFormat({})
        self.schemas: list[Json] = []

    def check(self, task: Task) -> str | None:
        try:
            _reset_arguments_of(task)
        except ValueError:
            return "its 'reset' column must be a JSON object, with the arguments of the server's reset"
        return None

    def reach(self) -> Reach:
        return Reach(urls=self._options.url)

    async def tasks(self) -> list[Task]:
        split, limit = self._options.split, self._options.tasks
        if split is None:
            return [_task(f"seed-{seed}", seed=seed) for seed in range(limit or DEFAULT_SEEDS)]
        name, *_ = await self._servers.ask("/list_environments")
        count = (await self._servers.ask(f"/{quote(name)}/num_tasks", {"split": split}))["num_tasks"]
        if not count:
            raise InputError(f"The OpenEnv server at {self._servers.name} has no tasks in the split '{split}'.")
        return [_task(f"{split}-{index}", split=split, index=index) for index in range(count)[:limit]]

    async def start(self) -> None:
        schemas = await self._servers.ask("/schema")
        match schemas:
            case {"action": dict(action), "observation": dict(observation)}:
                self._check_shown(observation, schemas.get("reset_observation") or {})
            case _:
                raise InputError(f"{self._servers.name} is not an OpenEnv server: its /schema describes no action.")
        self._actions = ActionFormat(action, self._pattern)
        self.writes_user_turns = not self._actions.is_tool_call
        if self._actions.is_tool_call:
            self.schemas = await self._list_tools()

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator[Episode]:
        async with self._reset_to(task) as (session, start):
            if start.done:
                raise OpenEnvError(f"the episode was over as soon as it was reset: {start.observation!r:.300}")
            episode = OpenEnvEpisode(session, start, self._actions, self.schemas, self._options)
            await episode.begin()
            yield episode

    async def cautions(self, tasks: Sequence[Task]) -> list[Caution]:
        try:
            first, again, *others = [await self._opening_of(task) for task in (tasks[0], *tasks[:2])]
        except OpenEnvError:
            return []  # The check goes on to play these tasks, and reports the failure then.
        if first != again:
            return [STARTS_AT_RANDOM]
        return [STARTS_ALIKE] if first in others and tasks[0].messages == tasks[1].messages else []

    def _reset_to(self, task: Task) -> AbstractAsyncContextManager[Opened]:
        return self._servers.session("reset", self._options.reset | _reset_arguments_of(task))

    async def _opening_of(self, task: Task) -> list[Part]:
        async with self._reset_to(task) as (_, start):
            return parts_of_observation(start.observation, self._options.show)

    async def _list_tools(self) -> list[Json]:
        try:
            async with self._servers.session("step", {"type": "list_tools"}) as (_, listing):
                tools = listing.observation.get("tools")
        except OpenEnvError as error:
            raise InputError(f"The OpenEnv server at {self._servers.name} did not list its tools: {error}") from None
        if not tools:
            raise InputError(f"The OpenEnv server at {self._servers.name} has neither actions nor tools.")
        return [
            {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
            for tool in tools
        ]

    def _check_shown(self, *schemas: Json) -> None:
        known = [name for schema in schemas for name in schema.get("properties", {})]
        for name in self._options.show:
            if name not in known:
                raise InputError(f"environment.options.show: no observation has '{name}'. {suggest(name, known)}")


def _task(task_id: str, **reset: object) -> Task:
    return Task(task_id, [{"role": "user", "content": PROMPT}], extra={"prompt": PROMPT, "reset": reset})


def _reset_arguments_of(task: Task) -> Json:
    """Returns a row's `reset` column, or else a seed that follows from its id. Raises ValueError if it is no object."""
    given = task.columns.get("reset")
    if given is None:
        return {"seed": derive_seed(task.id) % 2**31}
    # A CSV file holds it as text.
    arguments = json.loads(given) if isinstance(given, str) else given
    if not isinstance(arguments, dict):
        raise ValueError("not an object")
    return arguments


def _pattern_of(spec: EnvironmentSpec) -> Pattern | None:
    if not spec.pattern:
        return None
    try:
        compile_pattern(spec.pattern)
    except ValueError as error:
        raise InputError(f"environment.pattern of '{spec.kind}': {error}") from None
    return Pattern(spec.pattern)

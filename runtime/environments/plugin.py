"""Adapts an installed environment to the whole of the Environment contract.

A plugin need not subclass Environment or Episode, and may leave out any optional member. This is where those are
looked for, so that the code which runs an environment can simply call them.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from rollhouse.rollout import Rollout
from runtime.environments.protocol import Caution, Environment, Episode, Reach
from runtime.tasks.task import Task
from runtime.trajectory import Reward

# Each method of Sandbox that has been renamed, and its earlier name.
EARLIER_NAMES = {"list_files": "survey", "forward_to_host": "let_in", "forward_to_sandbox": "let_out"}


class PluginEnvironment(Environment):
    """Passes each hook on to a plugin that has it, and keeps the default for one that does not."""

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self._copy_attributes()

    def check(self, task: Task) -> str | None:
        return self._plugin.check(task)

    def reach(self) -> Reach:
        return self._plugin.reach() if hasattr(self._plugin, "reach") else Reach()

    async def tasks(self) -> list[Task]:
        return await self._plugin.tasks()

    async def start(self) -> None:
        if hasattr(self._plugin, "start"):
            await self._plugin.start()
            # It may have learnt its tools only now.
            self._copy_attributes()

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator[Episode]:
        async with self._plugin.episode(task) as episode:
            yield _PluginEpisode(episode)

    async def cautions(self, tasks: Sequence[Task]) -> list[Caution]:
        return await self._plugin.cautions(tasks) if hasattr(self._plugin, "cautions") else []

    def for_trial(self) -> Environment:
        return PluginEnvironment(self._plugin.for_trial()) if hasattr(self._plugin, "for_trial") else self

    async def aclose(self) -> None:
        self._plugin.close()
        if hasattr(self._plugin, "aclose"):
            await self._plugin.aclose()

    def _copy_attributes(self) -> None:
        self.schemas = getattr(self._plugin, "schemas", Environment.schemas)
        self.needs_sandbox = getattr(self._plugin, "needs_sandbox", Environment.needs_sandbox)
        self.brings_folder = getattr(self._plugin, "brings_folder", Environment.brings_folder)
        self.writes_user_turns = getattr(self._plugin, "writes_user_turns", Environment.writes_user_turns)


class _PluginEpisode(Episode):
    def __init__(self, episode: Any) -> None:
        self._episode = episode
        self.tools = episode.tools
        sandbox: Any = getattr(episode, "sandbox", None)
        if sandbox is not None and not hasattr(sandbox, "list_files"):
            sandbox = _EarlierSandbox(sandbox)
        self.sandbox = sandbox
        self.first_user_turn = getattr(episode, "first_user_turn", Episode.first_user_turn)
        self.show_target = getattr(episode, "show_target", Episode.show_target)
        self.screenshot = getattr(episode, "screenshot", Episode.screenshot)
        self.next_user_turn = getattr(episode, "next_user_turn", Episode.next_user_turn)
        self.run_agent = getattr(episode, "run_agent", Episode.run_agent)

    async def grade(self, rollout: Rollout) -> Reward:
        return await self._episode.grade(rollout)


class _EarlierSandbox:
    """Wraps a plugin's own stand-in for a sandbox, whose methods have their earlier names."""

    def __init__(self, sandbox: Any) -> None:
        self._sandbox = sandbox

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, EARLIER_NAMES.get(name, name))

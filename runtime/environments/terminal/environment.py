"""The `terminal` domain: the model works in a shell, and the task's test.sh grades the state that it leaves."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from rollhouse.rollout import Rollout
from runtime.environments.cleanup import FORGET_HISTORY, remove_files
from runtime.environments.controls import ControlRuns, try_reference
from runtime.environments.preparation import forget_history
from runtime.environments.protocol import Episode
from runtime.environments.references import reference_of
from runtime.environments.sandboxed import SandboxedEnvironment
from runtime.environments.terminal.artifacts import hand_over
from runtime.environments.terminal.containers import OpenContainer, TaskContainers
from runtime.environments.terminal.task import TerminalTask as TerminalTask
from runtime.environments.terminal.verifier import LOGS, TESTS, VerifierRun, run_verifier
from runtime.environments.terminal.verifier import REWARD as REWARD
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

# The supervisor, and the shell that counts.
OWN_PROCESSES = 2


class TerminalOptions(Section):
    """The `environment.options` of `kind: terminal`."""

    keep_processes: bool = False
    """Leave the model's processes running while it is graded. A task's own column of this name comes first."""


class TerminalEnvironment(SandboxedEnvironment[TerminalTask]):
    """Gives the model a sandbox with a task's files, and rewards it with the number that test.sh writes."""

    traits = EnvironmentTraits(has_shell_solutions=True, opens_task_images=True, takes_cleanup_steps=True)

    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__(spec)
        self.options = self.read_options(TerminalOptions)
        self.containers = TaskContainers(spec)
        self._controls = ControlRuns[str | None]()
        self._passes_at_rest = ControlRuns[bool]()

    def read(self, task: Task) -> TerminalTask:
        return TerminalTask.model_validate(task.columns)

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["TerminalEpisode"]:
        async with self._begin(self.read(task), reference_of(task)) as episode:
            yield episode

    async def control(self, task: TerminalTask, reference: str | None) -> str | None:
        """Returns why the tests give no verdict even where the model has done nothing, or None if they give one."""

        async def find_problem() -> str | None:
            return (await self._run_control(task, reference)).problem

        return await self._controls.result(task, reference, find_problem)

    async def passes_at_rest(self, task: TerminalTask, reference: str | None) -> bool:
        """Says whether the reference solution earns a full reward even after all its processes have been ended."""

        async def try_at_rest() -> bool:
            run = await self._run_control(task.model_copy(update={"keep_processes": False}), reference)
            return (run.score or 0) >= 1

        return reference is not None and await self._passes_at_rest.result(task, reference, try_at_rest)

    async def aclose(self) -> None:
        await self.containers.aclose()

    async def _run_control(self, task: TerminalTask, reference: str | None) -> VerifierRun:
        async with self._begin(task, reference) as episode:
            await try_reference(episode.sandbox, reference)
            return await episode.run_tests()

    @asynccontextmanager
    async def _begin(self, task: TerminalTask, reference: str | None) -> AsyncIterator["TerminalEpisode"]:
        async with self.containers.open(task, task.is_harbor) as opened:
            sandbox = opened.sandbox
            await self.copy_folder(task, sandbox, sandbox.cwd)
            # An image may have been saved after its tests had run.
            await sandbox.remove(TESTS, LOGS)
            await remove_files(sandbox, task.cleanup_steps)
            if FORGET_HISTORY in task.cleanup_steps:
                await forget_history(sandbox)
            await opened.start()
            await opened.act_as(task.agent_user, seconds=task.agent_timeout_sec if task.is_harbor else None)
            yield TerminalEpisode(self, task, sandbox, reference, opened)


@dataclass
class TerminalEpisode(Episode):
    """One attempt at a terminal task."""

    environment: TerminalEnvironment
    task: TerminalTask
    sandbox: Sandbox = field()
    # The task's own solution, for the control run.
    reference: str | None = None
    opened: OpenContainer | None = None

    async def grade(self, rollout: Rollout) -> Reward:
        try:
            run = await self.run_tests()
            # If the control gives a verdict, it was the model that broke the tests.
            if run.problem and (cause := await self.environment.control(self.task, self.reference)):
                return Reward.invalid(cause, details=run.output)
        except SandboxError as error:
            return Reward.invalid(str(error))
        return Reward(run.score or 0.0, parts=run.parts, details=run.output)

    async def run_tests(self) -> VerifierRun:
        """Runs test.sh in the episode's own sandbox, whose state is the answer, unless the task gives it another."""
        task = self.task
        own = self.opened or OpenContainer(self.sandbox, task)
        if task.verifier_container:
            async with self.environment.containers.open(task.verifier_container, task.is_harbor) as separate:
                await separate.start()
                await hand_over(task, own, separate.sandbox)
                return await run_verifier(separate, task, has_tests=task.verifier_container.has_tests)
        await own.act_as_owner()
        if not await self._keeps_processes():
            await self.sandbox.end_processes()
        return await run_verifier(own, task)

    async def _keeps_processes(self) -> bool:
        """Harbor never ends them. But one can race the tests to the reward file, so they stay only if they must."""
        keep = self.task.keep_processes
        if keep != "if-needed":
            return self.environment.options.keep_processes if keep is None else bool(keep)
        running = (await self.sandbox.run("echo /proc/[0-9]*")).stdout.split()
        return len(running) != OWN_PROCESSES and not await self.environment.passes_at_rest(self.task, self.reference)

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from runtime.environments.code.changes import LEFT_BEHIND, Protection, Survey, carry, plan, scripts_of
from runtime.environments.preparation import prepare_repository
from runtime.environments.sandbox.domain import AbsolutePath, SandboxedEnvironment, TaskColumns, must_run
from runtime.environments.sandbox.protocol import Sandbox, SandboxError
from runtime.harness.protocol import Tool
from runtime.rollout.transcript import Rollout
from runtime.spec.base import Section
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

TESTS = ("/test", "tests", "__tests__", "test_*.py", "*_test.*", "*.test.*", "*.spec.*")
# What a test runner loads unasked, or would import in place of itself.
HOOKS = (
    "conftest.py", "pytest.ini", ".pytest.ini", "sitecustomize*", "usercustomize*", "*.pth", "*.pyc", "jest.config.*",
    "/unittest", "/unittest.*", "/pytest", "/pytest.*", "/_pytest", "/pluggy", "/pluggy.*",
)  # fmt: skip
# Lists both sides of a rename, since in reverse the old name is the new one.
APPLY_PATCH = """
patch=$(mktemp) && cat >"$patch" && git apply --numstat -z "$patch" && git apply -R --numstat -z "$patch" &&
git apply --whitespace=nowarn "$patch" && rm "$patch"
"""


class CodeOptions(Section):
    prepare: bool = True
    """Remove later git history, build output and caches before the model starts."""
    keep: list[str] = []
    """Untracked files that preparation spares, as .gitignore patterns."""
    protected: list[str] = []
    """More names, or paths that start with a slash, whose changes are not graded."""
    editable: list[str] = []
    """Exceptions to the built-in patterns and to `protected`."""


class CodeTask(TaskColumns):
    FOLDER = "repository"

    repository: str | None = None
    cwd: AbsolutePath = "/testbed"
    test_patch: str = ""
    test_command: str
    # Text that a passing run prints. Without it, code that exits with 0 as it is imported would pass.
    test_output: str = ""


class CodeEnvironment(SandboxedEnvironment[CodeTask]):
    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__(spec)
        self.options = self.read_options(CodeOptions)

    def read(self, task: Task) -> CodeTask:
        columns = CodeTask.model_validate(task.columns)
        if not columns.repository and not columns.docker_image:
            raise ValueError("it needs a 'repository' folder, or a 'docker_image' that holds one")
        return columns

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["CodeEpisode"]:
        columns = self.read(task)
        async with self.open(columns) as sandbox:
            if self.options.prepare:
                await prepare_repository(sandbox, self.options.keep)
            yield CodeEpisode(self, columns, sandbox, await sandbox.survey(".", skip=LEFT_BEHIND))


@dataclass(frozen=True)
class CodeEpisode:
    environment: CodeEnvironment
    task: CodeTask
    sandbox: Sandbox
    before: Survey
    tools: tuple[Tool, ...] = ()

    async def grade(self, rollout: Rollout) -> Reward:
        return (await self.run_tests())[0]

    async def run_tests(self, prelude: str = "") -> tuple[Reward, str]:
        """The reward, and what the tests printed. `prelude` goes before their command.

        They run in a new sandbox, so that nothing but the model's changes to the sources can bear on the result.
        """
        try:
            await self.sandbox.end_processes()
            async with self.environment.open(self.task) as testbed:
                return await self._test(testbed, await self._install_tests(testbed), prelude)
        except SandboxError as error:
            return Reward.invalid(str(error)), ""

    async def _install_tests(self, testbed: Sandbox) -> Protection:
        paths, options = scripts_of(self.task.test_command, self.task.cwd), self.environment.options
        if patch := self.task.test_patch:
            ended = patch if patch.endswith("\n") else patch + "\n"
            listed = await must_run(testbed, "apply the test patch", APPLY_PATCH, ended.encode())
            paths += [line.split("\t", 2)[-1] for line in listed.split("\0") if line]
        return Protection(paths, [*TESTS, *HOOKS, *options.protected], options.editable)

    async def _test(self, testbed: Sandbox, protection: Protection, prelude: str) -> tuple[Reward, str]:
        try:
            after = await self.sandbox.survey(".", skip=LEFT_BEHIND)
            await carry(self.sandbox, testbed, *await asyncio.to_thread(plan, self.before, after, protection))
        except OSError:
            # The model removed the repository, or made it unreadable. That is a failure, not a lost rollout.
            return Reward(0.0), ""
        done = await testbed.run(prelude + self.task.test_command, seconds=self.task.verifier_timeout_sec)
        output = done.stdout + done.stderr + ("\n[out of time]" if done.exit_code is None else "")
        return Reward(float(done.exit_code == 0 and self.task.test_output in output)), output

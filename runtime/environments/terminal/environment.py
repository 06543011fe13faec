import base64
import json
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import field_validator

from runtime.environments.sandbox.domain import SandboxedEnvironment, TaskColumns
from runtime.environments.sandbox.protocol import Sandbox, SandboxError
from runtime.harness.protocol import Tool
from runtime.rollout.transcript import Rollout
from runtime.spec.base import Section
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

TESTS, LOGS, REWARD = "/tests", "/logs/verifier", "reward.txt"
# A shell reports a death by signal as an exit code above this.
SIGNALLED = 128


class TerminalOptions(Section):
    keep_processes: bool = False
    """Leave the model's processes running while it is graded. A task's own column of this name comes first."""


class TerminalTask(TaskColumns):
    FOLDER = "files"

    files: str | None = None
    tests_files: dict[str, bytes]
    keep_processes: bool | None = None

    @field_validator("tests_files", mode="before")
    @classmethod
    def _decode(cls, given: Any) -> dict[str, bytes]:
        try:
            encoded = json.loads(given) if isinstance(given, str) else given
            files = {
                name: base64.b64decode("".join(text.split()), validate=True)
                for name, text in encoded.items()
                if text is not None
            }
        except (ValueError, AttributeError):
            raise ValueError("expected a JSON object that maps file names to base64.") from None
        if "test.sh" not in files:
            raise ValueError("it has no test.sh.")
        if outside := [name for name in files if name.startswith("/") or ".." in name.split("/")]:
            raise ValueError(f"'{outside[0]}' lies outside {TESTS}.")
        return files


class TerminalEnvironment(SandboxedEnvironment[TerminalTask]):
    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__(spec)
        self.options = self.read_options(TerminalOptions)

    def read(self, task: Task) -> TerminalTask:
        return TerminalTask.model_validate(task.columns)

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["TerminalEpisode"]:
        columns = self.read(task)
        async with self.open(columns) as sandbox:
            # An image may have been saved after its tests had run.
            await sandbox.remove(TESTS, LOGS)
            yield TerminalEpisode(self, columns, sandbox)


@dataclass(frozen=True)
class TerminalEpisode:
    environment: TerminalEnvironment
    task: TerminalTask
    sandbox: Sandbox
    tools: tuple[Tool, ...] = ()

    async def grade(self, rollout: Rollout) -> Reward:
        own_choice = self.task.keep_processes
        try:
            if not (self.environment.options.keep_processes if own_choice is None else own_choice):
                await self.sandbox.end_processes()
            reward = await _run_tests(self.sandbox, self.task)
            if reward.value is not None:
                return reward
            # If the tests do give a verdict where the model has done nothing, it was the model that broke them.
            async with self.environment.open(self.task) as untouched:
                control = await _run_tests(untouched, self.task)
            return control if control.value is None else Reward(0.0)
        except SandboxError as error:
            return Reward.invalid(str(error))


async def _run_tests(sandbox: Sandbox, task: TerminalTask) -> Reward:
    try:
        await sandbox.remove(TESTS, LOGS)
        tests = [(f"{TESTS}/{name}", stat.S_IFREG | stat.S_IRWXU, text) for name, text in task.tests_files.items()]
        await sandbox.put([*tests, (LOGS, stat.S_IFDIR, b"")])
    except OSError as error:
        return Reward.invalid(f"cannot install the tests: {error.strerror}")
    # Python would otherwise load what the model left in its home folder.
    done = await sandbox.run(
        f'"${{BASH:-sh}}" {TESTS}/test.sh', seconds=task.verifier_timeout_sec, env={"PYTHONNOUSERSITE": "1"}
    )
    await sandbox.end_processes()
    if done.exit_code is None or done.exit_code > SIGNALLED:
        return Reward.invalid("test.sh ran out of time" if done.exit_code is None else "test.sh was killed")
    try:
        entry = (await sandbox.survey(LOGS))[REWARD]
        value = float(await sandbox.read(f"{LOGS}/{REWARD}"))
        # A link, or a file that test.sh could not write over, was put there by a program that it ran.
        if stat.S_ISREG(entry.mode) and entry.mode & stat.S_IWUSR and 0 <= value <= 1:
            return Reward(value)
    except (OSError, KeyError, ValueError):
        pass
    return Reward.invalid(
        f"test.sh left no number from 0 to 1 in {LOGS}/{REWARD}. {done.stderr.strip()[-300:]}".strip()
    )

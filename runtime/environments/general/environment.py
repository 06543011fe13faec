"""The `general` domain: the model works in a folder with a task's own MCP tools, and a script or a rubric grades it."""

import asyncio
import importlib
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from rollhouse.rollout import Rollout
from runtime.environments.domain_options import options_of
from runtime.environments.general.folder import TaskFolder
from runtime.environments.general.manifest import SIDECAR_CWD, Rubric
from runtime.environments.general.rubric import ANSWER, CheckOutcome, Marking
from runtime.environments.general.sidecar import Ungradable, hand_in, run_script, set_up, upload_all
from runtime.environments.protocol import Environment, Episode
from runtime.environments.shared import scratch_folder
from runtime.environments.steps import problem_in_steps
from runtime.environments.terminal.environment import TerminalEnvironment
from runtime.errors import InputError, suggest
from runtime.harness.protocol import Tool
from runtime.judges.attachments import files_of_rollout
from runtime.judges.client import Judge, configured_judges
from runtime.judges.errors import JudgeError, invalid_reward
from runtime.sandbox.opening import open_sandbox, resolve_image
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

LAST_RESORT_SECONDS = 900


class GeneralOptions(Section):
    """The `environment.options` of `kind: general`."""

    judge: str | None = None
    """The name of a registered judge, for the rubric's `llm` items. With none, `environment.judge`."""
    binarize: bool = False
    """Only a full score counts, as 1."""
    verifier: Literal["auto", "script", "rubric"] = "auto"
    """`auto` is the task's own script, unless it has none or its rubric needs a judge, which no script can reach."""
    src_protect: bool = True
    """Under a rubric, changing or deleting a given file scores 0."""
    tool_timeout: float = Field(120, gt=0)
    """Seconds for one call to an MCP server."""


class GeneralEnvironment(Environment):
    """Opens two sandboxes for a task: the agent's, and a sidecar for the task's servers and verifier."""

    traits = EnvironmentTraits(judge_option="judge", opens_task_images=True)
    needs_sandbox = True

    def __init__(self, spec: EnvironmentSpec) -> None:
        self.spec = spec
        self._options = options_of(spec, GeneralOptions)
        if self._options.judge is None:
            self._options = self._options.model_copy(update={"judge": spec.judge})

    def check(self, task: Task) -> str | None:
        if _is_terminal(task):
            return self._terminal.check(task)
        try:
            rubric = self._rubric_for(TaskFolder.of(self.spec, task))
        except ValueError as error:
            return str(error)
        if rubric and rubric.by("llm") and not self._options.judge:
            return "its rubric has items for a judge. Name one in environment.options.judge"
        return problem_in_steps(task)

    def asks_a_judge(self, task: Task) -> bool:
        """Says whether a task can be graded, and by a rubric that has items for a judge."""
        if _is_terminal(task) or self.check(task):
            return False
        rubric = self._rubric_for(TaskFolder.of(self.spec, task))
        return bool(rubric and rubric.by("llm"))

    async def start(self) -> None:
        if name := self._options.judge:
            judges = configured_judges()
            if name not in judges:
                raise InputError(
                    f"environment.options.judge: there is no judge named '{name}'. {suggest(name, judges)}"
                )
        # The SDK takes seconds to import.
        await asyncio.to_thread(importlib.import_module, "runtime.environments.general.servers")

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator[Episode]:
        async with AsyncExitStack() as stack:
            if _is_terminal(task):
                yield await stack.enter_async_context(self._terminal.episode(task))
                return
            folder = await asyncio.to_thread(TaskFolder.of, self.spec, task)
            manifest = folder.manifest
            image = task.columns.get("docker_image") or None
            mounts = [] if resolve_image(self.spec, image) else ["python"]
            main = await stack.enter_async_context(open_sandbox(self.spec, cwd=manifest.cwd, image=image))
            sidecar = await stack.enter_async_context(
                open_sandbox(self.spec, cwd=SIDECAR_CWD, image=image, mounts=mounts)
            )
            await upload_all(main, folder, (upload for upload in manifest.uploads if upload.container == "main"))
            await set_up(sidecar, folder)
            tools: list[Tool] = []
            if manifest.mcp_servers:
                from runtime.environments.general.servers import connect

                tools = await stack.enter_async_context(
                    connect(sidecar, manifest.mcp_servers, self._options.tool_timeout)
                )
            seconds = manifest.verifier.timeout_sec or task.columns.get("verifier_timeout_sec") or LAST_RESORT_SECONDS
            yield GeneralEpisode(main, tools, sidecar, folder, self._rubric_for(folder), self._options, float(seconds))

    async def aclose(self) -> None:
        await self._terminal.aclose()

    @cached_property
    def _terminal(self) -> Environment:
        """The environment for the terminal tasks that the released file of general tasks has."""
        return TerminalEnvironment(self.spec.model_copy(update={"kind": "terminal", "options": {}}))

    def _rubric_for(self, folder: TaskFolder) -> Rubric | None:
        """Returns a task's rubric, or None if its own script grades it. Raises ValueError if nothing does."""
        choice = self._options.verifier
        rubric = folder.rubric
        prefers_rubric = choice == "rubric" or (choice == "auto" and rubric and rubric.by("llm"))
        if not prefers_rubric and folder.has_script:
            return None
        if choice != "script" and rubric:
            return rubric
        script = "verifier that uploads /work/run_verify.py or names a command"
        meta = "verifier_meta.json"
        raise ValueError("it has no " + {"script": script, "rubric": meta, "auto": f"{meta}, and no {script}"}[choice])


@dataclass
class GeneralEpisode(Episode):
    """One attempt at a general task."""

    sandbox: Sandbox = field()
    tools: Sequence[Tool] = field()
    _sidecar: Sandbox
    _folder: TaskFolder
    _rubric: Rubric | None
    _options: GeneralOptions
    _seconds: float

    async def grade(self, rollout: Rollout) -> Reward:
        try:
            async with scratch_folder() as workspace:
                reward = await self._grade(rollout, workspace)
        except Ungradable as error:
            return Reward.invalid(str(error), error.output)
        except JudgeError as error:
            return invalid_reward(error)
        except (SandboxError, OSError) as error:
            return Reward.invalid(str(error))
        if self._options.binarize and reward.value is not None:
            is_full = reward.value == 1
            parts = reward.parts | {"score": reward.value or 0.0}
            return replace(reward, value=float(is_full), passed=is_full, parts=parts)
        return reward

    async def outcomes(self, rollout: Rollout) -> dict[str, CheckOutcome]:
        """Runs the rubric's code on the work, and returns each item's outcome. Raises Ungradable if that fails."""
        async with scratch_folder() as workspace:
            if self._rubric is None or not await self._collect(rollout, workspace):
                return {}
            await hand_in(self._sidecar, self._folder, workspace)
            return await self._marking(self._rubric, rollout, workspace).outcomes(self._options.src_protect)

    async def verdicts(self, rollout: Rollout, judge: Judge | None = None) -> dict[str, bool]:
        """Asks its own judge, or else this one, whether the work meets each item that is for a judge."""
        if self._rubric is None or not self._rubric.by("llm"):
            return {}
        async with scratch_folder() as workspace:
            if not await self._collect(rollout, workspace):
                return {}
            return await self._marking(self._rubric, rollout, workspace, judge).verdicts()

    async def _grade(self, rollout: Rollout, workspace: Path) -> Reward:
        if not await self._collect(rollout, workspace):
            return Reward(0.0)
        await hand_in(self._sidecar, self._folder, workspace)
        if self._rubric is None:
            return await run_script(self._sidecar, self._folder, self._seconds)
        return await self._marking(self._rubric, rollout, workspace).reward(self._options.src_protect)

    async def _collect(self, rollout: Rollout, workspace: Path) -> bool:
        """Copies the agent's files and its answer to a folder of the host. Says whether there was a workspace."""
        try:
            await self.sandbox.download(self._folder.manifest.cwd, workspace)
        except OSError:
            return False  # The agent removed it, or filled it past `sandbox.max_file_mb`.
        await asyncio.to_thread(_save_answer, workspace / ANSWER, rollout.reply or "")
        return True

    def _marking(self, rubric: Rubric, rollout: Rollout, workspace: Path, judge: Judge | None = None) -> Marking:
        judge = judge or configured_judges().get(self._options.judge or "")
        request = rollout.prompt[-1]["content"]
        media = files_of_rollout(rollout)
        return Marking(self._folder, rubric, self._sidecar, workspace, request, judge, self._seconds, media)


def _is_terminal(task: Task) -> bool:
    return task.columns.get("dataset_type") == "terminal_bench"


def _save_answer(file: Path, reply: str) -> None:
    """Writes the final reply as the answer file, unless the agent has written one."""
    if file.is_dir():
        shutil.rmtree(file)
    if not file.exists() or not file.read_bytes().strip():
        file.write_bytes(reply.encode(errors="replace"))

"""The `code` domain: the model changes a repository, and hidden tests grade the change in a new sandbox."""

import asyncio
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rollhouse.rollout import Rollout
from runtime.environments.cleanup import FORGET_HISTORY, hiding_packages, remove_files
from runtime.environments.code import swe
from runtime.environments.code.archives import is_archive, unpack
from runtime.environments.code.changes import LEFT_BEHIND, Listing, Protection, carry, plan, scripts_of
from runtime.environments.code.named_tests import NamedVerdicts
from runtime.environments.code.results import Summary, read_summary
from runtime.environments.code.task import EVAL_SCRIPT
from runtime.environments.code.task import CodeTask as CodeTask
from runtime.environments.controls import ControlRuns, try_reference
from runtime.environments.login import login_variables
from runtime.environments.preparation import forget_history, prepare_repository
from runtime.environments.protocol import Episode
from runtime.environments.references import reference_of
from runtime.environments.sandboxed import SandboxedEnvironment, must_run, with_limits
from runtime.sandbox.opening import resolve_image
from runtime.sandbox.protocol import Completed, Role, Sandbox, SandboxError
from runtime.sandbox.troubles import Trouble, find_trouble, printed_by
from runtime.spec.base import Section
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.files import task_file
from runtime.tasks.task import Task
from runtime.trajectory import Reward

TESTS = ("/test", "tests", "__tests__", "test_*.py", "*_test.*", "*.test.*", "*.spec.*")
# What a test runner loads unasked, or would import in place of itself.
HOOKS = (
    "conftest.py", "pytest.ini", ".pytest.ini", "sitecustomize*", "usercustomize*", "*.pth", "*.pyc", "jest.config.*",
    "/unittest", "/unittest.*", "/pytest", "/pytest.*", "/_pytest", "/pluggy", "/pluggy.*",
)  # fmt: skip
# Lists both sides of a rename, since in reverse the old name is the new one.
LIST_PATCH = 'patch=$(mktemp) && cat >"$patch" && git apply --numstat -z "$patch" && git apply -R --numstat -z "$patch"'
APPLY_PATCH = f'{LIST_PATCH} && git apply --whitespace=nowarn "$patch" && rm "$patch"'
# Neither git nor the files' times may show what it changed.
APPLY_UNSEEN = "rm -rf .git && git apply --whitespace=nowarn && find . -exec touch -h -d @$(date +%s) {} +"
# The verdicts are spread over the whole log, so none of it may be cut out.
LONGEST_LOG = 64 * 2**20
# An endless loop, or a module that is yet to be written, may be the very fault that the task is about.
NEED_A_REFERENCE = (Trouble.NO_TIME, Trouble.NO_MODULE)


class CodeOptions(Section):
    """The `environment.options` of `kind: code`."""

    prepare: bool = True
    """Remove later git history, build output and caches before the model starts."""
    keep: list[str] = []
    """Untracked files that preparation spares, as .gitignore patterns."""
    protected: list[str] = []
    """More names, or paths that start with a slash, whose changes are not graded."""
    editable: list[str] = []
    """Exceptions to the built-in patterns and to `protected`."""


@dataclass(frozen=True)
class ControlResult:
    """How a task's tests ended without the model's changes."""

    trouble: Trouble | None
    has_reference: bool
    summary: Summary | None = None
    misses_named_tests: bool = False

    def shows_cut_short(self, summary: Summary | None) -> bool:
        """Says whether a run with this summary ended before its runner did, or skipped tests that ran here."""
        if self.summary is None:
            return False
        return summary is None or summary.decided < self.summary.decided

    def cause_for(self, trouble: Trouble) -> str | None:
        """Returns why a rollout that met this trouble cannot be graded, or None if the model is to blame."""
        if self.has_reference and self.trouble:
            return f"even with the reference solution, {self.trouble.value}."
        if trouble is self.trouble and trouble not in NEED_A_REFERENCE:
            return f"even in the untouched repository, {trouble.value}."
        return None


class CodeEnvironment(SandboxedEnvironment[CodeTask]):
    """Gives the model a repository to change, and rewards it if the task's tests then pass."""

    traits = EnvironmentTraits(has_shell_solutions=True, opens_task_images=True, takes_cleanup_steps=True)

    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__(spec)
        self.options = self.read_options(CodeOptions)
        self._controls = ControlRuns[ControlResult]()
        self._logins: dict[str, dict[str, str]] = {}

    def read(self, task: Task) -> CodeTask:
        return CodeTask.model_validate(task.columns)

    @asynccontextmanager
    async def open(self, columns: CodeTask, target: str | None = None) -> AsyncIterator[Sandbox]:
        """Opens a sandbox with the image's login environment, and sets the task up in it."""
        async with super().open(columns, target) as sandbox:
            if image := resolve_image(self.spec, columns.docker_image):
                if image not in self._logins:
                    self._logins[image] = await login_variables(sandbox)
                await sandbox.assume(Role(env=self._logins[image]))
            if columns.bug_patch:
                await must_run(sandbox, "plant the bug", swe.plant_bug(columns.instance_id), _ended(columns.bug_patch))
            if columns.setup_patch:
                await must_run(sandbox, "apply the task's setup_patch", APPLY_UNSEEN, _ended(columns.setup_patch))
            if columns.setup_command:
                await must_run(sandbox, "run the task's setup_command", columns.setup_command)
            # Where the tests run too, or the model's code could import a copy that the model cannot see.
            await remove_files(sandbox, columns.cleanup_steps)
            yield sandbox

    def can_copy(self, path: Path) -> bool:
        return path.is_dir() or is_archive(path.name)

    async def copy_folder(self, columns: CodeTask, sandbox: Sandbox, target: str) -> None:
        if columns.repository and is_archive(columns.repository):
            await unpack(task_file(self.spec, columns.repository), sandbox, target)
        else:
            await super().copy_folder(columns, sandbox, target)

    def spec_for(self, columns: CodeTask) -> EnvironmentSpec:
        longest = max(LONGEST_LOG if columns.names_tests else 0, self.spec.sandbox.max_output)
        return with_limits(hiding_packages(self.spec, columns.cleanup_steps), max_output=longest)

    @asynccontextmanager
    async def episode(self, task: Task) -> AsyncIterator["CodeEpisode"]:
        async with self._begin(self.read(task), reference_of(task)) as episode:
            yield episode

    async def control(self, task: CodeTask, reference: str | None) -> ControlResult:
        """Returns how the tests end with the reference solution, or else in the untouched repository."""
        return await self._controls.result(task, reference, partial(self._run_control, task, reference))

    async def _run_control(self, task: CodeTask, reference: str | None) -> ControlResult:
        async with self._begin(task, reference) as episode:
            has_reference = await try_reference(episode.sandbox, reference)
            done = await episode.run_test_command()
        if done is None:
            return ControlResult(None, has_reference)
        return ControlResult(task.trouble_in(done), has_reference, _summary_of(done), task.misses_named_tests(done))

    @asynccontextmanager
    async def _begin(self, task: CodeTask, reference: str | None) -> AsyncIterator["CodeEpisode"]:
        async with self.open(task) as sandbox:
            if task.bug_patch:
                # As on SWE-smith's own branches, the tests that show the bug are taken away.
                await sandbox.remove(*swe.pure_test_files(task.fail_to_pass))
                await must_run(sandbox, "replace the repository's history", swe.FORGET_SOUND_CODE)
            if self.options.prepare:
                await prepare_repository(sandbox, self.options.keep)
            if FORGET_HISTORY in task.cleanup_steps:
                await forget_history(sandbox)
            yield CodeEpisode(self, task, sandbox, await sandbox.list_files(".", skip=LEFT_BEHIND), reference=reference)


@dataclass
class CodeEpisode(Episode):
    """One attempt at a code task. `before` lists the repository as the model found it."""

    environment: CodeEnvironment
    task: CodeTask
    sandbox: Sandbox = field()
    before: Listing
    # The task's own solution, for the control run.
    reference: str | None = None

    async def grade(self, rollout: Rollout) -> Reward:
        reward, _ = await self.run_tests()
        return reward

    async def run_tests(self, prelude: str = "") -> tuple[Reward, str]:
        """Returns the reward, and all that the tests printed. `prelude` goes before their command."""
        try:
            done = await self.run_test_command(prelude)
        except SandboxError as error:
            return Reward.invalid(str(error)), ""
        if done is None:
            return Reward(0.0, details="The tests did not run: the model's changes could not be read."), ""
        output = done.stdout + done.stderr + ("\n[out of time]" if done.exit_code is None else "")
        try:
            return await self._reward_for(done), output
        except SandboxError as error:
            return Reward.invalid(f"the control run failed: {error}", details=printed_by(done)), output

    async def run_test_command(self, prelude: str = "") -> Completed | None:
        """Runs the tests in a new sandbox, so that only the model's changes to the sources can bear on the result.

        It returns None if the model has removed the repository, or made it unreadable.
        """
        await self.sandbox.end_processes()
        async with self.environment.open(self.task) as testbed:
            protection = await self._install_tests(testbed)
            try:
                after = await self.sandbox.list_files(".", skip=LEFT_BEHIND)
                removed, made = await asyncio.to_thread(plan, self.before, after, protection)
                await carry(self.sandbox, testbed, removed, made)
            except OSError:
                return None
            # It has pytest list every test, even under a command of the task's own.
            listing = 'export PYTEST_ADDOPTS="-rA $PYTEST_ADDOPTS"\n' if self.task.names_tests else ""
            return await testbed.run(listing + prelude + self.task.test_command, seconds=self.task.verifier_timeout_sec)

    async def _reward_for(self, done: Completed) -> Reward:
        verdicts = await asyncio.to_thread(self.task.named_verdicts, done)
        details = f"{verdicts.describe()}\n\n{printed_by(done)}" if verdicts else printed_by(done)
        if not await asyncio.to_thread(self.task.is_passed_by, done):
            cause = await self._why_ungraded(find_trouble(done)) or await self._why_no_test_ran(verdicts)
            return Reward.invalid(cause, details=details) if cause else Reward(0.0, details=details)
        if not (verdicts and verdicts.are_listed) and await self._was_cut_short(_summary_of(done)):
            return Reward(0.0, details=f"The tests exited with 0, but not all of them ran.\n\n{details}")
        return Reward(1.0, details=details)

    async def _why_ungraded(self, trouble: Trouble | None) -> str | None:
        if trouble is None or (trouble in NEED_A_REFERENCE and self.reference is None):
            return None
        return (await self.environment.control(self.task, self.reference)).cause_for(trouble)

    async def _why_no_test_ran(self, verdicts: NamedVerdicts | None) -> str | None:
        """Returns the cause if the task is to blame, as when its runner crashes or its tests have other names."""
        if verdicts is None or verdicts.are_listed or self.reference is None:
            return None
        control = await self.environment.control(self.task, self.reference)
        is_broken = control.has_reference and control.misses_named_tests
        return "even with the reference solution, none of the named tests ran." if is_broken else None

    async def _was_cut_short(self, summary: Summary | None) -> bool:
        """Says whether the model's code has ended a run or skipped its tests, to get an exit status of 0."""
        if summary is not None and not summary.skipped:
            return False
        return (await self.environment.control(self.task, self.reference)).shows_cut_short(summary)

    async def _install_tests(self, testbed: Sandbox) -> Protection:
        """Puts the tests in place, and returns the paths that the model's changes must not touch."""
        task = self.task
        paths = scripts_of(task.test_command, task.cwd) + swe.pure_test_files([*task.fail_to_pass, *task.pass_to_pass])
        if task.eval_script:
            await testbed.put([(EVAL_SCRIPT, stat.S_IFREG, _ended(swe.script_ending_with_tests(task.eval_script)))])
        if task.test_patch:
            command = LIST_PATCH if task.eval_script else APPLY_PATCH
            listed = await must_run(testbed, "apply the test patch", command, _ended(task.test_patch))
            paths += [line.split("\t", 2)[-1] for line in listed.split("\0") if line]
        options = self.environment.options
        return Protection(paths, [*TESTS, *HOOKS, *options.protected], options.editable)


def _summary_of(done: Completed) -> Summary | None:
    return read_summary(f"{done.stdout}\n{done.stderr}")


def _ended(text: str) -> bytes:
    return text.removesuffix("\n").encode(errors="replace") + b"\n"

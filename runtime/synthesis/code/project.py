"""A repository as tasks are made from it: its sources, its tests, and the sandbox in which those run."""

from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from runtime.environments.code.changes import Protection
from runtime.environments.code.environment import HOOKS, LONGEST_LOG, TESTS, CodeEnvironment
from runtime.environments.code.task import CodeTask
from runtime.environments.references import apply_solution
from runtime.environments.sandboxed import with_limits
from runtime.sandbox.protocol import Completed, Sandbox
from runtime.spec.base import validate
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.code.language import Function, Language
from runtime.synthesis.code.options import RepositoryOptions
from runtime.synthesis.code.repository import Repository
from runtime.synthesis.code.snapshots import Snapshot, write_archive

Columns = dict[str, Any]


class Project:
    """A repository in one language. `archives` is the folder in which its tasks' snapshots are kept."""

    def __init__(self, repository: Repository, language: Language, options: RepositoryOptions, archives: Path) -> None:
        self.repository = repository
        self.language = language
        self.options = options
        self.archives = archives
        self._protection = Protection([], [*TESTS, *HOOKS, *language.protected], [])
        spec = validate(EnvironmentSpec, self.environment_settings | {"folder": str(archives)})
        self.environment = CodeEnvironment(with_limits(spec, max_output=LONGEST_LOG))

    @property
    def files(self) -> Snapshot:
        """The files as they are now."""
        return self.repository.files

    @cached_property
    def environment_settings(self) -> dict[str, Any]:
        """The `environment` of a source that trains on its tasks, without the folder."""
        mounts = [*([] if self.options.image else ["python"]), *self.options.mounts]
        sandbox = {"mounts": mounts, "hidden_packages": self.language.packages(self.files)}
        return {"kind": "code", "options": {"protected": list(self.language.protected)}, "sandbox": sandbox}

    @cached_property
    def functions(self) -> list[Function]:
        """The functions of its sources, as they are now."""
        paths = (path for path in sorted(self.files) if self.is_source(path))
        return [function for path in paths for function in self.functions_in(self.files, path)]

    def functions_in(self, files: Snapshot, path: str) -> list[Function]:
        """Lists the functions of one file of a snapshot, if it has that file and a patch can change it."""
        return self.language.functions(path, files[path].content) if path in files and files[path].is_text else []

    def is_protected(self, path: str) -> bool:
        """Says whether a file belongs to the tests, so that the grader leaves out a model's changes to it."""
        return self._protection.covers(path)

    def is_source(self, path: str) -> bool:
        """Says whether a file is code that a model may change."""
        return self.language.is_code(path) and not self.is_protected(path)

    def columns_for(self, files: Snapshot, test_command: str, setup_patch: str = "") -> Columns:
        """Returns the columns that set a task's sandbox up and run its tests."""
        columns = {
            "repository": write_archive(files, self.archives),
            "docker_image": self.options.image,
            "setup_patch": setup_patch,
            "setup_command": self.options.setup_command,
            "test_command": test_command,
            "verifier_timeout_sec": self.options.timeout,
        }
        return {name: value for name, value in columns.items() if value}

    def sandbox(self, columns: Columns) -> AbstractAsyncContextManager[Sandbox]:
        """Opens a sandbox with a task's files in it."""
        return self.environment.open(CodeTask.model_validate(columns))

    async def run_tests(self, columns: Columns, *patches: str, seconds: float, hash_seed: int = 0) -> Completed:
        """Applies patches to a task's files, and runs its test command. Raises DoesNotApply."""
        async with self.sandbox(columns) as sandbox:
            for patch in filter(None, patches):
                await apply_solution(sandbox, patch)
            return await sandbox.run(columns["test_command"], seconds=seconds, env={"PYTHONHASHSEED": str(hash_seed)})

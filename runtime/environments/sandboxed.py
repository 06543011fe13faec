"""What the code, terminal and cyber domains share: a task's columns, and a sandbox with its files in place."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from runtime.environments.domain_options import options_of
from runtime.environments.protocol import Environment
from runtime.sandbox.opening import open_sandbox, resolve_image
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section, describe
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.files import task_file
from runtime.tasks.task import Task

S = TypeVar("S", bound=Section)
SETUP_SECONDS = 900


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError(f"expected an absolute path, got {path!r:.80}.")
    return path


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class TaskColumns(BaseModel):
    """The columns that every task with a sandbox may have."""

    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)
    # The column that names the task's own folder.
    FOLDER: ClassVar[str]

    docker_image: str | None = None
    cwd: AbsolutePath = "/workspace"
    verifier_timeout_sec: float | None = Field(None, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, columns: dict[str, Any]) -> dict[str, Any]:
        """Drops empty cells, since Parquet and CSV fill in a column that only other rows have."""
        return {key: value for key, value in columns.items() if value not in (None, "")}

    @property
    def folder(self) -> str | None:
        """The name of the task's own folder, if it has one."""
        return getattr(self, self.FOLDER)


C = TypeVar("C", bound=TaskColumns)


class SandboxedEnvironment(Environment, Generic[C]):
    """The base of an environment whose episodes start from a task's files in a sandbox."""

    traits = EnvironmentTraits(opens_task_images=True)
    needs_sandbox = True

    def __init__(self, spec: EnvironmentSpec) -> None:
        self.spec = spec

    @abstractmethod
    def read(self, task: Task) -> C:
        """Returns a task's columns, or raises ValueError if they will not do."""

    def check(self, task: Task) -> str | None:
        try:
            columns = self.read(task)
            if columns.folder and not self.can_copy(task_file(self.spec, columns.folder)):
                return f"its {columns.FOLDER}, '{columns.folder}', is not a folder"
            image = resolve_image(self.spec, columns.docker_image)
            if columns.docker_image and not image and not columns.folder:
                return f"its files are in an image. Set sandbox.kind to 'auto', or give it a '{columns.FOLDER}' folder"
        except ValidationError as error:
            return describe(error).replace("\n", " ").rstrip(".")
        except (ValueError, SandboxError) as error:
            return str(error).rstrip(".")
        return None

    def can_copy(self, path: Path) -> bool:
        """Says whether `copy_folder` can take a task's files from this path."""
        return path.is_dir()

    def read_options(self, section: type[S]) -> S:
        """Returns `environment.options` as this section, or raises InputError."""
        return options_of(self.spec, section)

    @asynccontextmanager
    async def open(self, columns: C, target: str | None = None) -> AsyncIterator[Sandbox]:
        """Opens a sandbox as the task begins. Its folder goes to `target`, or else to its `cwd`."""
        async with open_sandbox(self.spec_for(columns), cwd=columns.cwd, image=columns.docker_image) as sandbox:
            await self.copy_folder(columns, sandbox, target or columns.cwd)
            yield sandbox

    def spec_for(self, columns: C) -> EnvironmentSpec:
        """Returns the settings of a task's sandbox. A subclass may fit their limits to the task."""
        return self.spec

    async def copy_folder(self, columns: C, sandbox: Sandbox, target: str) -> None:
        """Copies the task's own folder into a sandbox, if it has one."""
        if columns.folder:
            try:
                await sandbox.upload(task_file(self.spec, columns.folder), target)
            except OSError as error:
                raise SandboxError(f"cannot copy '{columns.folder}' into the sandbox: {error}.") from None


def with_limits(spec: EnvironmentSpec, **limits: float) -> EnvironmentSpec:
    """Returns the spec with other values for some settings of its sandbox."""
    return spec.model_copy(update={"sandbox": spec.sandbox.model_copy(update=limits)})


async def must_run(sandbox: Sandbox, purpose: str, command: str, stdin: bytes = b"") -> str:
    """Runs a command of ours in a sandbox that the model has not touched, and returns what it printed.

    It raises SandboxError if the command fails.
    """
    done = await sandbox.run(command, stdin=stdin, seconds=SETUP_SECONDS)
    if done.exit_code != 0:
        why = f"it took over {SETUP_SECONDS} s" if done.exit_code is None else done.stderr.strip()[-400:]
        raise SandboxError(f"cannot {purpose}: {why}")
    return done.stdout

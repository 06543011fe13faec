"""The columns of a terminal task. Those beyond the first few are what a Harbor folder is read into."""

import base64
import json
import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from runtime.environments.cleanup import CleanupSteps
from runtime.environments.sandboxed import TaskColumns
from runtime.sandbox.builds import DEFAULT_BUILD_SECONDS
from runtime.tasks.embedded import EmbeddedFile
from runtime.tasks.harbor.config import Artifact, CollectHook, Healthcheck
from runtime.tasks.harbor.solution import FROM_HOST

# A dataset is not trusted with the host's environment, so it sees only what was set for it.
PASSED_PREFIX = "ROLLHOUSE_VERIFIER_"


def _filled_in(variables: dict[str, str]) -> dict[str, str]:
    """Gives each variable that task.toml takes from the host its value, or else its default."""
    filled = dict(variables)
    for name, value in variables.items():
        if found := FROM_HOST.fullmatch(value):
            given = os.environ.get(PASSED_PREFIX + found[1], found[2])
            if given is None:
                raise ValueError(f"it needs {found[1]} from this machine. Set {PASSED_PREFIX}{found[1]}.")
            filled[name] = given
    return filled


Variables = Annotated[dict[str, str], AfterValidator(_filled_in)]


class Container(TaskColumns):
    """The sandbox of a task's agent, or that of a verifier which has its own."""

    FOLDER = "files"

    files: str | None = None
    # A Dockerfile, and the files beside it.
    build_files: list[EmbeddedFile] = []
    build_timeout_sec: float = Field(DEFAULT_BUILD_SECONDS, gt=0)
    workdir_files: list[EmbeddedFile] = []
    container_env: Variables = {}
    healthcheck: Healthcheck | None = None
    cpus: float | None = Field(None, ge=0)
    memory_mb: int | None = Field(None, ge=0)
    storage_mb: int | None = Field(None, ge=0)
    allow_internet: bool = False
    cleanup_steps: CleanupSteps = []
    # A verifier's own image brings /tests.
    has_tests: bool = False


class TerminalTask(Container):
    """The columns of a terminal task."""

    task_format: str | None = None
    tests_files: dict[str, bytes]
    keep_processes: bool | Literal["if-needed"] | None = None
    agent_user: str | None = None
    agent_timeout_sec: float | None = Field(None, ge=0)
    verifier_user: str | None = None
    verifier_env: Variables = {}
    verifier_container: Container | None = None
    artifacts: list[Artifact] = []
    collect: list[CollectHook] = []

    @property
    def is_harbor(self) -> bool:
        """Whether it follows Harbor's rules: its image's WORKDIR, USER and ENTRYPOINT hold, and any reward counts."""
        return self.task_format == "harbor"

    @field_validator("tests_files", mode="before")
    @classmethod
    def _decode(cls, given: Any) -> dict[str, bytes]:
        # The reader of Harbor's folders has checked these.
        if isinstance(given, list):
            return {file.path: file.content for file in map(EmbeddedFile.model_validate, given)}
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
            raise ValueError(f"'{outside[0]}' lies outside /tests.")
        return files

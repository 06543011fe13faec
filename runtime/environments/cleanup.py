"""A task's `cleanup_steps` column, which takes known leaks out of its sandbox before the model starts."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, model_validator

from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.chats import nested

COLUMN = "cleanup_steps"


class CleanupStep(BaseModel):
    """One change to a task's sandbox."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    action: Literal["remove", "hide-package", "forget-history"]
    # The file or folder to remove, or the Python package to hide. The history has none.
    target: str = ""

    @model_validator(mode="after")
    def _has_its_target(self) -> Self:
        if self.action == "remove" and (not self.target.startswith("/") or "\0" in self.target):
            raise ValueError(f"'remove' needs an absolute path as its target, and got {self.target!r:.80}")
        if self.action == "hide-package" and not self.target.isidentifier():
            raise ValueError(f"'hide-package' needs a package's name as its target, and got {self.target!r:.80}")
        return self

    def __str__(self) -> str:
        return f"{self.action} {self.target}".strip()


FORGET_HISTORY = CleanupStep(action="forget-history")
# A CSV file holds them as JSON text.
CleanupSteps = Annotated[list[CleanupStep], BeforeValidator(nested)]
STEPS = TypeAdapter[list[CleanupStep]](CleanupSteps)


def hiding_packages(spec: EnvironmentSpec, steps: Sequence[CleanupStep]) -> EnvironmentSpec:
    """Returns the settings of a sandbox in which the packages that these steps name are hidden too."""
    hidden = [*spec.sandbox.hidden_packages, *(step.target for step in steps if step.action == "hide-package")]
    sandbox = spec.sandbox.model_copy(update={"hidden_packages": list(dict.fromkeys(hidden))})
    return spec.model_copy(update={"sandbox": sandbox})


async def remove_files(sandbox: Sandbox, steps: Sequence[CleanupStep]) -> None:
    """Removes the files and folders that these steps name. Raises SandboxError if one stays."""
    if paths := [step.target for step in steps if step.action == "remove"]:
        try:
            await sandbox.remove(*paths)
        except OSError as error:
            raise SandboxError(f"cannot remove what the task's {COLUMN} name: {error}.") from None

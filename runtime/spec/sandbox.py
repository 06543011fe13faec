"""The settings of a sandbox, and the registry of the back ends that can run one."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from runtime.plugins import Registry
from runtime.spec.base import NamedIn, Section, describe
from runtime.spec.options import Options

SANDBOXES = Registry(
    "rollhouse.sandboxes",
    "sandbox",
    {
        "auto": "runtime.sandbox.containers:Containers",
        "bubblewrap": "runtime.sandbox.bubblewrap:Bubblewrap",
        "docker": "runtime.sandbox.containers:Docker",
        "kubernetes": "runtime.sandbox.kubernetes.backend:Kubernetes",
        "podman": "runtime.sandbox.containers:Podman",
    },
)


def _list_backends(schema: dict[str, Any]) -> None:
    """Gives the API's schema the names that are registered on this machine."""
    schema["enum"] = list(SANDBOXES.paths)


class SandboxSpec(Section):
    """Where the model's commands run, and their limits. See docs/concepts/sandboxes.md."""

    kind: Annotated[str, NamedIn(SANDBOXES)] = Field("auto", title="Sandbox", json_schema_extra=_list_backends)
    """What runs a task that names an image; `auto` is Podman, or else Docker. `bubblewrap` runs all other tasks.
    `kubernetes` runs every task as a pod."""
    options: Options = Field({}, title="Sandbox options")
    """The back end's own settings. Of the built-in ones, only `kubernetes` has any: `image` and `warm_pods`."""
    image_mapping: str | None = None
    """A JSONL file under `environment.folder` whose lines map a task's `dataset_image` to a `dockerhub_image`."""
    pull: bool = False
    """Download a missing image from the registry that its name points to."""
    mounts: list[str] = []
    """Folders of the host to show, read-only, at the same paths. `python` stands for Rollhouse's own interpreter."""
    hidden_packages: list[Annotated[str, Field(pattern=r"^\w+$")]] = []
    """Python packages whose installed copies are emptied in the host's folders, such as the project to fix."""
    timeout: float = Field(300, gt=0, title="Command timeout")
    """Seconds for one command, unless its tool or its task says otherwise."""
    memory_mb: int = Field(2048, ge=16, title="Memory, MB")
    """The most memory that all of a sandbox's processes may use together."""
    cpus: float | None = Field(None, ge=0.01, title="CPUs")
    """The most processor time that a container may use, in cores. bubblewrap has no such limit."""
    processes: int = Field(256, ge=8)
    """The most processes that a sandbox may have at once."""
    disk_mb: int = Field(1024, ge=1, title="Disk, MB")
    """The most that a sandbox may write."""
    max_output: int = Field(1_000_000, ge=64)
    """Bytes kept of each of a command's two streams."""
    max_file_mb: int = Field(64, ge=1, title="Largest file, MB")
    """The most that is read out of a sandbox at once."""

    @model_validator(mode="after")
    def _has_valid_options(self) -> Self:
        # With none given, the back end is not imported until a sandbox is needed.
        if self.options:
            self.read_options()
        return self

    def read_options(self) -> Section:
        """Returns `options` as the back end's own `Options` section. Raises ValueError if they do not fit it."""
        try:
            return SANDBOXES.load(self.kind).Options.model_validate(self.options)
        except ValidationError as error:
            raise ValueError(f"in the options of the sandbox '{self.kind}': {describe(error)}") from None

from typing import Literal

from pydantic import Field

from runtime.spec.base import Section


class SandboxSpec(Section):
    """Where the model's commands run, and their limits. See docs/sandboxes.md."""

    kind: Literal["auto", "bubblewrap", "docker", "podman"] = Field("auto", title="Sandbox")
    """What runs a task that names an image; `auto` is Podman, or else Docker. `bubblewrap` runs all other tasks."""
    image_mapping: str | None = None
    """A JSONL file under `environment.folder` whose lines map a task's `dataset_image` to a `dockerhub_image`."""
    pull: bool = False
    """Download a missing image from the registry that its name points to."""
    mounts: list[str] = []
    """Folders of the host to show, read-only, at the same paths. `python` stands for Rollhouse's own interpreter."""
    timeout: float = Field(300, gt=0, title="Command timeout")
    """Seconds for one command, unless its tool or its task says otherwise."""
    memory_mb: int = Field(2048, ge=16, title="Memory, MB")
    """For all of a sandbox's processes."""
    processes: int = Field(256, ge=8)
    """The most at once."""
    disk_mb: int = Field(1024, ge=1, title="Disk, MB")
    """What a sandbox may write."""
    max_output: int = Field(1_000_000, ge=64)
    """Bytes kept of each of a command's two streams."""
    max_file_mb: int = Field(64, ge=1, title="Largest file, MB")
    """The most that is read out of a sandbox at once."""

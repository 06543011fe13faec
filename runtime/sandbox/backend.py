"""The contract of a sandbox back end: what opens sandboxes, and says beforehand whether it can."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Protocol

from runtime.sandbox.builds import Build
from runtime.sandbox.images import ImageSettings, map_image
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section
from runtime.spec.sources import EnvironmentSpec

PROBE_SECONDS = 60


class SandboxBackend(Protocol):
    """Opens sandboxes of one kind. A plugin subclasses it, and registers the class under `rollhouse.sandboxes`.

    One is made for every sandbox and every task that is checked, so making it must be cheap. A subclass has to define
    `open`; the other members have defaults.
    """

    # The keys that it takes under `sandbox.options`. The default takes none.
    Options: ClassVar[type[Section]] = Section
    # If it is false, Harbor tasks are refused before a run starts. They need `settings_of`.
    runs_harbor_tasks: ClassVar[bool] = True

    spec: EnvironmentSpec
    # An instance of `Options`.
    options: Any

    def __init__(self, spec: EnvironmentSpec) -> None:
        self.spec = spec
        try:
            self.options = spec.sandbox.read_options()
        except ValueError as error:
            raise SandboxError(str(error)) from None

    def choose_image(self, named: str | None) -> str | None:
        """Returns the image to run for a task that names this one, or None to run on the host's own programs."""
        return map_image(self.spec, named) if named else None

    @abstractmethod
    def open(self, cwd: str, image: str | None, mounts: Sequence[str]) -> AbstractAsyncContextManager[Sandbox]:
        """Opens a sandbox under the limits of `spec.sandbox`, or raises SandboxError.

        `cwd` must exist and be writable in it, and `image` is what `choose_image` returned. Leaving the block must end
        every process in the sandbox.
        """

    def open_online(self, cwd: str, image: str, mounts: Sequence[str]) -> AbstractAsyncContextManager[Sandbox]:
        """Does what `open` does, and connects the sandbox to the network. It is called only if an admin allows that."""
        raise SandboxError(f"the sandbox '{self.spec.sandbox.kind}' cannot give a task the network.")

    async def settings_of(self, image: str) -> ImageSettings:
        """Returns the settings of an image that `choose_image` returned, for a task that goes by them."""
        raise SandboxError(f"the sandbox '{self.spec.sandbox.kind}' cannot read an image's WORKDIR and USER.")

    async def build(self, build: Build) -> str:
        """Returns the image to run for a task with a Dockerfile, and builds it if need be. Raises SandboxError."""
        await self.check_build(build)
        return str(build.prebuilt)

    async def check_build(self, build: Build) -> None:
        """Raises SandboxError, with the cure, if `build` plainly could not give an image. It builds nothing."""
        if not build.prebuilt:
            raise SandboxError(f"the sandbox '{self.spec.sandbox.kind}' cannot build a Dockerfile. Use 'auto'.")

    async def check(self, images: Collection[str | None]) -> None:
        """Raises SandboxError, with the cure, if sandboxes cannot be opened for these results of `choose_image`.

        It is called before a run starts. There may be thousands of images, so the default tries only one.
        """
        async with self.open("/tmp", next(iter(images)), self.spec.sandbox.mounts) as sandbox:
            await check_shell(sandbox)

    @classmethod
    async def release(cls) -> None:
        """Gives back whatever this process keeps ready for later sandboxes. It is called when a rollout host closes."""
        return


async def check_shell(sandbox: Sandbox) -> None:
    """Raises SandboxError unless a command can run in the sandbox."""
    done = await sandbox.run("true", seconds=PROBE_SECONDS)
    if done.exit_code != 0:
        raise SandboxError(f"its shell does not run: {done.stderr.strip()}")

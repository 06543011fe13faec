"""Opens a terminal task's sandbox: from its image or its Dockerfile, with its limits, users and services."""

import asyncio
import shlex
import stat
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from runtime.environments.cleanup import hiding_packages
from runtime.environments.sandboxed import with_limits
from runtime.environments.terminal.task import Container
from runtime.sandbox.builds import Build
from runtime.sandbox.images import ImageSettings
from runtime.sandbox.opening import load_backend, open_sandbox
from runtime.sandbox.protocol import Role, Sandbox, SandboxError
from runtime.spec.sandbox import SandboxSpec
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.harbor.config import Healthcheck

OPEN_TO_ALL = stat.S_IFDIR | stat.S_ISVTX
# Harbor gives these to every task. Its solve.sh runs from the last, which a user other than root could not make.
HARBORS_FOLDERS = ("/logs/agent", "/logs/artifacts", "/solution")
# What Harbor runs a container with, after any ENTRYPOINT.
KEEP_ALIVE = ("sh", "-c", "sleep infinity")


@dataclass
class OpenContainer:
    """A task's sandbox, with what its image says of who works in it."""

    sandbox: Sandbox
    columns: Container
    settings: ImageSettings = field(default_factory=ImageSettings)

    async def act_as(
        self, user: str | None, env: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> None:
        """Does all that follows as this user, or else as the image's own."""
        await self.sandbox.assume(
            Role(user or self.settings.user, {**self.columns.container_env, **(env or {})}, seconds)
        )

    async def act_as_owner(self) -> None:
        """Does all that follows with the rights that the sandbox started with, and with no limit on time."""
        await self.sandbox.assume(Role())

    async def start(self) -> None:
        """Starts the image's ENTRYPOINT, and waits for the task's health check."""
        await self.act_as(None)
        if self.settings.entrypoint:
            await self.sandbox.start(f"exec {shlex.join([*self.settings.entrypoint, *KEEP_ALIVE])} >/dev/null 2>&1")
        if self.columns.healthcheck:
            await self._wait_until_healthy(self.columns.healthcheck)
        await self.act_as_owner()

    async def _wait_until_healthy(self, check: Healthcheck) -> None:
        counted_from = time.monotonic() + check.start_period_sec
        failures = 0
        while (done := await self.sandbox.run(check.command, seconds=check.timeout_sec)).exit_code != 0:
            is_starting = time.monotonic() < counted_from
            failures += not is_starting
            if failures >= max(check.retries, 1):
                raise SandboxError(f"the task's health check failed {failures} times: {done.stderr.strip()[-300:]}")
            await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)


class TaskContainers:
    """Opens the sandboxes of one source's tasks. Each image is built and inspected once, however many wait for it."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._images: dict[tuple[str | None, str | None], asyncio.Task[tuple[str | None, ImageSettings]]] = {}

    @asynccontextmanager
    async def open(self, columns: Container, is_harbor: bool) -> AsyncIterator[OpenContainer]:
        """Opens a sandbox in which nothing runs yet."""
        image, settings = await self._image_of(columns) if is_harbor else (columns.docker_image, ImageSettings())
        cwd = (settings.workdir or "/") if is_harbor and "cwd" not in columns.model_fields_set else columns.cwd
        spec = hiding_packages(self._with_limits_of(columns), columns.cleanup_steps)
        async with open_sandbox(spec, cwd=cwd, image=image, wants_network=columns.allow_internet) as sandbox:
            folders = [(folder, OPEN_TO_ALL, b"") for folder in HARBORS_FOLDERS if is_harbor]
            files = [
                (file.path, stat.S_IFREG | (0o755 if file.executable else 0o644), file.content)
                for file in columns.workdir_files
            ]
            await sandbox.put([*folders, *files])
            yield OpenContainer(sandbox, columns, settings)

    async def aclose(self) -> None:
        """Stops any build that is under way."""
        for task in self._images.values():
            task.cancel()
        await asyncio.gather(*self._images.values(), return_exceptions=True)

    def _with_limits_of(self, columns: Container) -> EnvironmentSpec:
        """Takes each of the task's own limits, unless the spec has set that one."""
        own = {"cpus": columns.cpus, "memory_mb": columns.memory_mb, "disk_mb": columns.storage_mb}
        unset = {name for name in own if getattr(self._spec.sandbox, name) == SandboxSpec.model_fields[name].default}
        return with_limits(self._spec, **{name: value for name, value in own.items() if value and name in unset})

    async def _image_of(self, columns: Container) -> tuple[str | None, ImageSettings]:
        prebuilt = load_backend(self._spec).choose_image(columns.docker_image) if columns.docker_image else None
        build = Build(columns.build_files, columns.build_timeout_sec, prebuilt) if columns.build_files else None
        key = prebuilt, build.image if build else None
        known = self._images.get(key)
        if known is None or (known.done() and (known.cancelled() or known.exception())):
            known = self._images[key] = asyncio.create_task(self._make_ready(prebuilt, build))
        # A rollout that runs out of time does not stop the build, which others wait for.
        image, settings = await asyncio.shield(known)
        # `open_sandbox` maps a task's own name for an image.
        return columns.docker_image if image == prebuilt else image, settings

    async def _make_ready(self, prebuilt: str | None, build: Build | None) -> tuple[str | None, ImageSettings]:
        backend = load_backend(self._spec)
        image = await backend.build(build) if build else prebuilt
        return image, await backend.settings_of(image) if image else ImageSettings()

"""Sandboxes made from an image, through Docker or Podman."""

import asyncio
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from uuid import uuid4

from runtime.processes import tether_folder
from runtime.sandbox.backend import SandboxBackend
from runtime.sandbox.bubblewrap import Bubblewrap, open_bubblewrap
from runtime.sandbox.builds import Build, build_image
from runtime.sandbox.engines import Engine, find_engine
from runtime.sandbox.images import ImageSettings
from runtime.sandbox.launch import INSIDE, SYSTEM_PYTHON, SandboxProcess, require_linux, supervise, supervisor_arguments
from runtime.sandbox.mounts import covered, installed_copies, requested_mounts
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.sandbox.transfer import MB
from runtime.spec.sources import EnvironmentSpec

OURS = "/.rollhouse"
START_SECONDS = 120
# Enough for root to look after its own files and users. Tracing is not among them, so the supervisor is out of reach.
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE")


class Containers(SandboxBackend):
    """Runs a task that names an image in a container, and any other task under bubblewrap."""

    # With `auto`, it is the first of Podman and Docker that works.
    engine_name = "auto"

    def open(self, cwd: str, image: str | None, mounts: Sequence[str]) -> AbstractAsyncContextManager[Sandbox]:
        if image is None:
            return open_bubblewrap(self.spec, cwd, mounts)
        return open_container(self.spec, cwd, image, mounts, self.engine_name)

    def open_online(self, cwd: str, image: str, mounts: Sequence[str]) -> AbstractAsyncContextManager[Sandbox]:
        return open_container(self.spec, cwd, image, mounts, self.engine_name, is_online=True)

    async def settings_of(self, image: str) -> ImageSettings:
        engine = await asyncio.to_thread(find_engine, self.engine_name)
        await asyncio.to_thread(engine.obtain, image, self.spec.sandbox.pull)
        return await asyncio.to_thread(engine.settings_of, image)

    async def build(self, build: Build) -> str:
        engine = await asyncio.to_thread(find_engine, self.engine_name)
        if image := await asyncio.to_thread(self._ready_made, build, engine.has_image):
            return image
        await build_image(engine, build, self.spec.sandbox.pull)
        return build.image

    async def check_build(self, build: Build) -> None:
        require_linux()
        if await asyncio.to_thread(self._ready_made, build, self._is_listed):
            return
        build.check()
        advice = "A task's Dockerfile starts from it."
        await asyncio.to_thread(self._require_images, build.dockerfile.base_images, advice)

    async def check(self, images: Collection[str | None]) -> None:
        require_linux()
        requested_mounts(self.spec.sandbox.mounts)
        named = sorted(filter(None, images))
        if named or self.engine_name != "auto":
            advice = "If it goes by another name, set sandbox.image_mapping."
            await asyncio.to_thread(self._require_images, named, advice)
        if named:
            await super().check(named)
        if None in images:
            await Bubblewrap(self.spec).check([None])

    def _ready_made(self, build: Build, is_here: Callable[[str], bool]) -> str | None:
        """Returns an image that saves the build: its authors' own, or the one from an earlier build."""
        if build.prebuilt and (self.spec.sandbox.pull or is_here(build.prebuilt)):
            return build.prebuilt
        return build.image if is_here(build.image) else None

    def _require_images(self, images: list[str], advice: str) -> None:
        """Raises SandboxError if there is no engine, or for the first image that it neither has nor may pull."""
        engine = find_engine(self.engine_name)
        for image in images:
            if not self.spec.sandbox.pull and not self._is_listed(image):
                try:
                    engine.obtain(image, may_pull=False)
                except SandboxError as error:
                    raise SandboxError(f"{error} {advice}") from None

    def _is_listed(self, image: str) -> bool:
        return not self._listing.isdisjoint([image, f"{image}:latest"])

    @cached_property
    def _listing(self) -> set[str]:
        """The names of the engine's images, with and without their registries. One listing settles thousands."""
        return {name.split("/", depth)[-1] for name in find_engine(self.engine_name).images() for depth in range(3)}


class Docker(Containers):
    """Uses Docker for the tasks that name an image."""

    engine_name = "docker"


class Podman(Containers):
    """Uses Podman for the tasks that name an image."""

    engine_name = "podman"


@asynccontextmanager
async def open_container(
    spec: EnvironmentSpec,
    cwd: str,
    image: str,
    mounts: Sequence[str],
    engine_name: str = "auto",
    is_online: bool = False,
) -> AsyncIterator[Sandbox]:
    """Starts the supervisor in a new container, and yields the sandbox that it serves."""
    engine = await asyncio.to_thread(find_engine, engine_name)
    if spec.sandbox.pull:
        await asyncio.to_thread(engine.obtain, image, may_pull=True)
    name = f"rollhouse-{uuid4().hex}"
    options = await asyncio.to_thread(_options, engine, spec, mounts)
    if not is_online:
        options += ["--network", "none"]
    # Docker cannot pass a descriptor to a container, so the supervisor connects to a socket in a folder.
    folder = tempfile.mkdtemp(prefix="rollhouse-")
    tether = tether_folder(folder)
    launch = None
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"{folder}/control")
            listener.listen()
            listener.setblocking(False)
            loader, *arguments = [*_lent_python()[1], *supervisor_arguments(OURS, f"{OURS}/host/control")]
            command = [*engine.run, "--name", name, *options, *_bind(folder, f"{OURS}/host")]
            command += ["--entrypoint", loader, image, *arguments]
            # Podman leaves a file in its working folder when a container runs out of memory.
            launch = SandboxProcess(command, cwd=folder)
            control = await _accept_supervisor(listener, launch, START_SECONDS)
        # The engine's cgroup holds memory and processes.
        limits = {"file_size": spec.sandbox.disk_mb * MB, "disk": spec.sandbox.disk_mb * MB}
        with control:
            async with supervise(launch, control, spec.sandbox, cwd, mounts, limits) as sandbox:
                # Podman's own would be a copy of the host's.
                await sandbox.write("/etc/hosts", b"127.0.0.1 localhost sandbox\n")
                yield sandbox
    finally:
        if launch:
            await launch.finish(partial(engine.remove, name))
        tether.cut()


async def _accept_supervisor(listener: socket.socket, launch: SandboxProcess, seconds: float) -> socket.socket:
    """Waits for the supervisor to connect. Raises SandboxError if the container ends first, or takes too long."""
    accepted = asyncio.ensure_future(asyncio.get_running_loop().sock_accept(listener))
    try:
        await asyncio.wait([accepted, launch.ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if accepted.done():
            return accepted.result()[0]
        raise await launch.failure()
    except BaseException:
        if not accepted.cancel():
            accepted.result()[0].close()
        await asyncio.wait([accepted])
        raise


def _options(engine: Engine, spec: EnvironmentSpec, names: Sequence[str]) -> list[str]:
    limits = spec.sandbox
    folders = requested_mounts(names)
    options = ["--rm", "--pull", "never", "--log-driver", "none"]
    options += ["--user", "0", "--workdir", "/", "--hostname", "sandbox", "--no-healthcheck", "--init=false"]
    options += [
        "--security-opt",
        "no-new-privileges",
        "--cap-drop",
        "ALL",
        *(f"--cap-add={cap}" for cap in CAPABILITIES),
    ]
    options += ["--memory", f"{limits.memory_mb}m", "--memory-swap", f"{limits.memory_mb}m"]
    options += ["--pids-limit", str(limits.processes), *_bind(INSIDE, f"{OURS}/inside")]
    if limits.cpus:
        # Docker refuses more than the machine has.
        options += ["--cpus", f"{min(limits.cpus, os.cpu_count() or 1):g}"]
    for source, target in [*_lent_python()[0], *zip(folders, map(str, folders), strict=True)]:
        options += _bind(source, target)
    for place in covered(spec, folders):
        options += engine.empty_folder(str(place))
    for place in installed_copies(spec, folders):
        options += engine.empty_folder(str(place)) if place.is_dir() else _bind(os.devnull, str(place))
    return options


def _bind(source: Path | str, target: str) -> list[str]:
    return ["--volume", f"{source}:{target}:ro"]


@cache
def _lent_python() -> tuple[list[tuple[Path, str]], list[str]]:
    """Returns what to mount where, and the command to run, to lend the host's Python to a container.

    An image may have no Python, so the supervisor runs on the host's, with the host's loader and C library.
    """
    probe = "import ctypes, os, socket; print(os.path.dirname(os.__file__)); print(open('/proc/self/maps').read())"
    try:
        found = subprocess.run([SYSTEM_PYTHON, "-I", "-S", "-c", probe], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SandboxError(f"cannot run {SYSTEM_PYTHON}: {error}") from None
    library = Path(found.stdout.splitlines()[0])
    program = SYSTEM_PYTHON.resolve()
    loaded = {Path(path) for path in re.findall(r"/\S+\.so[.\d]*$", found.stdout, re.MULTILINE)}
    loader = next(path for path in loaded if path.name.startswith("ld-"))
    shared = sorted({path.parent for path in loaded if not path.is_relative_to(library)})
    search_path = ":".join(f"{OURS}{folder}" for folder in shared)
    parts = [program, *shared]
    if not any(library.is_relative_to(folder) for folder in shared):
        parts.append(library)
    command = [f"{OURS}{loader}", "--library-path", search_path, f"{OURS}{program}"]
    return [(part, f"{OURS}{part}") for part in parts], command

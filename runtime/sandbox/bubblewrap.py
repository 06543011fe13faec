"""Sandboxes made of the host's own programs and a file system in memory."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import cache
from pathlib import Path

from runtime.sandbox.backend import SandboxBackend
from runtime.sandbox.channel import memory_file, socket_pair
from runtime.sandbox.launch import INSIDE, SYSTEM_PYTHON, SandboxProcess, require_linux, supervise, supervisor_arguments
from runtime.sandbox.mounts import SYSTEM, covered, installed_copies, requested_mounts
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.sandbox.transfer import MB
from runtime.spec.sources import EnvironmentSpec

NOBODY = "65534"
HOME = "/home/agent"
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# What programs in /usr need from outside it. None holds a secret.
SETTINGS = (
    "etc/alternatives", "etc/ld.so.cache", "etc/fonts", "etc/chromium.d", "etc/java-*", "etc/mime.types",
    "etc/os-release", "var/cache/fontconfig",
)  # fmt: skip
OWN_FILES = {
    "/etc/passwd": f"agent:x:1000:1000::{HOME}:/bin/bash\nnobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n",
    "/etc/group": f"agent:x:1000:\nnogroup:x:{NOBODY}:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n",
}
CURE = (
    "Sandboxes need bubblewrap 0.8 or newer and the system's python3 (apt install bubblewrap python3), "
    "and leave to make user namespaces. See docs/concepts/sandboxes.md."
)


class Bubblewrap(SandboxBackend):
    """Runs every task on the host's own programs, whatever image it names."""

    def choose_image(self, named: str | None) -> None:
        return None

    def open(self, cwd: str, image: str | None, mounts: Sequence[str]) -> AbstractAsyncContextManager[Sandbox]:
        return open_bubblewrap(self.spec, cwd, mounts)

    async def check(self, images: Collection[str | None]) -> None:
        require_linux()
        # A bad mount has a cure of its own.
        requested_mounts(self.spec.sandbox.mounts)
        try:
            await super().check(images)
        except SandboxError as error:
            raise SandboxError(f"{str(error).rstrip('.')}. {CURE}") from None


@asynccontextmanager
async def open_bubblewrap(spec: EnvironmentSpec, cwd: str, mounts: Sequence[str]) -> AsyncIterator[Sandbox]:
    """Starts the supervisor under bubblewrap, and yields the sandbox that it serves."""
    command, files = await asyncio.to_thread(_plan, spec, mounts)
    control, theirs = socket_pair()
    with control:
        with theirs, ExitStack() as inherited:
            descriptors = {path: inherited.enter_context(memory_file(content)) for path, content in files.items()}
            for path, descriptor in descriptors.items():
                command += ["--file", str(descriptor), path]
            command += ["--remount-ro", "/etc", str(SYSTEM_PYTHON), *supervisor_arguments("/etc", str(theirs.fileno()))]
            launch = SandboxProcess(command, [theirs.fileno(), *descriptors.values()], env={})
        limits = {
            "file_size": spec.sandbox.disk_mb * MB,
            "count": spec.sandbox.processes,
            "memory": spec.sandbox.memory_mb * MB,
        }
        try:
            async with supervise(launch, control, spec.sandbox, cwd, mounts, limits) as sandbox:
                yield sandbox
        finally:
            control.close()
            await launch.finish()


def _plan(spec: EnvironmentSpec, names: Sequence[str]) -> tuple[list[str], dict[str, bytes]]:
    """Returns the bwrap command up to its last options, and the files to write in /etc."""
    if not SYSTEM_PYTHON.exists():
        raise SandboxError(f"there is no {SYSTEM_PYTHON}.")
    folders = requested_mounts(names)
    size = str(spec.sandbox.disk_mb * MB)
    outer, sources = _leave_root(folders) if os.geteuid() == 0 else ([], {})
    command = [*outer, _program("bwrap"), "--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1"]
    command += ["--new-session", "--cap-drop", "ALL", "--uid", "1000", "--gid", "1000", "--hostname", "sandbox"]
    command += ["--size", size, "--tmpfs", "/", "--proc", "/proc", "--tmpfs", "/etc", "--chdir", "/"]
    command += ["--dev", "/dev", "--size", size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    command += ["--dir", HOME, "--dir", "/var/tmp", "--perms", "1777", "--dir", "/tmp"]
    # /bin and /lib are mounts even where the host has links, since a command could replace a link.
    shown = [*_system_paths(), *folders]
    hidden = covered(spec, shown)
    for path in sorted([*shown, *hidden], key=lambda path: len(path.parts)):
        command += ["--tmpfs", str(path)] if path in hidden else ["--ro-bind", sources.get(path, str(path)), str(path)]
    for path in installed_copies(spec, shown):
        command += (
            ["--tmpfs", str(path), "--remount-ro", str(path)]
            if path.is_dir()
            else ["--dev-bind", os.devnull, str(path)]
        )
    for path in hidden:
        command += ["--remount-ro", str(path)]
    for name, value in {
        "PATH": PATH,
        "HOME": HOME,
        "USER": "agent",
        "LANG": "C.UTF-8",
    }.items():
        command += ["--setenv", name, value]
    return command, _own_files()


def _leave_root(folders: list[Path]) -> tuple[list[str], dict[Path, str]]:
    """Returns a command prefix that drops from root to the user `nobody`, and where it puts each folder.

    Root is exempt from the limit on processes, and may read any file that it sees. An outer bwrap first mounts the
    folders where `nobody` can reach them, as they may lie under /root.
    """
    sources = {folder: f"/tmp/{number}" for number, folder in enumerate(folders)}
    command = [_program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/tmp"]
    for folder, source in sources.items():
        command += ["--ro-bind", str(folder), source]
    command += ["--chdir", "/", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", _program("setpriv")]
    return [*command, "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "--inh-caps", "-all"], sources


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise SandboxError(f"{name} is not installed.")


@cache
def _system_paths() -> list[Path]:
    settings = (path for pattern in SETTINGS for path in Path("/").glob(pattern))
    return [path for path in (*map(Path, SYSTEM), *settings) if path.exists()]


@cache
def _own_files() -> dict[str, bytes]:
    supervisor = {f"/etc/inside/{path.name}": path.read_bytes() for path in INSIDE.glob("*.py")}
    return {path: text.encode() for path, text in OWN_FILES.items()} | supervisor

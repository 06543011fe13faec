"""Opens sandboxes on the back end that a spec names, and checks before a run that this can be done."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager

from runtime.errors import InputError
from runtime.sandbox.backend import SandboxBackend
from runtime.sandbox.builds import Build
from runtime.sandbox.network import tasks_may_connect
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.sandbox import SANDBOXES
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.embedded import files_in
from runtime.tasks.task import Task


def load_backend(spec: EnvironmentSpec) -> SandboxBackend:
    """Makes the back end that `spec.sandbox.kind` names."""
    return SANDBOXES.load(spec.sandbox.kind)(spec)


def resolve_image(spec: EnvironmentSpec, image: str | None) -> str | None:
    """Returns the image in which a task that names `image` runs, or None if it runs on the host's own programs."""
    return load_backend(spec).choose_image(image)


def open_sandbox(
    spec: EnvironmentSpec,
    *,
    cwd: str = "/workspace",
    image: str | None = None,
    mounts: Sequence[str] = (),
    wants_network: bool = False,
) -> AbstractAsyncContextManager[Sandbox]:
    """Opens a sandbox in which `cwd` exists and is writable.

    `mounts` are added to the spec's. A container that wants the network gets it if this machine's admin allows that.
    Leaving the block ends every process in the sandbox.
    """
    backend = load_backend(spec)
    chosen = backend.choose_image(image)
    all_mounts = [*spec.sandbox.mounts, *mounts]
    if chosen and wants_network and tasks_may_connect():
        return backend.open_online(cwd, chosen, all_mounts)
    return backend.open(cwd, chosen, all_mounts)


async def release_sandboxes(specs: Iterable[EnvironmentSpec]) -> None:
    """Has the back ends of these specs give back what they keep ready, such as warm pods."""
    for kind in {spec.sandbox.kind for spec in specs}:
        await SANDBOXES.load(kind).release()


async def check_sandbox(spec: EnvironmentSpec, tasks: Iterable[Task] = ()) -> None:
    """Raises InputError, with the cure, if this machine cannot make the sandboxes that `spec` and `tasks` need."""
    try:
        backend = load_backend(spec)
        images = set()
        for task in tasks:
            images |= await _check_builds(backend, task)
        await backend.check(images or {backend.choose_image(None)})
    except SandboxError as error:
        raise InputError(f"No sandbox: {error}") from None


async def _check_builds(backend: SandboxBackend, task: Task) -> set[str | None]:
    """Checks the Dockerfiles of a task and of its verifier. Returns the images that they name in place of one."""
    if task.columns.get("task_format") == "harbor" and not backend.runs_harbor_tasks:
        raise SandboxError(
            f"the sandbox '{backend.spec.sandbox.kind}' cannot read an image's WORKDIR, USER and ENTRYPOINT, which the "
            f"Harbor task '{task.id}' goes by. Set sandbox.kind to 'auto' for this source."
        )
    images = set()
    verifier = task.columns.get("verifier_container")
    for columns in [task.columns, verifier] if isinstance(verifier, dict) else [task.columns]:
        image = backend.choose_image(columns.get("docker_image"))
        if files := files_in(columns, "build_files"):
            try:
                await backend.check_build(Build(files, prebuilt=image if columns.get("docker_image") else None))
            except SandboxError as error:
                raise SandboxError(f"for the task '{task.id}', {error}") from None
        else:
            images.add(image)
    return images

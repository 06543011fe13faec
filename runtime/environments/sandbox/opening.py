from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from runtime.environments.sandbox.bubblewrap import open_bubblewrap
from runtime.environments.sandbox.protocol import Sandbox, SandboxError
from runtime.errors import InputError
from runtime.spec.sources import EnvironmentSpec


def open_sandbox(
    spec: EnvironmentSpec, *, cwd: str = "/workspace", image: str | None = None, mounts: Sequence[str] = ()
) -> AbstractAsyncContextManager[Sandbox]:
    """`cwd` exists and is writable. `mounts` are added to the spec's. Leaving the block ends every process in it."""
    return open_bubblewrap(spec, cwd, [*spec.sandbox.mounts, *mounts])


async def check_sandbox(spec: EnvironmentSpec) -> None:
    """Raises InputError, with the cure, if this machine cannot make the sandboxes that `spec` needs."""
    try:
        async with open_sandbox(spec) as sandbox:
            await sandbox.run("true")
    except SandboxError as error:
        raise InputError(f"No sandbox: {error} Install bubblewrap 0.8 or newer.") from None

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from runtime.environments.sandbox.protocol import Sandbox
from runtime.spec.sources import EnvironmentSpec


def open_sandbox(
    spec: EnvironmentSpec, *, cwd: str = "/workspace", image: str | None = None, mounts: Sequence[str] = ()
) -> AbstractAsyncContextManager[Sandbox]:
    """`cwd` exists and is writable. `mounts` are added to the spec's. Leaving the block ends every process in it."""
    raise NotImplementedError


async def check_sandbox(spec: EnvironmentSpec) -> None:
    """Raises InputError, with the cure, if this machine cannot make the sandboxes that `spec` needs."""
    raise NotImplementedError

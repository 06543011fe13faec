"""What your own code imports. It needs only httpx and pydantic, so it fits in any trainer's environment.

Nothing here imports Rollhouse's other packages, so your project is free to have a `runtime` or `workers` of its own.
"""

from typing import TYPE_CHECKING, Any

from rollhouse.errors import ToolError
from rollhouse.rollout import Rollout

if TYPE_CHECKING:
    from rollhouse.client import Client, Logger

__all__ = ["Client", "Logger", "Rollout", "ToolError"]


def __getattr__(name: str) -> Any:
    """Imports `Client` and `Logger` on first use, so that a reward's process starts without httpx and pydantic."""
    if name in ("Client", "Logger"):
        from rollhouse import client

        return getattr(client, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""What your own code imports. It needs only httpx and pydantic, so it fits in any trainer's environment."""

from rollhouse.client import Logger
from runtime.errors import ToolError
from runtime.rollout.transcript import Rollout

__all__ = ["Logger", "Rollout", "ToolError"]

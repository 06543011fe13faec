"""What your own code imports. The loggers need only httpx and pydantic, so they fit in any trainer's environment."""

from rollhouse.client import Logger

__all__ = ["Logger"]

"""Tracks what each rollout in flight is waiting for."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from rollhouse.events import Awaited, Waiting
from runtime.harness.protocol import Tool, ToolSchema
from runtime.media.item import Content
from runtime.trajectory import Sample


@dataclass(eq=False)
class Activity:
    """The live state of one rollout, or of one group that is being graded."""

    sample: Sample
    since: float = field(default_factory=time.time)
    awaits: Awaited = "environment"
    detail: str = ""
    # So far: the tokens that it has sampled in finished turns, and the length of its longest Context.
    generated: int = 0
    context_tokens: int = 0
    deadline: asyncio.Timeout | None = None

    def now(self, awaits: Awaited, detail: str = "") -> None:
        """Records what it has begun to wait for."""
        self.awaits = awaits
        self.detail = detail

    def extend_deadlines(self, seconds: float) -> None:
        """Pushes its deadline back, if it has one that has not passed."""
        if self.deadline is None or self.deadline.expired():
            return
        when = self.deadline.when()
        if when is not None:
            self.deadline.reschedule(when + seconds)

    def report(self) -> Waiting:
        """Describes it for the run's page."""
        sample = self.sample
        return Waiting(
            source=sample.source, task=sample.task.id, since=self.since, awaits=self.awaits, detail=self.detail
        )


class WatchedTool(Tool):
    """Wraps a tool, and records each call in the rollout's Activity."""

    def __init__(self, tool: Tool, activity: Activity) -> None:
        self.schema: ToolSchema = tool.schema
        self._tool = tool
        self._activity = activity

    async def call(self, arguments: dict[str, Any]) -> Content:
        self._activity.now("tool", self.schema.name)
        return await self._tool.call(arguments)

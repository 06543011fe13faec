from dataclasses import dataclass, field
from typing import Any, Protocol

from runtime.trajectory import CallFault

# As in the OpenAI chat format: a `role` and its `content`.
Message = dict[str, Any]


def with_system_text(messages: list[Message], text: str | None, *, first: bool) -> list[Message]:
    """Adds to the start or the end of the system message. Many templates allow only one."""
    if not text:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    parts = [text, messages[0]["content"]]
    return [{"role": "system", "content": "\n\n".join(parts if first else reversed(parts))}, *messages[1:]]


class ContextFull(Exception):
    """The dialogue has no room for another model turn."""


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema.
    # A call's arguments as the plain format writes them, to show to the model.
    example: str = "..."


class Tool(Protocol):
    schema: ToolSchema

    async def call(self, arguments: dict[str, Any]) -> str: ...


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # Why the call could not be read, if it could not.
    problem: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    calls: list[ToolCall]
    truncated: bool

    @property
    def message(self) -> Message:
        return {"role": "assistant", "content": self.text}


class ChatGateway(Protocol):
    async def chat(self, messages: list[Message], tools: list[ToolSchema]) -> Reply: ...

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        """Marks the turn that gave `reply`, so that metrics and rules can find it."""

"""The vocabulary of an agent: messages, tools and their calls, and the gateway through which it asks the model."""

import posixpath
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from runtime.media.item import Content
from runtime.sandbox.protocol import Sandbox
from runtime.trajectory import CallFault, Cause, StopReason

# As in the OpenAI chat format: a `role` and its `content`.
Message = dict[str, Any]
# Given the model's reply, returns the user's next message, or None to end the dialogue.
NextUserTurn = Callable[[str], Awaitable[Content | None]]
# Given whether the whole page is wanted, returns a picture of the model's work. It raises ToolError if that is faulty.
TakeScreenshot = Callable[[bool], Awaitable[Content]]


def with_system_text(messages: list[Message], text: str | None, *, first: bool) -> list[Message]:
    """Adds text to the start or the end of the system message, since many templates allow only one."""
    if not text:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    parts = [text, messages[0]["content"]]
    return [{"role": "system", "content": "\n\n".join(parts if first else reversed(parts))}, *messages[1:]]


def with_user_text(messages: list[Message], text: str) -> list[Message]:
    """Ends a dialogue with text from the user. It joins a last message of theirs, since many templates refuse two."""
    if not text:
        return messages
    *earlier, last = messages
    if last["role"] != "user":
        return [*messages, {"role": "user", "content": text}]
    return [*earlier, last | {"content": "\n\n".join(part for part in (last["content"], text) if part)}]


class ContextFull(Exception):
    """The dialogue has no room for another model turn."""


class Stop(Exception):
    """The episode is over, or has met one of its limits. It passes through sub-agents, and ends them all."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


@dataclass(frozen=True)
class ToolSchema:
    """Describes a tool to the model."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema.
    # A call's arguments as the plain format writes them, to show to the model.
    example: str = "..."
    # If so, the prompt does not list it: the model has read of it in the result of a search for tools.
    is_deferred: bool = False

    @classmethod
    def of(cls, name: str, description: str, parameters: dict[str, Any]) -> "ToolSchema":
        """Makes a schema whose example lists the names of its parameters."""
        return cls(name, description, parameters, ", ".join(parameters.get("properties", {})))


@dataclass(frozen=True)
class ToolContext:
    """What the tools of one episode work with."""

    maybe_sandbox: Sandbox | None
    # The time limit of a shell command, and the most that the model may ask for.
    shell_seconds: float
    most_seconds: float
    # Given a task and the name of a tool to withhold, runs a sub-agent and returns its answer.
    delegate: Callable[[str, str], Awaitable[str]]
    screenshot: TakeScreenshot | None = None

    @property
    def sandbox(self) -> Sandbox:
        """The episode's sandbox, for a tool that sets `needs_sandbox`."""
        assert self.maybe_sandbox is not None, "The Agent Loop opens one for any tool that says that it needs it."
        return self.maybe_sandbox

    def path(self, given: str) -> str:
        """Returns the absolute form of a path in the sandbox."""
        return posixpath.join(self.sandbox.cwd, given)

    async def read(self, path: str) -> str:
        """Returns a file's text. Bytes that are not UTF-8 survive a `write` of what this returns."""
        return (await self.sandbox.read(self.path(path))).decode(errors="surrogateescape")

    async def write(self, path: str, text: str) -> None:
        """Writes a text file in the sandbox."""
        await self.sandbox.write(self.path(path), text.encode(errors="surrogateescape"))


class Tool(Protocol):
    """Something that the model can call. A plugin is made with no arguments, once for each harness on a host.

    It must have `schema` and `call`. To use the other members, it subclasses this.
    """

    schema: ToolSchema
    # If so, an episode that brings no sandbox is given an empty one.
    needs_sandbox: bool = False

    async def call(self, arguments: dict[str, Any]) -> Content:
        """Runs one call, and returns what the model is shown: a text, or a list of texts and Media.

        A ToolError or a MediaError is shown to the model too. Any other exception makes the rollout invalid.
        """

    def for_episode(self, context: ToolContext) -> "Tool":
        """Returns the tool that one episode calls. By default, all episodes share this one."""
        return self


@dataclass(frozen=True)
class ToolCall:
    """One call, as it was read from a model turn."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # Why the call could not be read, if it could not.
    problem: str | None = None
    # What the guard answers in place of running it.
    blocked: str | None = None
    # Some formats have the model name its call, and repeat that name in the result.
    id: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Reply:
    """A model turn: its whole text, and the calls, reasoning and prose that were read from it."""

    text: str
    calls: list[ToolCall]
    truncated: bool
    # The parts of `text` that are not calls.
    reasoning: str = ""
    prose: str = ""
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    # If so, `prose` is empty because the model gave no reply at all.
    is_still_reasoning: bool = False
    # The agent's stop word that ended it. `text` leaves it out.
    stop_word: str | None = None

    @property
    def message(self) -> Message:
        """The turn as a message, to append to the dialogue."""
        return {"role": "assistant", "content": self.text}


class MediaTaker(Protocol):
    """Takes the images and audio of one rollout, whose messages then have only their marks."""

    async def text_of(self, content: Content) -> str:
        """Returns content as the text of a message. An item that the model cannot take becomes a note."""


class ChatGateway(Protocol):
    """What an agent talks to the model through. It records every turn for training."""

    @property
    def media(self) -> MediaTaker:
        """The images and audio that the rollout has been given."""

    async def chat(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        cause: Cause | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """Samples the model's next turn, or raises ContextFull. `cause` is recorded if this opens a Context."""

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        """Marks the turn that gave `reply`, so that metrics and rules can find it."""


def find_fault(call: ToolCall, tools: list[ToolSchema]) -> tuple[CallFault, str] | None:
    """Returns what is wrong with a call before its tool sees it, and the short error that the model gets."""
    if call.problem:
        return CallFault.MALFORMED, f"Error: {call.problem}"
    schema = next((tool for tool in tools if tool.name == call.name), None)
    if schema is None:
        names = ", ".join(tool.name for tool in tools)
        return CallFault.UNKNOWN_TOOL, f"Error: there is no tool named {call.name[:80]}. Use one of: {names}."
    if missing := [name for name in schema.parameters.get("required", []) if name not in call.arguments]:
        return CallFault.MALFORMED, f"Error: {call.name} needs {', '.join(missing)}."
    return None

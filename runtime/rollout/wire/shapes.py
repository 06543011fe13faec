"""What the three protocols have in common."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Protocol

from runtime.harness.protocol import Reply, ToolCall, ToolSchema
from runtime.media.marks import join_parts

Json = dict[str, Any]
# A server-sent event's name, if it has one, and its data.
Events = Iterator[tuple[str | None, Json | str]]
# The types of content, in any of the protocols, that are not text.
MEDIA = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document")
MEDIA_NOTE = "[An image or a file was left out here, because you can read only text.]"


class Refusal(Exception):
    """A request cannot be served. It reaches the agent as an HTTP error."""

    def __init__(self, message: str, code: str = "invalid_request", status: int = 400) -> None:
        self.message = message
        self.code = code
        self.status = status


@dataclass(frozen=True)
class WireTurn:
    """A message as an agent holds it. It has no reasoning, since agents drop that."""

    role: str
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    # One for each call; or, in a tool's turn, that of the call that it answers.
    ids: list[str] = field(default_factory=list)
    # The id of the answer that it stands for, if the agent sent a reference in place of the content.
    refers_to: str | None = None
    # The stop word that ended a model turn.
    stop_word: str | None = None


@dataclass(frozen=True)
class Request:
    """A chat request, whichever protocol it came in."""

    turns: list[WireTurn]
    tools: list[ToolSchema]
    max_tokens: int | None = None
    # The id of an earlier answer, whose dialogue goes before `turns`.
    after: str | None = None
    stop: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.max_tokens is not None and (type(self.max_tokens) is not int or self.max_tokens < 1):
            raise Refusal("The limit on tokens must be a whole number above 0.")
        if not isinstance(self.stop, list) or not all(isinstance(word, str) and word for word in self.stop):
            raise Refusal("The stop words must be a list of texts, none of them empty.")


@dataclass(frozen=True)
class Answer:
    """A model turn on its way to the agent."""

    id: str
    turn: WireTurn
    reply: Reply

    @property
    def calls(self) -> list[tuple[str, ToolCall]]:
        """Each of its calls, after the call's id."""
        return list(zip(self.turn.ids, self.turn.calls, strict=True))


class Wire(Protocol):
    """Reads and writes one protocol, and is implemented by a module. The last two functions are the client's side."""

    def read_request(self, body: Json) -> Request:
        """Reads the body of a request, or raises Refusal."""

    def write_answer(self, body: Json, answer: Answer) -> Json:
        """Writes the response to the request in `body`."""

    def stream(self, body: Json, whole: Json) -> Events:
        """Yields the server-sent events for a response that `write_answer` gave."""

    def write_request(self, turns: list[WireTurn], tools: list[ToolSchema]) -> Json:
        """Writes the body of a request."""

    def read_answer(self, whole: Json) -> WireTurn:
        """Reads the model turn in a response."""


def text_of(content: Any) -> str:
    """Returns the text of a message's content, which is text or a list of parts.

    An image or a file becomes a note. For a model that takes media, `RequestMedia` has replaced those beforehand.
    """
    match content:
        case None:
            return ""
        case str():
            return content if content.isascii() else content.encode(errors="replace").decode()
        case {"type": "text" | "input_text" | "output_text", "text": str(text)} | {"refusal": str(text)}:
            return text_of(text)
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return text_of(text)
        case {"type": str(kind)} if kind in MEDIA:
            return MEDIA_NOTE
        case list():
            return join_parts(map(text_of, content))
    raise Refusal(f"The policy reads only text, and got {content!r:.80}.")


def with_reply_format(turns: list[WireTurn], wanted: Json | None) -> list[WireTurn]:
    """Asks for a reply in JSON, in the system message, if the request wants one.

    Forcing it would mean sampling from something other than the policy that is trained.
    """
    if not wanted or wanted["type"] == "text":
        return turns
    schema = wanted.get("json_schema", wanted).get("schema")
    shape = f"that fits this schema: {json.dumps(schema, ensure_ascii=False)}" if schema else "of any shape."
    instruction = WireTurn("system", text_of(f"Give your final reply as nothing but a JSON object {shape}"))
    system = list(takewhile(lambda turn: turn.role == "system", turns))
    return [*system, instruction, *turns[len(system) :]]


def role_of(message: Json) -> str:
    """Returns a message's role. OpenAI's `developer` counts as `system`."""
    role = {"developer": "system"}.get(message["role"], message["role"])
    if role not in ("system", "user", "assistant", "tool"):
        raise Refusal(f"There is no role named {role!r:.40}.")
    return role


def call_of(name: Any, arguments: Any) -> ToolCall:
    """Makes a call from a name and its arguments, which may be JSON text."""
    arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise Refusal("A tool call needs a name, and an object as its arguments.")
    return ToolCall(name, arguments)


def dump_arguments(call: ToolCall) -> str:
    """Writes a call's arguments as JSON text."""
    return json.dumps(call.arguments, ensure_ascii=False)

"""A rollout as the user's code sees it: plain text and columns. It imports nothing, since `rollhouse` exports it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Rollout:
    """One attempt at one task, as it is handed to a reward, an environment or a rule."""

    # The task's own messages, without the harness's system prompt and example.
    prompt: list[dict[str, Any]]
    # What followed, as it was written: the model's turns, and the results of its calls.
    completion: list[dict[str, Any]]
    # The model's final reply, without its reasoning. None if it ran out of turns or room before giving one, or never
    # closed its reasoning.
    reply: str | None
    answer: Any = None
    columns: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    stop_reason: str = "answered"
    completion_ids: list[int] = field(default_factory=list)
    # What the model thought in its last turn.
    reasoning: str = ""
    # The completion taken apart. A model turn has its reply as `content`, and may have `reasoning_content` and
    # `tool_calls`. A tool's result has the tool's `name`.
    messages: list[dict[str, Any]] = field(default_factory=list)
    # The completion without special tokens, which is how TRL and verl decode it.
    plain_completion: list[dict[str, Any]] = field(default_factory=list)
    # Whether the model was offered any tool.
    has_tools: bool = False
    # How many updates the weights that wrote the last token had been trained for.
    step: int = 0
    # The file of each image and recording that the model was shown, by the NAME in its mark, `<image:NAME>`.
    media: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        """All of the completion, reasoning included, one turn to a line."""
        return "\n".join(message["content"] for message in self.completion)

    @property
    def turns(self) -> int:
        """The number of turns that the model wrote."""
        return sum(message["role"] == "assistant" for message in self.completion)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """Every call that could be read, in order, each with its `name` and `arguments`."""
        return [call["function"] for message in self.messages for call in message.get("tool_calls", [])]

"""Renders messages as text, with a model's chat template and the run's options for it, or as a raw prompt."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from runtime.errors import InputError
from runtime.media.marks import Mark, kind_of, split_at_marks

# What a template does is learnt by rendering these stand-ins, and looking at the text round them.
INSTRUCTION = "rollhouse-system-turn"
QUESTION = "rollhouse-user-turn"
ANSWER = "rollhouse-model-turn"
# With an item's name after it, this follows what the template writes for that image or recording.
MEDIA_STAND_IN = "rollhouse-media-"
Message = dict[str, Any]
ASKED: Message = {"role": "user", "content": QUESTION}
ANSWERED: Message = {"role": "assistant", "content": ANSWER}
Tools = list[dict[str, Any]] | None


class ChatTemplate:
    """A tokenizer's chat template with its options. With no template, or with `is_used` off, prompts are raw text."""

    def __init__(self, tokenizer: Any, options: dict[str, Any] | None = None, is_used: bool = True) -> None:
        self.tokenizer = tokenizer
        self.options = options or {}
        self.is_raw = not (is_used and tokenizer.chat_template)
        source = "" if self.is_raw else tokenizer.chat_template
        # Some tokenizers have several templates, such as one for tools.
        self.source: str = "\n".join(source.values()) if isinstance(source, dict) else source

    def with_options(self, **options: Any) -> "ChatTemplate":
        """Returns the same template with some options changed."""
        return ChatTemplate(self.tokenizer, self.options | options, not self.is_raw)

    def render(
        self, messages: list[Message], tools: Tools = None, asks_for_turn: bool = True, media: Collection[str] = ()
    ) -> str:
        """Returns a dialogue's text. With `asks_for_turn` it ends in the generation prompt.

        The marks of the items that `media` names are given to the template as images or audio.
        """
        if self.is_raw:
            return _raw_text(messages, asks_for_turn)
        if any(message["role"] == "system" for message in messages) and not self._has_system_role:
            messages = _without_system_role(messages)
        if media:
            messages = [_with_media_parts(message, media) for message in messages]
        if self._wants_parts:
            messages = [_in_parts(message) for message in messages]
        return self._apply(messages, tools, asks_for_turn)

    def try_render(self, messages: list[Message], tools: Tools = None, asks_for_turn: bool = True) -> str:
        """Returns a dialogue's text, which is empty if the template refuses it."""
        try:
            return self.render(messages, tools, asks_for_turn)
        except InputError:
            return ""

    def reads(self, variable: str) -> bool:
        """Says whether the template's source names a variable."""
        return re.search(rf"""(?<![\w.'"]){re.escape(variable)}\b""", self.source) is not None

    @cached_property
    def after_last_turn(self) -> str:
        """What the template writes after the model's words at the end of a dialogue."""
        return self.try_render([ASKED, ANSWERED], asks_for_turn=False).partition(ANSWER)[2]

    @cached_property
    def between_turns(self) -> str:
        """What the template writes between the model's words and the user's next ones."""
        return self.try_render([ASKED, ANSWERED, ASKED]).partition(ANSWER)[2].partition(QUESTION)[0]

    @cached_property
    def _has_system_role(self) -> bool:
        """Whether the template shows a system message. Some refuse one, and others drop it."""
        return self._shows(INSTRUCTION, [{"role": "system", "content": INSTRUCTION}, ASKED], self._wants_parts)

    @cached_property
    def _wants_parts(self) -> bool:
        """Whether the template shows only content that is a list of parts, as those of some vision models do."""
        return not self._shows(QUESTION, [ASKED], False) and self._shows(QUESTION, [ASKED], True)

    def _shows(self, text: str, messages: list[Message], in_parts: bool) -> bool:
        try:
            return text in self._apply([_in_parts(m) if in_parts else m for m in messages], None, True)
        except InputError:
            return False

    def _apply(self, messages: list[Message], tools: Tools, asks_for_turn: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=asks_for_turn, tokenize=False, **self.options
            )
        # A template is a program, and fails in any way that Python can.
        except Exception as error:
            roles = ", ".join(message["role"] for message in messages)
            cure = " Check model.chat_template_kwargs." if self.options else ""
            raise InputError(f"The model's chat template refuses a dialogue of {roles}: {error}{cure}") from None


def shows_media(message: Message) -> bool:
    """Says whether a message can hold images or audio. The model itself writes only text."""
    return message["role"] != "assistant"


def _raw_text(messages: list[Message], asks_for_turn: bool) -> str:
    """A base model continues its prompt directly. Messages, and later model turns, are set apart by a blank line."""
    texts = [message["content"] for message in messages]
    roles = [message["role"] for message in messages]
    if asks_for_turn:
        return "\n\n".join([*texts, ""] if "assistant" in roles else texts)
    if roles[-1] == "assistant":
        return _raw_text(messages[:-1], asks_for_turn=True) + texts[-1]
    return "\n\n".join(texts)


def _without_system_role(messages: list[Message]) -> list[Message]:
    """Puts each system message at the start of the user's turn that follows it."""
    folded: list[Message] = []
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "system":
            waiting.append(message["content"])
        elif waiting and message["role"] == "user":
            folded.append(message | {"content": "\n\n".join([*waiting, message["content"]])})
            waiting = []
        else:
            folded += [{"role": "user", "content": "\n\n".join(waiting)}, message] if waiting else [message]
            waiting = []
    return [*folded, {"role": "user", "content": "\n\n".join(waiting)}] if waiting else folded


def _with_media_parts(message: Message, media: Collection[str]) -> Message:
    """Turns the content of a message that has media into the list of parts that templates take."""
    pieces = split_at_marks(message["content"], media) if shows_media(message) else []
    if not any(isinstance(piece, Mark) for piece in pieces):
        return message
    parts: list[dict[str, str]] = []
    for piece in pieces:
        if isinstance(piece, Mark):
            kind = kind_of(piece.name)
            # Some templates look at the type, and others for a key of that name.
            parts += [{"type": kind, kind: piece.name}, {"type": "text", "text": MEDIA_STAND_IN + piece.name}]
        else:
            parts.append({"type": "text", "text": piece})
    return message | {"content": parts}


def _in_parts(message: Message) -> Message:
    if isinstance(message["content"], list):
        return message
    return message | {"content": [{"type": "text", "text": message["content"]}]}

"""Turns the images and audio inside a dialogue's messages into parts of one shape, which hold only their marks."""

from collections.abc import Callable, Iterator
from typing import Any

from runtime.media.marks import Kind
from runtime.tasks.chats import MEDIA_KEYS, MEDIA_PARTS, nested
from runtime.tasks.media.cells import Source, source_of, sources_in

# Takes an item, and returns its mark.
Marking = Callable[[Source], str]


def messages_with_media(cell: Any) -> list[Any]:
    """Returns the messages of a cell that holds a dialogue with media or placeholders, and none for any other."""
    if isinstance(cell, str) and not ("image" in cell or "audio" in cell or "video" in cell):
        return []
    messages = nested(cell)
    return messages if isinstance(messages, list) and any(map(_has_media, messages)) else []


def with_marks(messages: list[Any], mark: Marking) -> list[Any]:
    """Returns the messages with each item as `{"type": "image", "image": MARK}`, or the like for audio."""
    return [_marked(message, mark) if _has_media(message) else message for message in messages]


def kinds_awaited(messages: list[Any]) -> set[Kind]:
    """Returns the kinds of the placeholders, such as TRL's `{"type": "image"}`, which a column is to fill."""
    parts = (part for message in messages for part in _media_parts(message))
    return {"audio" if "audio" in part["type"] else "image" for part in parts if source_of(part) is None}


def _has_media(message: Any) -> bool:
    return isinstance(message, dict) and (any(map(message.get, MEDIA_KEYS)) or any(_media_parts(message)))


def _media_parts(message: Any) -> Iterator[dict[str, Any]]:
    content = message.get(_content_key(message)) if isinstance(message, dict) else None
    return filter(_is_media_part, content if isinstance(content, list) else [])


def _is_media_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in MEDIA_PARTS


def _content_key(message: dict[str, Any]) -> str:
    return "value" if message.get("role") is None and "from" in message else "content"


def _marked(message: dict[str, Any], mark: Marking) -> dict[str, Any]:
    def as_part(source: Source) -> dict[str, Any]:
        text = mark(source)
        kind = "audio" if text.startswith("<audio") else "image"
        return {"type": kind, kind: text}

    def marked_part(part: Any) -> Any:
        source = source_of(part) if _is_media_part(part) else None
        return as_part(source) if source else part

    # Ollama's messages list their images beside their text.
    listed = [as_part(source) for key in MEDIA_KEYS for source in sources_in(message.get(key))]
    content = message.get(_content_key(message)) or []
    parts = map(marked_part, content if isinstance(content, list) else [content])
    others = {key: value for key, value in message.items() if key not in MEDIA_KEYS}
    return others | {_content_key(message): [*listed, *parts]}

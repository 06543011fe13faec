"""Takes the images and audio out of an agent's requests, in any of the three protocols, and leaves their marks."""

import asyncio
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from runtime.harness.content import Encoded, checked, unusable
from runtime.media.item import NO_VIDEO
from runtime.media.marks import MARK
from runtime.rollout.media import RolloutMedia
from runtime.rollout.wire.shapes import MEDIA, Json

# Of one rollout, which holds them until it ends. The model's own commands can send requests too.
MOST_FILES = 1000
MOST_CHARACTERS = 512 * 2**20
# Types of block that servers such as vLLM have added to Chat Completions.
VIDEO = ("video", "video_url", "input_video")
FILES = (*MEDIA, *VIDEO, "audio_url")
TOO_MANY = "[A file was left out here, because this episode has been given as many as it can hold.]"
NOT_INLINE = "[A file was left out here, because only an image or audio that is sent in base64 can be shown.]"
WRONG_ROLE = "[A file was left out here, because only the user and tools can show one.]"


class RequestMedia:
    """The files that one rollout's agent has sent. It sends each again on every turn, and each is decoded once."""

    def __init__(self, media: RolloutMedia) -> None:
        self._media = media
        # The mark or the note for each file, by the hash of its base64.
        self._texts: dict[bytes, str] = {}
        self._characters = 0
        # What the model has been given in place of the files that it cannot be shown.
        self.notes: set[str] = set()

    async def replace_in(self, body: Json) -> None:
        """Turns each block of a request that has a file into one of text. For a model of text it does nothing."""
        if self._media.kind is None:
            return
        for block, role in list(_media_blocks(body)):
            text = WRONG_ROLE if role in ("system", "developer", "assistant") else await self._text_for(block)
            if not MARK.fullmatch(text):
                self.notes.add(text)
            block.clear()
            block.update(type="text", text=text)

    async def _text_for(self, block: Json) -> str:
        if block["type"] in VIDEO:
            return unusable(NO_VIDEO)
        encoded = _base64_in(block)
        if encoded is None:
            return NOT_INLINE
        key = await asyncio.to_thread(lambda: sha256(encoded.encode(errors="replace")).digest())
        if key not in self._texts:
            if len(self._texts) >= MOST_FILES or self._characters + len(encoded) > MOST_CHARACTERS:
                return TOO_MANY
            self._characters += len(encoded)
            self._texts[key] = await self._media.text_of(await checked([Encoded(encoded)]))
        return self._texts[key]


def _media_blocks(body: Json) -> Iterator[tuple[Json, Any]]:
    """Yields each block of a request that is a file, with its message's role. A malformed part is left for later."""
    for message in (*_objects_in(body.get("messages")), *_objects_in(body.get("input"))):
        for outer in (*_objects_in(message.get("content")), *_objects_in(message.get("output"))):
            blocks = _objects_in(outer.get("content")) if outer.get("type") == "tool_result" else [outer]
            yield from ((block, message.get("role")) for block in blocks if _is_file(block))


def _objects_in(value: Any) -> list[Json]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def _is_file(block: Json) -> bool:
    match block:
        case {"type": "document", "source": {"type": "text"}}:
            return False
    return block.get("type") in FILES


def _base64_in(block: Json) -> str | None:
    """Returns a block's image or audio, in base64 or as a data URL. No other URL is ever fetched."""
    match block:
        case {"type": "image", "source": {"type": "base64", "data": str(data)}} | {"input_audio": {"data": str(data)}}:
            return data
        case (
            {"image_url": {"url": str(url)} | str(url)}
            | {"audio_url": {"url": str(url)}}
            | {"source": {"url": str(url)}}
            | {"file": {"file_data": str(url)}}
            | {"file_data": str(url)}
        ) if url.startswith("data:") and not url.startswith("data:application/pdf"):
            return url
    return None

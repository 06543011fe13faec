"""Checks the images and audio that a tool or an environment gives, and holds its result to the harness's limits."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from runtime.media.errors import MediaError
from runtime.media.item import Content, Media

T = TypeVar("T")
# Of one result, or of one turn that an environment writes.
MOST_ITEMS = 16


@dataclass(frozen=True)
class Encoded:
    """A file in base64, or in a data URL."""

    text: str


# A text, or a file that has yet to be checked.
Part = str | bytes | Encoded


async def checked(parts: str | Sequence[Part]) -> Content:
    """Returns texts and files as content, with a note in place of a file that cannot be used.

    Texts alone become one text, with each on a line of its own.
    """
    if isinstance(parts, str):
        return parts
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts)
    # Checking a file decodes it.
    return await asyncio.to_thread(lambda: [_checked_part(part) for part in with_few_items(parts)])


def with_few_items(parts: Sequence[str | T]) -> list[str | T]:
    """Keeps every text and the first MOST_ITEMS items, and says how many more there were."""
    places = [place for place, part in enumerate(parts) if not isinstance(part, str)]
    extra = set(places[MOST_ITEMS:])
    kept = [part for place, part in enumerate(parts) if place not in extra]
    return [*kept, f"[{len(extra)} more files were left out, because the limit is {MOST_ITEMS}.]"] if extra else kept


def shortened(content: Content, limit: int) -> Content:
    """Keeps `limit` characters from the two ends of some content's text, and all of its media in their order."""
    parts = [content] if isinstance(content, str) else content
    length = sum(len(part) for part in parts if isinstance(part, str))
    if length <= limit:
        return content
    cut_start = limit // 2
    cut_end = length - cut_start
    kept: list[str | Media] = []
    start = 0
    for part in parts:
        if not isinstance(part, str):
            kept.append(part)
            continue
        head = part[: max(cut_start - start, 0)]
        note = f"\n[{cut_end - cut_start} characters cut]\n" if start <= cut_start < start + len(part) else ""
        tail = part[max(cut_end - start, 0) :]
        if text := head + note + tail:
            kept.append(text)
        start += len(part)
    return kept


def unusable(why: str) -> str:
    """Returns what the model reads in place of a file. `why` goes on from "it", as a MediaError's message does."""
    return f"[A file was left out here, because it {why}]"


def _checked_part(part: Part) -> str | Media:
    if isinstance(part, str):
        return part
    try:
        return Media.of(part) if isinstance(part, bytes) else Media.of_base64(part.text)
    except MediaError as error:
        return unusable(str(error))

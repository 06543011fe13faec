"""Tells in which form a cell, or a part of a message, gives an image or a recording."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from runtime.media.marks import MARK
from runtime.tasks.chats import is_blank, parsed

VIDEO_ENDINGS = "mp4|mov|avi|webm|mkv"
MEDIA_FILE = re.compile(
    rf"\.(?:png|jpe?g|gif|webp|bmp|tiff?|avif|heic|wav|mp3|flac|ogg|opus|m4a|{VIDEO_ENDINGS})(?:\?\S*)?$", re.I
)
VIDEO_FILE = re.compile(rf"\.(?:{VIDEO_ENDINGS})(?:\?\S*)?$", re.I)
URL = re.compile(r"(?:https?|ftp|s3|gs|hf)://", re.I)
# How PNG, JPEG, GIF, WebP or WAV, FLAC, Ogg and MP3 begin, and the same in base64.
FILE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"fLaC", b"OggS", b"ID3")
BASE64_STARTS = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "ZkxhQ", "T2dnUw", "SUQz")
DATA_URLS = ("data:image/", "data:audio/", "data:video/")
# Bytes that were written to a table or to JSON through `str`.
PRINTED_BYTES = ("b'", 'b"', "{'bytes': b", "[{'bytes': b")
# Longer text is no path, on any common system.
LONGEST_PATH = 4096
# The fields under which the usual shapes of an item hold it, the most direct first.
HOLDERS = (
    *("bytes", "image", "audio", "image_url", "audio_url", "input_audio", "source"),
    *("url", "src", "path", "file_name"),
)
# Those of the Hub's Image and Audio columns.
HUB_FIELDS = {"bytes", "path", "array", "sampling_rate"}
EMBEDDED = ("bytes", "base64", "samples")


class Source(NamedTuple):
    """One item as a row gives it. Only a `file`, and the forms in `EMBEDDED`, can be read."""

    form: Literal["bytes", "base64", "samples", "file", "url", "video", "printed", "mark", "unknown"]
    value: Any

    @property
    def is_media(self) -> bool:
        """Whether it is plainly meant as an image, audio or video. `image` may as well name a container."""
        return bool(MEDIA_FILE.search(self.value)) if self.form == "file" else self.form != "unknown"


def sources_in(cell: Any) -> Iterator[Source]:
    """Yields the items of a cell, which holds one, a list of them, or nothing."""
    value = parsed(cell)
    return filter(None, map(source_of, value if isinstance(value, list) else [value]))


def source_of(value: Any) -> Source | None:
    """Returns the form of one item, or None if it is empty, as a placeholder is."""
    match value:
        case str(text) if not is_blank(text):
            return _of_text(text.strip())
        case bytes():
            return Source("bytes", value)
        case {"array": list(), "sampling_rate": _}:
            return Source("samples", value)
        case {"data": str(text)} | {"base64": str(text)} | {"bytes": str(text)} if text:
            return Source("printed" if text.startswith(PRINTED_BYTES) else "base64", text)
        case dict(fields):
            return _of_fields({key: inner for key, inner in fields.items() if not is_blank(inner)})
    return None if is_blank(value) else Source("unknown", value)


def holds_a_file(cell: Any) -> bool:
    """Says whether a cell's content shows it to be an image or a recording, whatever its column is named."""
    value = parsed(cell)
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and not first.keys() <= HUB_FIELDS:
        return False
    match source_of(first):
        case Source("bytes", content):
            return bool(content.startswith(FILE_STARTS))
        case Source("base64", text):
            return bool(text.startswith((*BASE64_STARTS, *DATA_URLS)))
        case Source("samples", _):
            return True
    return False


def names_in_cell(cell: Any) -> list[str]:
    """Returns the names in a cell that has been turned into a mark or a list of marks, and none for any other."""
    marks = [MARK.fullmatch(item) if isinstance(item, str) else None for item in _listed(cell)]
    return [mark[1] for mark in marks if mark] if all(marks) else []


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _of_text(text: str) -> Source:
    if text.startswith(PRINTED_BYTES):
        return Source("printed", text)
    if text.startswith("data:") or (text.startswith(BASE64_STARTS) and "." not in text):
        return Source("base64", text)
    if len(text) > LONGEST_PATH:
        return Source("url" if URL.match(text) else "unknown", text)
    if MARK.fullmatch(text):
        return Source("mark", text)
    if VIDEO_FILE.search(text):
        return Source("video", text)
    return Source("url" if URL.match(text) else "file", text)


def _of_fields(fields: dict[str, Any]) -> Source | None:
    """Returns the form of an item that is an object with these filled fields."""
    if "video" in str(fields.get("type")) or "video" in fields:
        return Source("video", fields)
    if holder := next((key for key in HOLDERS if key in fields), None):
        return source_of(fields[holder])
    return None if fields.keys() <= {"type", "index", "text", "detail"} else Source("unknown", fields)

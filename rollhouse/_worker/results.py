"""Turns what the user's tool or environment returned into texts and files for the model."""

import json
import re
import sys
from base64 import b64decode
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from rollhouse.errors import ToolError

# How the files of images, audio and video begin. Other bytes, such as a program's output, are shown as text.
SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}(WEBP|WAVE|AVI )|\0.{3}ftyp|\x1a\x45\xdf\xa3"
    rb"|fLaC|OggS\0|ID3[\2-\4]|\xff[\xfb\xfa\xf3\xf2\xe3]",
    re.DOTALL,
)
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
# The keys under which a part in the chat format of transformers and TRL has its file.
FILE_KEYS = ("image", "audio", "path", "url")


def as_content(result: Any) -> str | list[str | bytes]:
    """Returns a result as one text or, if it has images or audio, as texts and files in order."""
    if type(result) is str:
        return result
    items = result if isinstance(result, list | tuple) else [result]
    files = [_file_of_part(item) for item in items]
    if not any(files):
        text, *inside = _as_json(result)
        return [text, *inside] if inside else str(text)
    return [part for item, file in zip(items, files, strict=True) for part in ([file] if file else _as_words(item))]


def _as_words(item: Any) -> list[str | bytes]:
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            return [str(text)]
    return _as_json(item)


def _as_json(value: Any) -> list[str | bytes]:
    """Returns a value as JSON text, followed by the files that it holds. The text has their numbers."""
    files: list[bytes] = []

    def describe(other: Any) -> str:
        if file := _file_of(other):
            files.append(file)
            return f"[file {len(files)}]"
        return str(other)

    text = json.dumps(value, default=describe, ensure_ascii=False)
    return [text, *files]


def _file_of_part(part: Any) -> bytes | None:
    match part:
        case {"type": "image" | "audio"}:
            return next(filter(None, (_file_named_by(part.get(key)) for key in FILE_KEYS)), None)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} if url.startswith("data:"):
            return _file_named_by(url)
    return _file_of(part)


def _file_named_by(value: Any) -> bytes | None:
    """Does what `_file_of` does, and also reads a data URL or a path. No address is fetched."""
    if isinstance(value, str | Path):
        # What cannot be read is left to be shown as text, as any other part of a result is.
        with suppress(OSError, ValueError):
            if str(value).startswith("data:"):
                return b64decode(str(value).partition(",")[2])
            return _file_of(Path(value).read_bytes()) if Path(value).is_file() else None
    return _file_of(value)


def _file_of(value: Any) -> bytes | None:
    """Returns the file of a PIL image, or bytes that are a file of an image or of audio."""
    if isinstance(value, bytes | bytearray):
        return bytes(value) if SIGNATURE.match(value) else None
    return png_of(value)


def png_of(value: Any) -> bytes | None:
    """Returns the file of a PIL image, and None for any other value."""
    # Code that has made an image has imported Pillow, and other code need not wait for it.
    pillow = sys.modules.get("PIL.Image")
    if pillow is None or not isinstance(value, pillow.Image):
        return None
    file = BytesIO()
    try:
        image = value if value.mode in PNG_MODES else value.convert("RGB")
        # The EXIF data says which way up a photo is.
        image.save(file, "PNG", compress_level=1, exif=value.getexif())
    except (OSError, ValueError) as error:
        # Pillow opens a file without decoding it, so this is where a damaged one shows.
        raise ToolError(f"the image cannot be read: {error}") from None
    return file.getvalue()

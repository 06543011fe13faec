"""How a message's text refers to images and audio.

An item is named by the hash of its file, as in `3f…a9.png`, and stands in a text as the mark `<image:3f…a9.png>`. So a
message stays a string, which any reward, rule or template can read, and two prompts are equal only if their media
are. A mark counts only in a rollout that has been given the item. Anywhere else it is ordinary text.
"""

import re
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple

Kind = Literal["image", "audio"]
# By the ending of an item's name. A browser shows or plays each of them.
CONTENT_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "webp": "image/webp",
    "gif": "image/gif",
    "wav": "audio/wav",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "mp3": "audio/mpeg",
}
HASH_DIGITS = 32
NAME = re.compile(rf"[0-9a-f]{{{HASH_DIGITS}}}\.(?:{'|'.join(CONTENT_TYPES)})")
MARK = re.compile(rf"<(?:image|audio):({NAME.pattern})>")


class Mark(NamedTuple):
    """The place of an item among the pieces of a text."""

    name: str

    def __str__(self) -> str:
        return f"<{kind_of(self.name)}:{self.name}>"


def content_type_of(name: str) -> str:
    """Returns an item's MIME type."""
    return CONTENT_TYPES[name.rpartition(".")[2]]


def kind_of(name: str) -> Kind:
    """Says whether an item is an image or audio."""
    return "image" if content_type_of(name).startswith("image/") else "audio"


def names_in(text: str) -> list[str]:
    """Returns the name in each mark of a text, in order."""
    return MARK.findall(text)


def with_short_marks(text: str) -> str:
    """Returns a text with `[image]` or `[audio]` in place of each mark, for a line that is too short for a hash."""
    return MARK.sub(lambda found: f"[{kind_of(found[1])}] ", text)


def split_at_marks(text: str, known: Container[str]) -> list[str | Mark]:
    """Cuts a text into the marks of the `known` items, and the pieces of text between them that are not empty."""
    pieces: list[str | Mark] = []
    start = 0
    for found in MARK.finditer(text):
        if found[1] in known:
            pieces += [text[start : found.start()], Mark(found[1])]
            start = found.end()
    return [piece for piece in (*pieces, text[start:]) if piece]


def join_parts(texts: Iterable[str]) -> str:
    """Joins the parts of a message, each on a line of its own.

    No line break is put beside a mark, since the model's template decides what surrounds an item.
    """
    joined: list[str] = []
    for text in texts:
        is_between_texts = joined and not (MARK.fullmatch(joined[-1]) or MARK.fullmatch(text))
        joined += ["\n", text] if is_between_texts else [text]
    return "".join(joined)

"""An image or a recording that has been checked, with the name that its content gives it."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from runtime.media.errors import MediaError
from runtime.media.marks import HASH_DIGITS, Kind, Mark, content_type_of, kind_of

LARGEST_BYTES = 32 * 2**20
NO_VIDEO = "is a video, and Rollhouse takes only images and audio. Give some of its frames as images."


@dataclass(frozen=True, slots=True)
class Media:
    """One image or recording. Make it with `of`, which checks it."""

    name: str
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, content: bytes) -> Self:
        """Checks a file, whose content alone says what it is. It raises MediaError, and may take a second."""
        # These load Pillow and NumPy, which a process that only passes media on does not need.
        from runtime.media import audio, images

        if len(content) > LARGEST_BYTES:
            raise MediaError(
                f"has {len(content):,} bytes, and the limit is {LARGEST_BYTES >> 20} MiB. Make it smaller."
            )
        if images.is_image(content):
            content, ending = images.checked_image(content)
        elif _is_video(content):
            raise MediaError(NO_VIDEO)
        elif audio.is_audio(content):
            content, ending = audio.checked_audio(content)
        else:
            raise MediaError(
                "is not an image or audio that can be read. Save an image as PNG, JPEG or WebP, and audio as WAV, "
                "FLAC, Ogg or MP3."
            )
        return cls(f"{_hash_of(content)}.{ending}", content)

    @classmethod
    def of_base64(cls, text: str) -> Self:
        """Does what `of` does, for a file in base64 or in a data URL."""
        if text.startswith("data:video/"):
            raise MediaError(NO_VIDEO)
        try:
            content = b64decode(text.partition(",")[2] if text.startswith("data:") else text)
        except ValueError:
            raise MediaError("is not valid base64, perhaps because it was cut short. Export it again.") from None
        return cls.of(content)

    @property
    def is_intact(self) -> bool:
        """Whether its content is still that which its name was made from."""
        return self.name.partition(".")[0] == _hash_of(self.content)

    @property
    def kind(self) -> Kind:
        return kind_of(self.name)

    @property
    def mark(self) -> str:
        """What stands for it in a message."""
        return str(Mark(self.name))

    @property
    def data_url(self) -> str:
        return f"data:{content_type_of(self.name)};base64,{b64encode(self.content).decode()}"


# What a tool or an environment gives the model: a text, or texts and media in order.
Content = str | Sequence[str | Media]
# Is given each item of a dataset as it is read.
Keep = Callable[[Media], object]


def keep_nothing(media: Media) -> None:
    """The `Keep` of a reader that only checks its rows."""


def _hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_DIGITS]


def _is_video(content: bytes) -> bool:
    """Knows MP4 and QuickTime, Matroska and WebM, and AVI. The first of those also holds photos and songs."""
    brand = content[8:12]
    is_mp4 = content[4:8] == b"ftyp" and brand not in (b"heic", b"heix", b"mif1", b"M4A ")
    return is_mp4 or content.startswith(b"\x1a\x45\xdf\xa3") or brand == b"AVI "

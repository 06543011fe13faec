"""Checks, decodes and writes audio files. It needs the `audio` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime.media.errors import MediaError

# By libsndfile's name for the format.
ENDINGS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac", "OGG": "ogg", "MP3": "mp3"}
# An MP3 file with no tag begins with a frame, whose first eleven bits are set.
BEGINNINGS = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"\xff\xfb", b"\xff\xfa", b"\xff\xf3", b"\xff\xf2", b"\xff\xe3")
LONGEST_SECONDS = 600
# Over all channels: that long in stereo at 48 kHz. Silence packs into next to nothing.
MOST_SAMPLES = LONGEST_SECONDS * 48_000 * 2


def is_audio(content: bytes) -> bool:
    """Says whether a file begins as audio of a format that can be read."""
    return content.startswith(BEGINNINGS)


def checked_audio(content: bytes) -> tuple[bytes, str]:
    """Returns a recording as it is to be stored, and its ending. It decodes every sample, and raises MediaError."""
    with _opened(content) as sound:
        if sound.frames > LONGEST_SECONDS * sound.samplerate or sound.frames * sound.channels > MOST_SAMPLES:
            raise MediaError(f"is over the limit of {LONGEST_SECONDS} s in stereo at 48 kHz. Cut it into pieces.")
        if sound.format not in ENDINGS:
            raise MediaError(f"is audio in the format {sound.format}. Save it as WAV, FLAC, Ogg or MP3.")
        samples = sound.read(dtype="float32")
        if not len(samples) or not np.isfinite(samples).all():
            raise MediaError("has no samples, or some that are not numbers. Export it again.")
        return content, ENDINGS[sound.format]


def decode_audio(content: bytes, rate: int) -> NDArray[np.float32]:
    """Returns a checked recording as one channel with `rate` samples a second. It has `samples_in` of them."""
    import soxr

    with _opened(content) as sound:
        mono = sound.read(dtype="float32", always_2d=True).mean(axis=1)
        resampled = soxr.resample(mono, sound.samplerate, rate)
    # An MP3's header may be a few samples out, and the header decides the number of tokens.
    wanted = samples_in(content, rate)
    return np.pad(resampled[:wanted], (0, max(wanted - len(resampled), 0)))


def samples_in(content: bytes, rate: int) -> int:
    """Returns the length of a recording at `rate` samples a second, from its header."""
    with _opened(content) as sound:
        return ceil(sound.frames * rate / sound.samplerate)


def as_wav(samples: ArrayLike, rate: int) -> bytes:
    """Returns a WAV file of one channel's samples, which lie between -1 and 1."""
    file = BytesIO()
    # In 16 bits, since the header of a WAV of floats has the time of writing, which would change its hash.
    _soundfile().write(file, np.asarray(samples, np.float32), rate, format="WAV")
    return file.getvalue()


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    """Opens a recording, and turns libsndfile's errors inside the block into MediaError."""
    soundfile = _soundfile()
    try:
        with soundfile.SoundFile(BytesIO(content)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise MediaError(f"is not audio that can be read ({error.error_string}). Save it as WAV or FLAC.") from None


def _soundfile() -> Any:
    try:
        import soundfile
    except ImportError:
        raise MediaError("is audio, which needs an extra. Run `pip install 'rollhouse[audio]'`.") from None
    return soundfile

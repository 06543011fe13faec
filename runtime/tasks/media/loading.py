"""Reads one item of a row, in whichever form it is given, and checks it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from runtime.media.audio import as_wav
from runtime.media.errors import MediaError
from runtime.media.item import LARGEST_BYTES, NO_VIDEO, Media
from runtime.tasks.beside import Beside
from runtime.tasks.media.cells import Source
from runtime.tasks.rows import FileError

LOWEST_RATE, HIGHEST_RATE = 1_000, 384_000
NO_URL = "is a URL, and Rollhouse fetches none. Download it into the dataset's folder, and give its path there."
# By the form of an item that cannot be read.
REFUSALS = {
    "url": NO_URL,
    "video": NO_VIDEO,
    "printed": "is bytes that were printed as text. Save the table as Parquet, or write them in base64.",
    "mark": "is only the mark of a stored item. Give the file itself, or its path.",
    "unknown": "is neither a file's content nor its path. Give bytes, a data URL, or a path in the dataset's folder.",
}


def load(source: Source, beside: Beside | None) -> Media:
    """Returns an item, or raises MediaError. `beside` has the files that the row may name."""
    match source.form:
        case "bytes":
            return Media.of(source.value)
        case "base64":
            return Media.of_base64(source.value)
        case "samples":
            return Media.of(_as_wav(source.value))
        case "file":
            return Media.of(read_file(source.value, beside))
    raise MediaError(REFUSALS[source.form])


def read_file(written: str, beside: Beside | None) -> bytes:
    """Returns the content of a file that a row names, or raises MediaError."""
    if beside is None:
        raise MediaError("is a path, and a function's rows have no folder. Give the file's bytes, or a PIL image.")
    try:
        if (path := beside.find(written)) is None:
            raise MediaError(
                "is not in the dataset's folder, which is all that a row may reach. Put it there. To upload the data "
                "with its files, zip the folder, or use `rollhouse datasets add`."
            )
        with beside.open(path) as file:
            content = file.read(LARGEST_BYTES + 1)
    except FileError as error:
        raise MediaError(error.problem) from None
    except OSError as error:
        raise MediaError(f"cannot be read: {error.strerror or error}.") from None
    if len(content) > LARGEST_BYTES:
        raise MediaError(f"is over the limit of {LARGEST_BYTES >> 20} MiB. Make it smaller.")
    return content


def _as_wav(fields: Mapping[str, Any]) -> bytes:
    """Returns a file of the samples that the `datasets` library decodes a recording to."""
    rate = fields["sampling_rate"]
    if not isinstance(rate, int | float) or not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise MediaError(f"has the 'sampling_rate' {rate!r:.20}. Give one from {LOWEST_RATE:,} to {HIGHEST_RATE:,}.")
    try:
        samples = np.asarray(fields["array"], np.float32)
    except (TypeError, ValueError, OverflowError):
        samples = np.zeros(0, np.float32)
    # A resampled recording overshoots a little, and raw integers do so by thousands. NaN fails this too.
    if not samples.size or samples.ndim > 2 or not np.abs(samples).max() <= 2:
        raise MediaError("has an 'array' that is not a list of samples between -1 and 1. Give a WAV file instead.")
    if samples.ndim == 2:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    return as_wav(samples, round(rate))

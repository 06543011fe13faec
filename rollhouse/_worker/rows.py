"""Turns the rows that the user's function makes into what a file could have held."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Any

from rollhouse._worker.results import png_of
from rollhouse._worker.rewards import BadResult
from rollhouse.errors import ToolError

# The one key of the object that stands for bytes on their way through JSON.
BYTES = "\0bytes"


def as_rows(made: Iterable[Any]) -> list[Any]:
    """Returns the rows as JSON's types and bytes. A PIL image becomes its file, and any other object its text."""
    rows = []
    for number, row in enumerate(made, 1):
        try:
            rows.append(json.loads(json.dumps(_with_samples(row), default=_plain), object_hook=_restored))
        except ToolError as error:
            raise BadResult(f"in row {number}, {error}") from None
    return rows


def _with_samples(value: Any) -> Any:
    """Makes a list of each recording's NumPy array, whose text would have only its first and last samples."""
    if isinstance(value, list):
        return list(map(_with_samples, value))
    if not isinstance(value, dict):
        return value
    if "sampling_rate" in value and hasattr(value.get("array"), "tolist"):
        return value | {"array": value["array"].tolist()}
    return {key: _with_samples(inner) for key, inner in value.items()}


def _plain(value: Any) -> Any:
    content = value if isinstance(value, bytes | bytearray) else png_of(value)
    return str(value) if content is None else {BYTES: b64encode(content).decode()}


def _restored(fields: dict[str, Any]) -> Any:
    return b64decode(fields[BYTES]) if fields.keys() == {BYTES} else fields

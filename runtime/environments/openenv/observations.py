"""Writes an OpenEnv server's observations for the model."""

import json
from typing import Any

from runtime.environments.openenv.wire import Json
from runtime.harness.content import Encoded, Part

BLANK: tuple[object, ...] = (None, "", [], {})
# OpenEnv has no field for media, so they are known by how they begin: as a data URL, or as PNG or JPEG in base64.
FILE_BEGINNINGS = ("data:image/", "data:audio/", "iVBORw0KGgo", "/9j/")


def parts_of_observation(observation: Json, show: list[str]) -> list[Part]:
    """Writes an observation's fields, each after its name. A lone text or file is shown as it is.

    `metadata` may give the answer away, so it is shown only if it is asked for, or if there is no other field.
    """
    fields = {name: value for name, value in observation.items() if name != "metadata"}
    if show:
        fields = {name: observation.get(name) for name in show}
    filled = {name: value for name, value in (fields or observation.get("metadata", {})).items() if value not in BLANK}
    match list(filled.values()):
        case [str(text)]:
            return [Encoded(text) if _is_file(text) else text]
    parts: list[Part] = []
    for name, value in filled.items():
        parts += [f"{name}:", Encoded(value)] if _is_file(value) else [f"{name}: {as_text(value)}"]
    return parts


def text_of_observation(observation: Json, show: list[str]) -> str:
    """Writes an observation as text, with a word in place of each file."""
    return "\n".join(part if isinstance(part, str) else "[file]" for part in parts_of_observation(observation, show))


def as_text(value: Any) -> str:
    """Returns a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE_BEGINNINGS)

"""Stores a finished group as one file, with all that the trainer needs. It holds JSON and plain arrays, and no code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Literal
from zipfile import BadZipFile

import fsspec
import numpy as np
from pydantic import TypeAdapter

from runtime.distributed.payloads import LocalStore, PayloadStore
from runtime.errors import InputError
from runtime.spec.seeds import derive_seed
from runtime.storage import artifacts
from runtime.tasks.task import Task
from runtime.trajectory import Sample, Sequence


@dataclass(frozen=True)
class StoredGroup:
    """The JSON part of a group's file."""

    task_hash: int
    harness: str
    sequences: list[Sequence]
    format: Literal[1] = 1


STORED = TypeAdapter(StoredGroup)


def write_group(url: str, sample: Sample, sequences: list[Sequence], files: Mapping[str, bytes] | None = None) -> None:
    """Writes a group's Sequences, with their routes and candidates. `files` has their images and audio, by name."""
    stored = StoredGroup(derive_seed(sample.task.to_json()), sample.harness, sequences)
    arrays: dict[str, Any] = {"json": np.frombuffer(json.dumps(STORED.dump_python(stored)).encode(), np.uint8)}
    for number, parts in enumerate(_array_lists(sequences)):
        if parts:
            arrays[f"values{number}"] = np.concatenate(parts)
            arrays[f"ends{number}"] = np.cumsum([len(part) for part in parts])
    arrays |= {f"media-{name}": np.frombuffer(file, np.uint8) for name, file in (files or {}).items()}
    content = BytesIO()
    np.savez(content, **arrays)
    artifacts.write_atomically(url, content.getvalue())


def read_group(url: str, task: Task, payloads: PayloadStore | None = None) -> StoredGroup:
    """Reads a stored group, and puts its media in `payloads`.

    Raises InputError if the file is damaged, or its task has changed.
    """
    payloads = payloads or LocalStore()
    try:
        with fsspec.open(url, "rb") as file, np.load(BytesIO(file.read()), allow_pickle=False) as arrays:
            stored = STORED.validate_python(json.loads(arrays["json"].tobytes()))
            for number, parts in enumerate(_array_lists(stored.sequences)):
                if f"values{number}" in arrays:
                    parts += np.split(arrays[f"values{number}"], arrays[f"ends{number}"][:-1])
            names = {name for sequence in stored.sequences for name in sequence.media_names}
            files = {name: payloads.put(arrays[f"media-{name}"].tobytes()) for name in names}
    except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
        raise InputError(f"The stored group {url} cannot be read ({type(error).__name__}).") from None
    if stored.task_hash != derive_seed(task.to_json()):
        raise InputError(f"Task '{task.id}' has changed since its group was stored.")
    for sequence in stored.sequences:
        sequence.media = {name: files[name] for name in sequence.media_names}
    return stored


def _array_lists(sequences: list[Sequence]) -> list[list[Any]]:
    """Returns the lists of arrays that the JSON leaves out, in a fixed order."""
    routes = [context.routes for sequence in sequences for context in sequence.contexts]
    return routes + [segment.candidates for sequence in sequences for segment in sequence.segments]

"""What a job is told to do, and the folder that holds its files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import fsspec
from pydantic import BaseModel

from runtime.media.store import MediaStore
from runtime.spec import RunSpec
from runtime.spec.base import Section
from runtime.spec.tasks import TaskSpec
from runtime.storage import artifacts
from runtime.storage.checkpoints import Component


class JobOptions(Section):
    """The base of each kind's options."""

    kind: str


class JobRequest(BaseModel):
    """Everything that a job needs to know. Only a user who resumes a job changes it between attempts."""

    # A dump of the kind's `JobOptions`.
    options: dict[str, Any]
    # A job that loads no model has a `TaskSpec`, and one that needs no tasks either has none.
    spec: RunSpec | TaskSpec | None = None
    step: int = 0
    # A checkpoint's `model` folder. With none, the job gets the model as it was before training.
    weights_url: str | None = None
    # The sizes and checksums of the files there, unless the caller has compared them.
    weights: Component | None = None
    # The stored dataset version of each source that names one.
    dataset_urls: dict[str, str] = {}
    # Where snapshots of code are kept.
    code_url: str
    # The job's own folder.
    url: str


class JobLaunch(BaseModel):
    """What a launcher hands to one attempt of a job, as a JSON file."""

    request: JobRequest
    attempt: int
    events_url: str
    # How many parts earlier attempts have finished.
    parts_done: int = 0


class JobFolder:
    """A job's files. They are in the artifact store, so that a job needs no disk in common with the server."""

    def __init__(self, url: str) -> None:
        self.url = url
        # The images and audio of the transcripts that it keeps.
        self.media = MediaStore.under(url)

    def write(self, name: str, value: Any) -> None:
        """Stores a value as `name.json`, whole or not at all."""
        artifacts.write_atomically(f"{self.url}/{name}.json", json.dumps(value).encode())

    def read(self, name: str) -> Any:
        """Returns the value in `name.json`, or None if the file is not there yet."""
        try:
            return json.loads(artifacts.read(f"{self.url}/{name}.json"))
        except FileNotFoundError:
            return None

    def write_lines(self, name: str, values: Iterable[Any]) -> None:
        """Stores values as `name.jsonl`, one on each line."""
        lines = "".join(f"{json.dumps(value)}\n" for value in values)
        artifacts.write_atomically(f"{self.url}/{name}.jsonl", lines.encode())

    def read_lines(self, name: str) -> Iterator[Any]:
        """Yields the values in `name.jsonl`."""
        with fsspec.open(f"{self.url}/{name}.jsonl", "rt") as lines:
            yield from map(json.loads, lines)

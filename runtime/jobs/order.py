"""What a job is told to do, and the folder through which it answers. It imports no torch, so the server can use it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import fsspec
from fsspec.core import url_to_fs
from pydantic import BaseModel, Field

from runtime import artifacts
from runtime.spec import RunSpec
from runtime.spec.base import Name, Section
from runtime.spec.sources import Turn

# The phase of a playground that takes questions.
READY = "Ready"
SCRATCH_VARIABLE = "ROLLHOUSE_JOB_SCRATCH"


class TrialOptions(Section):
    kind: Literal["trial"] = "trial"
    tasks: int = Field(2, ge=1, le=50)
    """From each source."""
    rollouts: int = Field(2, ge=1, le=16)
    """Of each task."""


class EvaluationOptions(Section):
    kind: Literal["evaluation"] = "evaluation"
    name: Name | None = Field(None, title="Benchmark name")
    """Evaluations under one name make one curve. With none, it is made from the settings."""
    split: Literal["held_out", "train", "all"] = "held_out"
    """`all` suits a dataset that the run never trained on."""
    max_tasks: int = Field(128, ge=1, le=100_000, title="Most tasks")
    """The same ones are taken each time."""
    rollouts: int = Field(4, ge=1, le=1024)
    """Of each task: the n of avg@n, and the largest k of pass@k."""
    temperature: float | None = Field(None, ge=0)
    """0 is greedy. With none, the run's own."""


class StoredRollout(BaseModel):
    id: int
    step: int
    group: int
    task: str
    offset: int
    size: int


class RegradeOptions(Section):
    kind: Literal["regrade"] = "regrade"
    steps_url: str
    rollouts: list[StoredRollout]


class ExportOptions(Section):
    kind: Literal["export"] = "export"
    merge: bool = False
    name: str
    # Each has a `name`, a `step`, and the tags of a benchmark.
    scores: list[dict[str, Any]] = []
    changes: list[str] = []


class PlaygroundOptions(Section):
    kind: Literal["playground"] = "playground"


class Question(Section):
    """One request to a playground."""

    source: str
    messages: list[Turn] = Field(min_length=1, max_length=200)
    temperature: float = Field(1.0, ge=0, le=10)


Options = TrialOptions | EvaluationOptions | RegradeOptions | ExportOptions | PlaygroundOptions


class Order(BaseModel):
    spec: RunSpec
    options: Options
    step: int = 0
    # A checkpoint's `model` folder. With none, the model as it was before training.
    weights_url: str | None = None
    dataset_urls: dict[str, str] = {}
    code_url: str
    model_cache: Path
    url: str


class JobFolder:
    """In the artifact store, so that a job needs neither the server nor a disk in common with it."""

    def __init__(self, url: str) -> None:
        self.url = url

    def write(self, name: str, value: Any) -> None:
        artifacts.write_atomically(f"{self.url}/{name}.json", json.dumps(value).encode())

    def read(self, name: str) -> Any:
        """None if it is not there yet."""
        filesystem, path = url_to_fs(f"{self.url}/{name}.json")
        try:
            return json.loads(filesystem.cat_file(path))
        except FileNotFoundError:
            return None

    def write_lines(self, name: str, values: Iterable[Any]) -> None:
        artifacts.write_atomically(f"{self.url}/{name}.jsonl", "".join(f"{json.dumps(v)}\n" for v in values).encode())

    def read_lines(self, name: str) -> Iterator[Any]:
        with fsspec.open(f"{self.url}/{name}.jsonl", "rt") as lines:
            yield from map(json.loads, lines)

    def unanswered(self) -> list[str]:
        """The ids of a playground's questions that wait."""
        asked, answered = (artifacts.file_sizes(f"{self.url}/{part}") for part in ("questions", "answers"))
        return [name.removesuffix(".json") for name in asked if name not in answered and name.endswith(".json")]

"""Checks that need no engine, so that bad input is refused in seconds and before anything is made."""

from collections.abc import Iterable, Mapping
from itertools import chain

from runtime import plugins
from runtime.errors import InputError
from runtime.spec import RunSpec
from runtime.spec.sources import SourceSpec
from runtime.tasks.store import load_tasks
from runtime.tasks.task import Task, TaskSet


def check_tasks(source: SourceSpec, tasks: Iterable[Task]) -> None:
    environment = plugins.ENVIRONMENTS.load(source.environment.kind)(source.environment)
    for task in tasks:
        if problem := environment.check(task):
            raise InputError(f"Task '{task.id}' of source '{source.name}' cannot be graded: {problem}.")


def load_source(source: SourceSpec, dataset_url: str | None = None) -> TaskSet:
    tasks = load_tasks(source.data, dataset_url)
    check_tasks(source, chain(tasks.train, tasks.held_out))
    return tasks


def load_sources(spec: RunSpec, dataset_urls: Mapping[str, str]) -> dict[str, TaskSet]:
    return {source.name: load_source(source, dataset_urls.get(source.name)) for source in spec.sources}

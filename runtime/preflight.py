"""Checks that need no engine, so that bad input is refused in seconds and before anything is made."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from runtime import plugins
from runtime.credit.rules import ModelJudge
from runtime.errors import InputError, suggest
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.sources import SourceSpec
from runtime.tasks.store import load_tasks
from runtime.tasks.task import Task, TaskSet


def check_tasks(source: SourceSpec, tasks: Iterable[Task]) -> None:
    environment = plugins.ENVIRONMENTS.load(source.environment.kind)(source.environment)
    for task in tasks:
        if problem := environment.check(task):
            raise InputError(f"Task '{task.id}' of source '{source.name}' cannot be graded: {problem}.")


def check_judges(bindings: Iterable[Binding], judges: Collection[str]) -> None:
    for binding in bindings:
        if isinstance(binding.rule, ModelJudge) and (name := binding.rule.judge) not in judges:
            raise InputError(f"The penalty '{binding.name}' needs a judge named '{name}'. {suggest(name, judges)}")


def load_source(source: SourceSpec, dataset_url: str | None = None) -> TaskSet:
    tasks = load_tasks(source.data, dataset_url)
    check_tasks(source, chain(tasks.train, tasks.held_out))
    return tasks


def load_sources(spec: RunSpec, dataset_urls: Mapping[str, str]) -> dict[str, TaskSet]:
    return {source.name: load_source(source, dataset_urls.get(source.name)) for source in spec.sources}

"""Reads the first tasks of a source, and sums up what they show about how to train on it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from statistics import median
from typing import Any, Literal

from apps.datasets.services import find_version
from apps.runs.services.resolution import TASKS_CHECKED, check_may_read_data
from runtime.environments.matching.expected import accepted_values, expected_formulas, expected_numbers
from runtime.spec.sources import DataSpec
from runtime.tasks.builtin import builtin_tasks
from runtime.tasks.mapping import read_tasks
from runtime.tasks.readers import label_of
from runtime.tasks.rows import RowError, logger
from runtime.tasks.store import read_split
from runtime.tasks.task import Task
from runtime.tasks.template import PromptTemplate

Answers = Literal["missing", "numbers", "formulas", "short text", "prose"]
# A file is read anew after each change in the form, since it may have been edited. A dataset never changes.
FILE_TASKS_READ = 200
MOST_WORDS_OF_A_SHORT_ANSWER = 8
EXAMPLES = 2
LONGEST_EXAMPLE_BYTES = 1000
# An example gives its own answer away, so there must be enough other tasks.
FEWEST_TASKS_FOR_EXAMPLES = 8
MATHEMATICS = re.compile(r"\\[A-Za-z]{2,}|\w\^[\w{(]")
# The share of the answers that must be numbers or have such notation, for the rest to count as mathematics too.
MATHEMATICAL_SHARE = 0.5


@dataclass(frozen=True)
class TaskProfile:
    """What the first tasks of a source are like."""

    first: Task
    # How many there are to train on, or None if not all were read.
    count: int | None
    columns: tuple[str, ...]
    answers: Answers
    longest_prompt_bytes: int
    longest_answer_bytes: int
    # The most images and sounds that one task has.
    most_media: int
    # Short training tasks with different answers, which could be shown as worked examples. The first is not one.
    examples: tuple[Task, ...] = ()
    # The settings of a source that their dataset was made for.
    recommended: dict[str, Any] = field(default_factory=dict)


def profile_tasks(data: DataSpec) -> TaskProfile | None:
    """Reads the first tasks, with their template applied. Returns None for tasks that are made only at launch.

    Raises InputError if they cannot be read, or this server may not read them.
    """
    if data.dataset is not None:
        dataset = find_version(data.dataset, data.version)
        profile = _of_dataset(dataset.url, dataset.name, dataset.train_tasks, data.template)
        return replace(profile, recommended=dataset.recommended) if profile else None
    if data.builtin is not None:
        return _of_builtin(data.builtin, data.held_out, data.template)
    if data.path is None:
        return None
    check_may_read_data(data.path)
    rows = read_tasks(data.path, label_of(data.path), data.columns, data.reading, logger.debug, data.template)
    with closing(rows):  # type: ignore[type-var]  # It is a generator.
        tasks = list(islice(rows, FILE_TASKS_READ))
    return _sum_up(tasks, _trained_on(tasks, FILE_TASKS_READ, data.held_out))


@lru_cache(maxsize=32)
def _of_dataset(url: str, name: str, count: int, template: str | None) -> TaskProfile | None:
    def tasks() -> Iterable[Task]:
        return _templated(islice(read_split(url, "train"), TASKS_CHECKED), template, name)

    profile = _sum_up(tasks(), count)
    # Only a dataset has its split already. An example from a file might turn out to be a held-out task.
    if profile is None or count < FEWEST_TASKS_FOR_EXAMPLES:
        return profile
    return replace(profile, examples=_pick_examples(islice(tasks(), 1, FILE_TASKS_READ)))


def _pick_examples(tasks: Iterable[Task]) -> tuple[Task, ...]:
    by_answer: dict[str, Task] = {}
    for task in tasks:
        is_plain = len(task.messages) == 1 and not (task.media or task.tools or task.prefill)
        answers = accepted_values(task.answer)
        if is_plain and answers and _bytes_of(task.messages[0]["content"]) <= LONGEST_EXAMPLE_BYTES:
            by_answer.setdefault(str(answers[0]), task)
    return tuple(by_answer.values())[-EXAMPLES:]


@lru_cache(maxsize=32)
def _of_builtin(name: str, held_out: float, template: str | None) -> TaskProfile | None:
    tasks = list(_templated(islice(builtin_tasks(name), TASKS_CHECKED), template, name))
    return _sum_up(tasks, _trained_on(tasks, TASKS_CHECKED, held_out))


def _trained_on(tasks: list[Task], most_read: int, held_out: float) -> int | None:
    return None if len(tasks) == most_read else max(int(len(tasks) * (1 - held_out)), 1)


def _templated(tasks: Iterable[Task], template: str | None, name: str) -> Iterable[Task]:
    if template is None:
        return tasks
    head = list(islice(tasks, FILE_TASKS_READ))
    return _apply(PromptTemplate(template), head, name)


def _apply(template: PromptTemplate, tasks: list[Task], name: str) -> Iterator[Task]:
    columns = dict.fromkeys(column for task in tasks for column in task.columns)
    try:
        yield from (template.apply(task, f"task '{task.id:.80}'", columns) for task in tasks)
    except RowError as error:
        raise error.in_file(name) from None


def _sum_up(tasks: Iterable[Task], count: int | None) -> TaskProfile | None:
    """Goes through the tasks once and keeps only their answers, since a row may be large."""
    first = None
    answers = []
    longest_prompt = most_media = 0
    for task in tasks:
        first = first or task
        answers.append(task.answer)
        shown = [*(message["content"] for message in task.messages), *task.tools, task.prefill]
        longest_prompt = max(longest_prompt, sum(map(_bytes_of, shown)))
        most_media = max(most_media, len(task.media))
    if first is None:
        return None
    longest_answer = max((_bytes_of(value) for answer in answers for value in accepted_values(answer)), default=0)
    return TaskProfile(
        first, count, tuple(first.columns), _kind_of(answers), longest_prompt, longest_answer, most_media
    )


def _bytes_of(value: object) -> int:
    return len(str(value).encode(errors="replace"))


def _kind_of(answers: list[object]) -> Answers:
    given = [values for answer in answers if (values := accepted_values(answer))]
    if 2 * len(given) <= len(answers):
        return "missing"
    are_numbers = [bool(expected_numbers(values)) for values in given]
    if all(are_numbers):
        return "numbers"
    have_notation = [bool(MATHEMATICS.search(str(values[0]))) for values in given]
    mathematical = sum(map(any, zip(are_numbers, have_notation, strict=True)))
    if any(have_notation) and mathematical >= MATHEMATICAL_SHARE * len(given) and all(map(expected_formulas, given)):
        return "formulas"
    words = median(len(str(values[0]).split()) for values in given)
    return "short text" if words <= MOST_WORDS_OF_A_SHORT_ANSWER else "prose"

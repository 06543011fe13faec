"""Recognises a well-known dataset by the names of its columns, and adds the columns that its tasks lack."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from runtime.tasks.names import plain
from runtime.tasks.published import coding, swe
from runtime.tasks.released import is_released
from runtime.tasks.rows import Row, advice_to_grade_with

Values = Mapping[str, Any]


@dataclass(frozen=True)
class PublishedLayout:
    """The columns of one family of datasets, and how its tasks are graded."""

    name: str
    # The `environment.kind` that grades it.
    kind: str
    # Ends the sentence that says what each task is.
    task: str
    # The columns that give it away, by their plain names. `a|b` stands for either.
    marks: tuple[str, ...]
    # These two are given a row whose columns have their plain names.
    more_columns: Callable[[Values], dict[str, Any]]
    # Returns what a row lacks, if the published files are known to have rows that cannot be tasks.
    lacks: Callable[[Values], str | None] = lambda _: None

    @property
    def description(self) -> str:
        """What the dataset is and how to grade it, for its user."""
        return f"The rows have the layout of {self.name}: {self.task}. {advice_to_grade_with(self.kind)}"


FUNCTION = "the model writes a function, which must pass the row's tests"
PROGRAM = "the model writes a program, which must give the right output for each input"
REPOSITORY = "the model changes a repository in an image, and the named tests must pass"
SWE_MARKS = ("instance_id", "repo", "fail_to_pass", "problem_statement")

SWE_SMITH = PublishedLayout("SWE-smith", "code", REPOSITORY, (*SWE_MARKS, "image_name", "patch"), swe.image, swe.lacks)
SWE_BENCH = PublishedLayout("SWE-bench or SWE-Gym", "code", REPOSITORY, (*SWE_MARKS, "test_patch"), swe.image)
# The first that fits is taken. Some rows that have a test patch also name an image as SWE-smith does.
LAYOUTS = (
    SWE_BENCH,
    SWE_SMITH,
    PublishedLayout("MBPP+", "unit-tests", FUNCTION, ("prompt", "test_list", "test"), coding.mbpp),
    PublishedLayout("MBPP", "unit-tests", FUNCTION, ("text|prompt", "test_list"), coding.mbpp),
    PublishedLayout("HumanEval", "unit-tests", FUNCTION, ("prompt", "entry_point", "test"), coding.humaneval),
    PublishedLayout(
        "APPS or TACO", "unit-tests", PROGRAM, ("question", "input_output"), coding.apps, coding.apps_lacks
    ),
    PublishedLayout(
        "CodeContests",
        "unit-tests",
        PROGRAM,
        ("description", "public_tests", "private_tests"),
        coding.code_contests,
        coding.code_contests_lacks,
    ),
)


def recognise_layout(columns: Iterable[str]) -> PublishedLayout | None:
    """Returns the layout that has these columns, or None if it is not a well-known one."""
    return _recognise(tuple(columns))


@lru_cache(maxsize=256)
def _recognise(columns: tuple[str, ...]) -> PublishedLayout | None:
    names = {plain(str(column)) for column in columns}
    fitting = (layout for layout in LAYOUTS if all(names.intersection(mark.split("|")) for mark in layout.marks))
    return next(fitting, None)


def layout_of(values: dict[str, Any]) -> PublishedLayout | None:
    """Returns a row's layout. The MiMo-V2.6 files have their own, although some borrow SWE-bench's names."""
    return None if is_released(values) else recognise_layout(values)


def by_plain_name(values: Values) -> dict[str, Any]:
    """Returns a row with its columns under their plain names, such as `fail_to_pass`."""
    return {plain(str(name)): value for name, value in values.items()}


def complete_row(row: Row) -> Row:
    """Adds the columns that a row's layout implies. A column that the row fills in itself stays as it is."""
    layout = layout_of(row.values)
    if layout is None:
        return row
    more = layout.more_columns(by_plain_name(row.values))
    return replace(row, values=row.values | {name: row.values.get(name) or value for name, value in more.items()})


def lack_in(row: Row) -> str | None:
    """Returns what keeps a row of a well-known layout from being a task, such as "no tests"."""
    layout = layout_of(row.values)
    return layout.lacks(by_plain_name(row.values)) if layout else None

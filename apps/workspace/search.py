"""Searches, filters and sorts the runs that a user may see, in as many queries for thousands as for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import F, Func, Q, QuerySet, TextField, Value

from apps.accounts.models import User
from apps.common.removable import ARCHIVED
from apps.metrics.models import Tag
from apps.runs.models import Run
from apps.runs.selectors import visible_runs
from apps.workspace.columns import Column, MetricColumn, SettingColumn, find_column
from apps.workspace.conditions import contains, parse_condition
from rollhouse.events import encode_number

# Each label as it was typed, without the quotes and escapes of JSON.
LABELS_AS_TEXT = "array_to_string(ARRAY(SELECT jsonb_array_elements_text(%(expressions)s)), ' ')"


@dataclass(frozen=True)
class RunFilters:
    """What a run must be to be listed. It needs every label and condition, and any one of each of the other lists."""

    search: str = ""
    status: Sequence[str] = ()
    owner: Sequence[str] = ()
    project: Sequence[str] = ()
    sweep: int | None = None
    label: Sequence[str] = ()
    where: Sequence[str] = ()
    archived: str = "false"


def find_runs(user: User, filters: RunFilters) -> QuerySet[Run]:
    """Returns the runs that the user may see and that pass the filters."""
    runs = visible_runs(user).filter(ARCHIVED[filters.archived])
    if filters.status:
        runs = runs.filter(status__in=filters.status)
    if filters.owner:
        runs = runs.filter(Q(*(Q(owner__username__iexact=name) for name in filters.owner), _connector=Q.OR))
    if filters.project:
        runs = runs.filter(project__in=filters.project)
    if filters.sweep is not None:
        runs = runs.filter(sweep=filters.sweep)
    if filters.label:
        runs = runs.filter(labels__contains=list(filters.label))
    return runs.filter(*map(_mentions, filters.search.split()), *map(parse_condition, filters.where))


def sorted_ids(runs: QuerySet[Run], sort: str) -> list[int]:
    """Returns the ids of the runs in the order of a column, which a `-` before its key reverses.

    Runs with no value come last either way, and ties have the newest first.
    """
    value = find_column(sort.removeprefix("-")).order
    order = value.desc(nulls_last=True) if sort.startswith("-") else value.asc(nulls_last=True)
    return list(runs.order_by(order, "-id").values_list("pk", flat=True))


def tags_in(column: MetricColumn, run_ids: Sequence[int]) -> dict[int, Tag]:
    """Returns, by the id of each of these runs that has one, the tag that a column shows for it."""
    # The one that was logged first comes last, and so stays.
    return {tag.run_id: tag for tag in column.tags.filter(run__in=run_ids).order_by("-id")}


def values_in(columns: Sequence[Column], run_ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """Returns each of these runs' value in each column, by the run's id and the column's key."""
    values: dict[int, dict[str, Any]] = {run_id: {column.key: None for column in columns} for run_id in run_ids}
    of_the_run = [column for column in columns if not isinstance(column, MetricColumn)]
    if of_the_run:
        rows = Run.objects.filter(pk__in=run_ids).values_list("pk", *(column.value for column in of_the_run))
        for run_id, *row in rows:
            values[run_id].update(zip((column.key for column in of_the_run), row, strict=True))
    for column in columns:
        if isinstance(column, MetricColumn):
            for run_id, tag in tags_in(column, run_ids).items():
                values[run_id][column.key] = None if tag.last_value is None else encode_number(tag.last_value)
    return values


def _mentions(word: str) -> Q:
    """Returns the filter for runs that have a word in their name, project, labels, notes, owner or model, or as id."""
    labels = Func(F("labels"), template=LABELS_AS_TEXT, output_field=TextField())
    own = ("name", "project", labels, "notes", "owner__username")
    model = SettingColumn("model", "Model", ("model", "name")).text
    # The model comes last, since the spec must be unpacked to read it.
    found = Q(contains(Func(Value(" "), *own, function="concat_ws", output_field=TextField()), word))
    found |= Q(contains(model, word))
    number = word.removeprefix("#")
    return found | Q(pk=int(number)) if number.isdecimal() and len(number) < 19 else found

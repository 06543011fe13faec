"""The query parameters that choose runs, their order and their columns."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from rest_framework import serializers

from apps.common.removable_api import ArchivedQuerySerializer
from apps.runs.models import Status
from apps.workspace.search import RunFilters
from runtime.errors import InputError, suggest

MOST_COLUMNS = 40
# Not filters, but rightly sent with them. The last two keep a cache from answering.
OTHER_PARAMETERS = {"cursor", "offset", "page_size", "format", "v", "_"}


class Repeated(serializers.ListField):
    """A query parameter that may be given several times. An empty one counts as left out."""

    def __init__(self, help_text: str, most: int = 20) -> None:
        child = serializers.CharField(allow_blank=True, max_length=1000)
        super().__init__(child=child, default=list, max_length=most, help_text=help_text)

    def to_internal_value(self, data: Any) -> list[Any]:
        return [item for item in super().to_internal_value(data) if item]


class RunQuerySerializer(ArchivedQuerySerializer):
    """Which runs to list, in what order, and with the values of which columns."""

    search = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=200,
        help_text="Words that must each be in the name, project, labels, notes, owner or model, or be the id.",
    )
    status = Repeated("Any of these.")
    owner = Repeated("Any of these user names.")
    project = Repeated("Any of these.")
    sweep = serializers.IntegerField(default=None, allow_null=True, help_text="The id of a sweep.")
    label = Repeated("All of these.")  # type: ignore[assignment]
    where = Repeated("Conditions on columns, such as `metric:reward>0.5` or `setting:optimizer.lr=1e-5`.", most=10)
    sort = serializers.CharField(
        default="", allow_blank=True, max_length=1000, help_text="A column. With `-` before it, the highest first."
    )
    column = Repeated("Columns whose values each run is to have, under `values`.", most=MOST_COLUMNS)

    def validate_status(self, given: list[str]) -> list[str]:
        statuses = [status for some in given for status in some.split(",")]
        if unknown := [status for status in statuses if status not in Status.values]:
            raise InputError(f"There is no status '{unknown[0]}'. {suggest(unknown[0], Status.values)}")
        return statuses


class TableQuerySerializer(RunQuerySerializer):
    """Which runs to show in the table, and which page of them."""

    page = serializers.IntegerField(min_value=1, default=1)
    page_size = serializers.IntegerField(min_value=1, max_value=200, default=50)


def filters_in(query: dict[str, Any]) -> RunFilters:
    """Returns the filters among the checked parameters of a list."""
    return RunFilters(**{field.name: query[field.name] for field in fields(RunFilters)})


def refuse_unknown_filters(sent: set[str], known: set[str]) -> None:
    """Refuses a parameter that was meant as a filter, since a list of every run would pass for its answer.

    Programs from before there were filters send none, and may go on sending parameters of their own.
    """
    for name in sorted(sent - known - OTHER_PARAMETERS):
        if sent & known or get_close_matches(name, known, cutoff=0.75):
            raise InputError(f"Runs have no filter '{name:.60}'. {suggest(name, sorted(known))}")

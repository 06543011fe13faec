"""The REST route that lists runs, with its search, filters, order and columns."""

from collections.abc import Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from drf_spectacular.utils import extend_schema
from rest_framework import pagination, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.common.removable import ArchivedQuerySerializer
from apps.common.rest import NewestFirst, checked
from apps.runs.api import RunViewSet
from apps.runs.models import Health, Revision, Run, Status, health_of
from apps.runs.serializers import RunSummarySerializer
from apps.runs.services.outside import with_last_contact
from apps.workspace.columns import Column, find_column
from apps.workspace.search import RunFilters, find_runs, sorted_ids, values_in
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
    label = Repeated("All of these.")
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


class RunRowSerializer(RunSummarySerializer):
    """A run, without its spec."""

    # These are read from what `with_row_details` adds, so that a row costs no query.
    health = serializers.SerializerMethodField()  # type: ignore[assignment]
    revision = serializers.IntegerField(source="newest_revision")
    desired = serializers.ChoiceField(Revision.State.choices, source="desired_state")
    values = serializers.SerializerMethodField(help_text="By column, for those that `column` asked for.")

    def get_health(self, run: Any) -> Health:
        return health_of(run.status, run.last_contact, run.last_event, run.external)

    def get_values(self, run: Run) -> dict[str, Any]:
        return self.context["values"][run.pk]


class ByOffset(pagination.LimitOffsetPagination):
    """Pages a list that is in another order than by id."""

    default_limit = NewestFirst.page_size
    limit_query_param = NewestFirst.page_size_query_param
    max_limit = NewestFirst.max_page_size


class ListedRunViewSet(RunViewSet):
    """The training runs."""

    @extend_schema(parameters=[RunQuerySerializer], responses=RunRowSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Lists the runs that pass the filters, with the newest first unless `sort` names a column."""
        query = checked(RunQuerySerializer, request.query_params)
        _refuse_unknown_filters(set(request.query_params), known=set(query))
        runs = find_runs(caller(request), filters_in(query))
        columns = [find_column(key) for key in query["column"]]
        if query["sort"]:
            by_offset = ByOffset()
            ids: Any = sorted_ids(runs, query["sort"])
            page = by_offset.paginate_queryset(ids, request) or []
            return by_offset.get_paginated_response(describe_runs(page, columns))
        newest = self.paginate_queryset(runs.only("id")) or []
        return self.get_paginated_response(describe_runs([run.pk for run in newest], columns))


def filters_in(query: dict[str, Any]) -> RunFilters:
    """Returns the filters among the checked parameters of a list."""
    return RunFilters(**{field.name: query[field.name] for field in fields(RunFilters)})


def describe_runs(run_ids: Sequence[int], columns: Sequence[Column]) -> Any:
    """Returns the rows of these runs as JSON data, in this order, each with its values in these columns."""
    found = with_row_details(Run.objects.filter(pk__in=run_ids)).in_bulk()
    runs = [found[run_id] for run_id in run_ids if run_id in found]
    return RunRowSerializer(runs, many=True, context={"values": values_in(columns, run_ids)}).data


def with_row_details(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Adds to each run what its row needs from other tables."""
    newest = Revision.objects.filter(run=OuterRef("pk")).order_by("-number")[:1]
    revision = {"newest_revision": Subquery(newest.values("number")), "desired_state": Subquery(newest.values("state"))}
    return with_last_contact(runs).select_related("owner", "cluster").annotate(**revision)


def _refuse_unknown_filters(sent: set[str], known: set[str]) -> None:
    """Refuses a parameter that was meant as a filter, since a list of every run would pass for its answer.

    Programs from before there were filters send none, and may go on sending parameters of their own.
    """
    for name in sorted(sent - known - OTHER_PARAMETERS):
        if sent & known or get_close_matches(name, known, cutoff=0.75):
            raise InputError(f"Runs have no filter '{name:.60}'. {suggest(name, sorted(known))}")

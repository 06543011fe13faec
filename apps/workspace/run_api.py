"""The REST routes that list runs, act on many at once, and feed their table."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.accounts.models import User
from apps.common.removable import ARCHIVED
from apps.common.rest import ByOffset, checked
from apps.runs.api import RunViewSet
from apps.runs.models import Run
from apps.runs.selectors import get_run, visible_runs
from apps.runs.serializers import ClearableText
from apps.runs.services.presentation import relabel_run
from apps.runs.services.queue import queued_runs
from apps.runs.services.steering import stop_run
from apps.workspace import table
from apps.workspace.batches import apply_to_each
from apps.workspace.columns import Column, MetricColumn, find_column
from apps.workspace.run_query import RunQuerySerializer, TableQuerySerializer, filters_in, refuse_unknown_filters
from apps.workspace.run_rows import RunRowSerializer, describe_runs
from apps.workspace.search import find_runs, sorted_ids
from apps.workspace.tidying_api import DeletesToBin, IdsField, ReportSerializer

QUEUE_FIELDS = {"id": "id", "name": "name", "owner": "owner__username", "cluster": "cluster__name"}


class RunIdsSerializer(serializers.Serializer[Any]):
    """The ids of some runs."""

    runs = IdsField()


class RelabellingSerializer(RunIdsSerializer):
    """Changes to the labels and the project of some runs."""

    add = serializers.ListField(child=serializers.CharField(), default=list, help_text="Labels.")
    remove = serializers.ListField(child=serializers.CharField(), default=list, help_text="Labels.")
    project = ClearableText(help_text="Empty or null for none. Left out, each run keeps its own.")


class ListedRunViewSet(DeletesToBin, RunViewSet):
    """The training runs."""

    @extend_schema(parameters=[RunQuerySerializer], responses=RunRowSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Lists the runs that pass the filters, with the newest first unless `sort` names a column."""
        query = checked(RunQuerySerializer, request.query_params)
        refuse_unknown_filters(set(request.query_params), known=set(query))
        runs = find_runs(caller(request), filters_in(query))
        columns = [find_column(key) for key in query["column"]]
        if query["sort"]:
            by_offset = ByOffset()
            ids: Any = sorted_ids(runs, query["sort"])
            page: Any = by_offset.paginate_queryset(ids, request) or []
            return by_offset.get_paginated_response(describe_runs(page, columns))
        newest = self.paginate_queryset(runs.only("id")) or []
        return self.get_paginated_response(describe_runs([run.pk for run in newest], columns))

    @extend_schema(parameters=[TableQuerySerializer], responses=OpenApiTypes.OBJECT)
    @action(detail=False)
    def table(self, request: Request) -> Response:
        """Returns a page of the table of runs: its rows and small curves, the ids of all that match, and the queue."""
        query = checked(TableQuerySerializer, request.query_params)
        columns = [find_column(key) for key in query["column"]]
        ids = sorted_ids(find_runs(caller(request), filters_in(query)), query["sort"] or "-id")
        size = query["page_size"]
        # The last page, if runs have gone since its address was made.
        start = size * min(query["page"] - 1, max(len(ids) - 1, 0) // size)
        page = ids[start : start + size]
        queue = queued_runs().values_list(*QUEUE_FIELDS.values())
        return Response(
            {
                "ids": ids,
                "start": start,
                "has_any": bool(ids) or visible_runs(caller(request)).exists(),
                "columns": [_describe_column(column, page) for column in columns],
                "results": describe_runs(page, columns),
                "queue": [dict(zip(QUEUE_FIELDS, row, strict=True)) for row in queue],
            }
        )

    @extend_schema(parameters=[RunQuerySerializer], responses=OpenApiTypes.OBJECT)
    @action(detail=False)
    def choices(self, request: Request) -> Response:
        """Returns the values that runs can be filtered by, and the columns of the first runs that match."""
        query = checked(RunQuerySerializer, request.query_params)
        ids = sorted_ids(find_runs(caller(request), filters_in(query)), query["sort"] or "-id")
        among = visible_runs(caller(request)).filter(ARCHIVED[query["archived"]])
        return Response({"filters": table.filter_choices(among), "columns": table.column_choices(ids)})

    @extend_schema(request=RelabellingSerializer, responses=ReportSerializer)
    @action(detail=False, methods=["post"])
    def relabel(self, request: Request) -> Response:
        """Adds labels to many runs, removes others, or moves the runs to a project."""
        changes = checked(RelabellingSerializer, request.data)
        return self._apply(changes.pop("runs"), lambda user, run: relabel_run(user, run, **changes))

    @extend_schema(request=RunIdsSerializer, responses=ReportSerializer, operation_id="runs_stop_many")
    @action(detail=False, methods=["post"], url_path="stop")
    def stop_many(self, request: Request) -> Response:
        """Stops many runs."""
        return self._apply(checked(RunIdsSerializer, request.data)["runs"], stop_run)

    def _apply(self, run_ids: Any, service: Callable[[User, Run], object]) -> Response:
        def if_visible(user: User, run: Run) -> None:
            service(user, get_run(user, run.pk))

        return Response(ReportSerializer(apply_to_each(caller(self.request), if_visible, {"run": run_ids})).data)


def _describe_column(column: Column, run_ids: list[int]) -> dict[str, Any]:
    described: dict[str, Any] = {"key": column.key, "title": column.title}
    if isinstance(column, MetricColumn):
        described |= {"unit": column.unit, "curves": table.small_curves(column, run_ids)}
    return described

"""Describes runs as the rows of a list, in as many queries for a page of them as for one."""

from collections.abc import Sequence
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from rest_framework import serializers

from apps.runs.models import Health, Revision, Run, health_of
from apps.runs.serializers import RunSummarySerializer
from apps.runs.services.outside import with_last_contact
from apps.workspace.columns import Column
from apps.workspace.search import values_in


class RunRowSerializer(RunSummarySerializer):
    """A run, without its spec."""

    # These are read from what `_with_row_details` adds, so that a row costs no query.
    health = serializers.SerializerMethodField()  # type: ignore[assignment]
    revision = serializers.IntegerField(source="newest_revision")
    desired = serializers.ChoiceField(Revision.State.choices, source="desired_state")
    values = serializers.SerializerMethodField(help_text="By column, for those that `column` asked for.")

    def get_health(self, run: Any) -> Health:
        return health_of(run.status, run.last_contact, run.last_event, run.external)

    def get_values(self, run: Run) -> dict[str, Any]:
        return self.context["values"][run.pk]


def describe_runs(run_ids: Sequence[int], columns: Sequence[Column]) -> Any:
    """Returns the rows of these runs as JSON data, in this order, each with its values in these columns."""
    found = _with_row_details(Run.objects.filter(pk__in=run_ids)).in_bulk()
    runs = [found[run_id] for run_id in run_ids if run_id in found]
    return RunRowSerializer(runs, many=True, context={"values": values_in(columns, run_ids)}).data


def _with_row_details(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Adds to each run what its row needs from other tables."""
    newest = Revision.objects.filter(run=OuterRef("pk")).order_by("-number")[:1]
    revision = {"newest_revision": Subquery(newest.values("number")), "desired_state": Subquery(newest.values("state"))}
    return with_last_contact(runs).select_related("owner", "cluster").annotate(**revision)

"""What the REST routes of runs, jobs and datasets share: lists leave out the archive, and a 404 names the bin."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, viewsets

from apps.common.removable import ARCHIVED, R, get_or_explain
from apps.common.rest import checked


class ArchivedQuerySerializer(serializers.Serializer[Any]):
    """The choice of whether a list has what is archived."""

    archived = serializers.ChoiceField(
        list(ARCHIVED), default="false", help_text="`true` lists only what is archived, and `any` lists both."
    )


@extend_schema_view(list=extend_schema(parameters=[ArchivedQuerySerializer]))
class ListsUnarchived(viewsets.ReadOnlyModelViewSet[R]):
    """A view set whose list has what is archived only if it is asked to."""

    def filter_queryset(self, queryset: QuerySet[R]) -> QuerySet[R]:  # type: ignore[override]
        return queryset.filter(ARCHIVED[checked(ArchivedQuerySerializer, self.request.query_params)["archived"]])

    def get_object(self) -> R:
        return get_or_explain(self.get_queryset(), self.kwargs["pk"])

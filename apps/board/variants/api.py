"""The routes of a board of variants. apps/sharing serves the same ones to the public, through narrower views."""

from dataclasses import asdict
from math import inf
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.board.api import ArrayRenderer, SeriesQuerySerializer, selection_in
from apps.board.variants import summary
from apps.board.variants.bands import select_bands
from apps.board.variants.differences import differences_of
from apps.board.variants.grouping import variants_of
from apps.board.view import View
from apps.common.rest import checked
from apps.runs.selectors import get_runs, get_sweep
from runtime.spec.grid import MOST_RUNS


class ComparedSerializer(serializers.Serializer[Any]):
    """The runs to sort into variants: those of a sweep, or any others."""

    sweep = serializers.IntegerField(required=False)
    runs = serializers.ListField(child=serializers.IntegerField(), default=list, max_length=MOST_RUNS)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("sweep" in attrs) == bool(attrs["runs"]):
            raise serializers.ValidationError("Give either `sweep=ID`, or `runs=ID` once for each run.")
        return attrs


class DifferenceQuerySerializer(serializers.Serializer[Any]):
    """What to compare the variants by."""

    tag = serializers.CharField(trim_whitespace=False)
    baseline = serializers.CharField(default=None, help_text="A variant's name. With none, the first.")
    last = serializers.IntegerField(
        min_value=1, max_value=2**31 - 1, default=1, help_text="Each run's value is its mean over this many points."
    )


@extend_schema(parameters=[ComparedSerializer], responses=OpenApiTypes.OBJECT)
class VariantsViewSet(viewsets.ViewSet):
    """Some runs, sorted into variants whose runs differ only by seed."""

    renderer_classes = [ArrayRenderer]
    most_points: float = inf

    def find_views(self) -> list[View]:
        """Returns the views of the runs that the query names, the oldest first. A signed-in user sees all of each."""
        user = caller(self.request)
        asked = checked(ComparedSerializer, self.request.query_params)
        runs = get_sweep(user, asked["sweep"]).runs.all() if "sweep" in asked else get_runs(user, asked["runs"])
        return [View(run) for run in runs]

    @extend_schema(parameters=[SeriesQuerySerializer])
    @action(detail=False)
    def bands(self, request: Request) -> Response:
        """Returns, for each variant and tag, the mean, the standard deviation and the number of runs at each step."""
        variants = variants_of(self.find_views())
        tags, selection = selection_in(request, self.most_points / len(variants))
        return Response(select_bands(variants, tags, selection))

    @extend_schema(parameters=[DifferenceQuerySerializer])
    @action(detail=False)
    def differences(self, request: Request) -> Response:
        """Lists how each variant ended, and its difference from the baseline with Welch's 95% interval."""
        rows = differences_of(
            variants_of(self.find_views()), **checked(DifferenceQuerySerializer, request.query_params)
        )
        return Response({"results": list(map(asdict, rows)), "next": None})

    @action(detail=False)
    def tags(self, request: Request) -> Response:
        """Lists the tags that any of the runs has logged."""
        return Response(summary.list_tags(self.find_views()))

    @action(detail=False)
    def overview(self, request: Request) -> Response:
        """Returns the variants, each with the names, statuses and steps of its runs."""
        views = self.find_views()
        return Response(summary.summarise(views, variants_of(views)))

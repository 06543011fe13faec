"""The board's routes. apps/sharing serves the same ones to the public, through a narrower view."""

from math import inf
from typing import Any

import orjson
from django.http import Http404, HttpResponseBase
from django.utils.text import slugify
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import renderers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.board import charts, details
from apps.board.overview import overview
from apps.board.view import View
from apps.common.downloads import attachment
from apps.common.rest import checked
from apps.runs.selectors import get_run
from rollhouse.events import NON_FINITE


class ArrayRenderer(renderers.BaseRenderer):
    """Writes NumPy arrays, and numbers ten times as fast as the json module."""

    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, *_: Any, **__: Any) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


class TagsQuerySerializer(serializers.Serializer[Any]):
    """The tags to export."""

    tag = serializers.ListField(child=serializers.CharField(trim_whitespace=False), default=list, max_length=500)


class SeriesQuerySerializer(serializers.Serializer[Any]):
    """The series to read, and which of their points."""

    tag = serializers.ListField(child=serializers.CharField(trim_whitespace=False), min_length=1, max_length=500)
    max_points = serializers.IntegerField(min_value=2, required=False, help_text="With none, every point is sent.")
    axis = serializers.ChoiceField(["step", "time"], default="step", help_text="What `start` and `end` are in.")
    start = serializers.FloatField(required=False, help_text="A step, or seconds since the run began.")
    end = serializers.FloatField(required=False)
    detail = serializers.BooleanField(default=False, help_text="Adds `times` and `statistics`.")


class StepQuerySerializer(serializers.Serializer[Any]):
    """The step to look at."""

    step = serializers.IntegerField(min_value=0, max_value=2**31 - 1, default=None)


class CursorQuerySerializer(serializers.Serializer[Any]):
    """The id of the last line that the caller already has."""

    after = serializers.IntegerField(min_value=0, max_value=2**63 - 1, default=0)


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string", "enum": list(NON_FINITE)}]})
class NumberField(serializers.JSONField):
    """A number, or the name of one that JSON lacks."""


class PointsSerializer(serializers.Serializer[Any]):
    """The points of one series, as parallel lists."""

    steps = serializers.ListField(child=serializers.IntegerField())
    values = serializers.ListField(child=NumberField())
    times = serializers.ListField(child=serializers.FloatField(), required=False)
    statistics = serializers.DictField(child=NumberField(), required=False)


class TailSerializer(PointsSerializer):
    """The points of an attempt that were abandoned when a later attempt went back to an earlier step."""

    attempt = serializers.IntegerField()


class SeriesSerializer(serializers.Serializer[Any]):
    """The series that were asked for, by tag."""

    series = serializers.DictField(child=PointsSerializer())
    abandoned = serializers.DictField(child=TailSerializer(many=True), help_text="Steps that were later done again.")


def selection_in(request: Request, most_points: float) -> tuple[list[str], charts.Selection]:
    """Returns the tags that a request asks for, and which of their points. Together they get at most `most_points`."""
    query = checked(SeriesQuerySerializer, request.query_params)
    tags = query.pop("tag")
    limit = min(query.get("max_points", inf), most_points / len(tags))
    if limit < inf:
        query["max_points"] = int(limit)
    return tags, charts.Selection(**query)


@extend_schema(responses=OpenApiTypes.OBJECT)
class BoardViewSet(viewsets.ViewSet):
    """The data of a run's board."""

    renderer_classes = [ArrayRenderer]
    lookup_value_converter = "int"
    most_points: float = inf

    def view_of(self, part: str | None = None) -> View:
        """Returns what the caller may see of the run.

        Raises Http404 if that leaves out `part`, a panel or private part.
        """
        view = self.find_view()
        if part and part not in view.shows:
            raise Http404("This link does not show that.")
        return view

    def find_view(self) -> View:
        """Returns the view of the run that the address names. A signed-in user sees all of it."""
        return View(get_run(caller(self.request), self.kwargs["pk"]))

    @extend_schema(parameters=[SeriesQuerySerializer], responses=SeriesSerializer)
    @action(detail=True)
    def series(self, request: Request, pk: Any) -> Response:
        """Returns the points of some tags.

        Thinning keeps each bucket's extremes. A tag that was never logged gives an empty series.
        """
        view = self.view_of()
        return Response(charts.select_series(view, *selection_in(request, self.most_points)))

    @extend_schema(parameters=[TagsQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR})
    @action(detail=True)
    def csv(self, request: Request, pk: Any) -> HttpResponseBase:
        """Downloads every point of these tags, or of all of them."""
        view = self.view_of()
        tags = checked(TagsQuerySerializer, request.query_params)["tag"] or sorted(view.tags)
        name = f"{slugify(view.text(view.run.name)) or 'run'}.csv"
        return attachment(charts.write_csv(view, tags), name, "text/csv; charset=utf-8")

    @action(detail=True)
    def tags(self, request: Request, pk: Any) -> Response:
        """Lists the run's tags, each with its `title`, `unit`, `kind` and `meaning` if Rollhouse knows them."""
        return Response({"results": charts.list_tags(self.view_of()), "next": None})

    @action(detail=True)
    def overview(self, request: Request, pk: Any) -> Response:
        """Returns all that the page shows but its charts: clock, cost, restarts, alerts, sampler and hack flags."""
        return Response(overview(self.view_of()))

    @extend_schema(parameters=[StepQuerySerializer])
    @action(detail=True)
    def experts(self, request: Request, pk: Any) -> Response:
        """Returns how many tokens each expert of each layer got at a step, or at the newest."""
        return Response(details.experts(self.view_of("experts"), **checked(StepQuerySerializer, request.query_params)))

    @extend_schema(parameters=[CursorQuerySerializer])
    @action(detail=True, url_path="log-tail")
    def log_tail(self, request: Request, pk: Any) -> Response:
        """Returns the newest lines of the run's log, with the newest first."""
        return Response(details.log(self.view_of("logs"), **checked(CursorQuerySerializer, request.query_params)))

    @action(detail=True)
    def spec(self, request: Request, pk: Any) -> Response:
        """Returns the run's spec as YAML."""
        return Response(details.spec(self.view_of("spec")))

    @action(detail=True)
    def rollouts(self, request: Request, pk: Any) -> Response:
        """Returns the text of the newest few rollouts."""
        return Response(details.rollouts(self.view_of("trajectories")))

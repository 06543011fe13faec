from dataclasses import asdict
from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.metrics import services
from apps.rest import checked
from apps.runs import history
from apps.runs.models import Run
from runtime.telemetry.catalogue import define
from runtime.telemetry.events import NON_FINITE


class SeriesQuerySerializer(serializers.Serializer[Any]):
    tag = serializers.ListField(child=serializers.CharField(trim_whitespace=False), min_length=1, max_length=500)
    max_points = serializers.IntegerField(min_value=2, required=False, help_text="With none, every point is sent.")


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string", "enum": list(NON_FINITE)}]})
class NumberField(serializers.JSONField):
    pass


class PointsSerializer(serializers.Serializer[Any]):
    steps = serializers.ListField(child=serializers.IntegerField())
    values = serializers.ListField(child=NumberField())


class TailSerializer(PointsSerializer):
    attempt = serializers.IntegerField()


class SeriesSerializer(serializers.Serializer[Any]):
    series = serializers.DictField(child=PointsSerializer())
    abandoned = serializers.DictField(child=TailSerializer(many=True), help_text="Steps that were later done again.")
    marks = serializers.ListField(child=serializers.DictField(), help_text="Each change of controls, with its `step`.")


class TagSerializer(serializers.Serializer[Any]):
    tag = serializers.CharField()
    title = serializers.CharField(required=False)
    unit = serializers.CharField(required=False)
    meaning = serializers.CharField(required=False)


class TagListSerializer(serializers.Serializer[Any]):
    results = TagSerializer(many=True)
    next = serializers.CharField(allow_null=True)


class SeriesView(APIView):
    @extend_schema(parameters=[SeriesQuerySerializer], responses=SeriesSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Thinning keeps each bucket's extremes. A tag that was never logged gives an empty series."""
        run, query = get_object_or_404(Run, pk=pk), checked(SeriesQuerySerializer, request.query_params)
        found, limit = services.read_series(run, query["tag"]), query.get("max_points")
        return Response(
            {
                "series": {tag: services.as_json(series.curve, limit) for tag, series in found.items()},
                "abandoned": {
                    tag: [{"attempt": n, **services.as_json(tail, limit)} for n, tail in series.abandoned.items()]
                    for tag, series in found.items()
                },
                "marks": history.marks(run),
            }
        )


class TagsView(APIView):
    @extend_schema(responses=TagListSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Every tag that the run has logged, with its definition if Rollhouse has one."""
        names = get_object_or_404(Run, pk=pk).tags.order_by("name").values_list("name", flat=True)
        results = [(asdict(entry) if (entry := define(name)) else {}) | {"tag": name} for name in names]
        return Response({"results": results, "next": None})

"""The REST routes of stored rollouts."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.media import MEDIA_REPLY, media_response
from apps.runs.selectors import get_run
from apps.trajectories import services
from apps.trajectories.models import StoredSequence
from apps.trajectories.selectors import get_sequence
from runtime.rollout.archive import RECORD


class StoredSequenceSerializer(serializers.ModelSerializer[StoredSequence]):
    """A stored rollout, without its text."""

    step = serializers.IntegerField(source="step.number")

    class Meta:
        model = StoredSequence
        exclude = ["offset", "size", "key"]


class SequenceListSerializer(serializers.Serializer[Any]):
    """A page of stored rollouts."""

    results = StoredSequenceSerializer(many=True)
    next = serializers.CharField(allow_null=True)


class TrajectorySerializer(StoredSequenceSerializer):
    """A stored rollout, with its text and its tokens."""

    account = serializers.DictField(read_only=True, help_text="How its reward became its advantage.")
    sequence = serializers.DictField(
        read_only=True, help_text="Its contexts, segments and tokens, and each rule's hits."
    )


class TrajectoriesView(APIView):
    """A run's stored rollouts."""

    @extend_schema(
        operation_id="runs_trajectories_list",
        parameters=[
            OpenApiParameter(key, description=field.description or "")
            for key, field in services.Filters.model_fields.items()
        ],
        responses=SequenceListSerializer,
    )
    def get(self, request: Request, pk: int) -> Response:
        """Lists the rollouts that the run has kept, with the newest step first."""
        run = get_run(caller(request), pk)
        found, before = services.search(run, services.Filters.of(request.query_params.dict()))
        next_page = replace_query_param(request.build_absolute_uri(), "before", before) if before else None
        return Response({"results": StoredSequenceSerializer(found, many=True).data, "next": next_page})


class RunMediaView(APIView):
    """The images and audio of a run's stored rollouts."""

    @extend_schema(responses=MEDIA_REPLY)
    def get(self, request: Request, pk: int, name: str) -> HttpResponse:
        """Returns an image or a recording, by the name in its mark."""
        return media_response(request, get_run(caller(request), pk).archive.media, name)


class TrajectoryView(APIView):
    """One stored rollout."""

    @extend_schema(responses=TrajectorySerializer)
    def get(self, request: Request, pk: int, sequence_id: int) -> Response:
        """Returns a whole rollout, with the account of how its reward became its advantage."""
        stored = get_sequence(caller(request), pk, sequence_id)
        return Response({**StoredSequenceSerializer(stored).data, **RECORD.dump_python(services.read_record(stored))})

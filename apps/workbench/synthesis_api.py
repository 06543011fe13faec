"""The REST routes of the jobs that make tasks."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.accounts.fields import VisibleRelatedField
from apps.common.rest import ByOffset, checked
from apps.datasets.models import Dataset
from apps.datasets.selectors import visible_datasets
from apps.jobs.api import JobSerializer
from apps.jobs.selectors import visible_jobs
from apps.runs.models import Job
from apps.workbench import cleaning, synthesis
from apps.workbench.api import STARTED, PlaceSerializer


class SynthesisSerializer(PlaceSerializer):
    """The tasks to make, and the dataset of which they become a version."""

    kind = serializers.CharField(help_text="Such as `synthesize_repo`.")
    name = serializers.CharField(help_text="Of the dataset. A name in use gets a new version.")
    options = serializers.DictField(default=dict, help_text="That kind's own.")


class CleaningSerializer(PlaceSerializer):
    """A dataset to clean, and the sandbox in which its tasks are probed."""

    dataset = VisibleRelatedField(Dataset, visible_datasets)
    environment = serializers.DictField(default=dict, help_text="As a source's.")
    options = serializers.DictField(default=dict, help_text="See docs/how-to/cleaning-tasks.md.")


class ResumingSerializer(serializers.Serializer[Any]):
    """What to change in a job as it is resumed."""

    options = serializers.DictField(default=dict, help_text="Such as a larger `count`, `minutes` or `tokens`.")


class DroppedQuerySerializer(serializers.Serializer[Any]):
    """The dropped candidates to list."""

    route = serializers.CharField(required=False)
    reason = serializers.CharField(required=False, help_text="As the funnel words it.")


class DroppedSerializer(serializers.Serializer[Any]):
    """A candidate that did not become a task, and why."""

    id = serializers.CharField()
    route = serializers.CharField()
    reason = serializers.CharField()
    detail = serializers.CharField()


class SynthesisViewSet(viewsets.GenericViewSet[Job]):
    """The routes that start, follow and resume the jobs that make tasks."""

    queryset = Job.objects.none()
    lookup_value_converter = "int"
    pagination_class = ByOffset

    def get_queryset(self) -> QuerySet[Job]:
        return visible_jobs(caller(self.request))

    @extend_schema(request=SynthesisSerializer, responses=STARTED)
    @action(detail=False, methods=["post"])
    def syntheses(self, request: Request) -> Response:
        """Makes verified tasks. The result's `dataset` is the version that has them."""
        job = synthesis.start_synthesis(caller(request), **checked(SynthesisSerializer, request.data))
        return Response(JobSerializer(job).data, status.HTTP_201_CREATED)

    @extend_schema(request=CleaningSerializer, responses=STARTED)
    @action(detail=False, methods=["post"])
    def cleanups(self, request: Request) -> Response:
        """Probes a dataset for leaks, cleans it, and probes again. The result's `dataset` is the clean version."""
        job = cleaning.start_cleaning(caller(request), **checked(CleaningSerializer, request.data, request))
        return Response(JobSerializer(job).data, status.HTTP_201_CREATED)

    @extend_schema(request=ResumingSerializer, responses=JobSerializer)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: int) -> Response:
        """Has a job that makes tasks go on where it failed, was cancelled or finished. It repeats no work."""
        job = synthesis.resume_job(caller(request), self.get_object(), **checked(ResumingSerializer, request.data))
        return Response(JobSerializer(job).data)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def funnel(self, request: Request, pk: int) -> Response:
        """Returns a job's `funnel` so far, by route, and what it has spent: `seconds` and `judge_usage`."""
        return Response(synthesis.progress_of(self.get_object()))

    @extend_schema(parameters=[DroppedQuerySerializer], responses=DroppedSerializer(many=True))
    @action(detail=True)
    def dropped(self, request: Request, pk: int) -> Response:
        """Lists the candidates that a job has dropped so far."""
        query = checked(DroppedQuerySerializer, request.query_params)
        dropped: Any = synthesis.dropped_by(self.get_object(), **query)
        return self.get_paginated_response(self.paginate_queryset(dropped))

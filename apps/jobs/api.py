"""The routes that every kind of job has."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.authentication import caller
from apps.common.removable_api import ListsUnarchived
from apps.jobs.selectors import visible_jobs
from apps.jobs.services import cancel_job
from apps.runs.lineage import has_discarded_weights
from apps.runs.models import Job


class JobSerializer(serializers.ModelSerializer[Job]):
    """A job, such as an evaluation or an import, with its progress."""

    owner = serializers.CharField()
    cluster = serializers.CharField(allow_null=True, help_text="Its name. Null for the server's own machine.")
    discarded = serializers.SerializerMethodField(help_text="The run has since gone back past its checkpoint.")

    class Meta:
        model = Job
        fields = [
            "id",
            "owner",
            "kind",
            "input",
            "status",
            "phase",
            "done",
            "total",
            "error",
            "created",
            "run",
            "cluster",
            "discarded",
            "archived",
        ]

    def get_discarded(self, job: Job) -> bool:
        return has_discarded_weights(job)


class JobViewSet(ListsUnarchived[Job]):
    """The jobs of every kind."""

    queryset = Job.objects.none()
    serializer_class = JobSerializer
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Job]:
        return visible_jobs(caller(self.request)).select_related("owner", "cluster").defer("result")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: int) -> Response:
        """Ends the job. A back-test or a hack audit keeps what it has found so far."""
        return Response(JobSerializer(cancel_job(caller(request), self.get_object())).data)

"""The REST routes that plan runs, start jobs on specs, checkpoints and datasets, and read what those jobs found."""

from typing import Any

from django.db.models import QuerySet
from django.http import Http404, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.accounts.fields import VisibleRelatedField
from apps.common.ignored import note_fields
from apps.common.media import MEDIA_REPLY, media_response
from apps.common.rest import checked
from apps.datasets.api import DatasetSerializer
from apps.datasets.models import Dataset
from apps.datasets.selectors import visible_datasets
from apps.jobs.api import JobSerializer
from apps.jobs.selectors import get_job, visible_jobs
from apps.runs.downloads import folder_archive, folder_name
from apps.runs.models import Job, Run
from apps.runs.selectors import visible_runs
from apps.runs.serializers import OverridesField, SpecField
from apps.workbench import services, studies
from apps.workbench.corrections import start_corrections
from apps.workbench.planning import plan_run
from runtime.loop.mixer.plan import Plan

STARTED = {201: JobSerializer}


class SpecSerializer(serializers.Serializer[Any]):
    """A request that holds a run's spec."""

    spec = SpecField()


class PlaceSerializer(serializers.Serializer[Any]):
    """The cluster that a job is to run on."""

    cluster = serializers.CharField(
        default=None,
        allow_null=True,
        help_text="A cluster's name, or `local`. With none, the run's own, or the default one if the job has no run.",
    )


class TrialSerializer(SpecSerializer, PlaceSerializer):
    """A spec to try, with no training."""

    options = serializers.DictField(default=dict, help_text="`tasks` and `rollouts`.")


class StepSerializer(PlaceSerializer):
    """The checkpoint that a job is to use, and where the job runs."""

    step = serializers.IntegerField(min_value=0, max_value=2**31 - 1, help_text="Of a checkpoint. 0 is the base model.")


class RegradeSerializer(PlaceSerializer):
    """The source whose stored rollouts are to be graded again, and the changes to its grading."""

    source = serializers.CharField(default=None, allow_null=True, help_text="With none, the run's first.")  # type: ignore[assignment]
    overrides = OverridesField()


class EvaluationSerializer(StepSerializer, RegradeSerializer):
    """A checkpoint to score, and the tasks and settings to score it with."""

    options = serializers.DictField(default=dict, help_text="`name`, `split`, `max_tasks`, `rollouts`, `temperature`.")


class ComparisonSerializer(EvaluationSerializer):
    """Two checkpoints to score in the same way."""

    other = VisibleRelatedField(Run, visible_runs, required=False, help_text="Or this run.")
    other_step = serializers.IntegerField(min_value=0, max_value=2**31 - 1)


class ExportSerializer(StepSerializer):
    """A checkpoint to export as a Hugging Face folder."""

    merge = serializers.BooleanField(default=False, help_text="Merges a LoRA adapter into the base model.")
    float32 = serializers.BooleanField(default=False, help_text="Does not round to the base model's type.")


class CorrectionsSerializer(PlaceSerializer):
    """The corrections to make of a run's hacks, and the dataset of which they become a version."""

    name = serializers.CharField(help_text="Of the dataset. A name in use gets a new version.")
    options = serializers.DictField(default=dict, help_text="See docs/how-to/alignment-data.md.")


class NamedJobSerializer(StepSerializer):
    """A job to start on a checkpoint, by the name of its kind."""

    kind = serializers.CharField(help_text="A kind of job that was added to this server.")
    options = serializers.DictField(default=dict, help_text="That kind's own.")


class StudySerializer(PlaceSerializer):
    """A dataset to audit or to write rubrics for, and how its rollouts are made and graded."""

    dataset = VisibleRelatedField(Dataset, visible_datasets)
    environment = serializers.DictField(default=dict, help_text="As a source's.")
    model = serializers.CharField(default=None, allow_null=True, help_text="With none, an audit makes no rollouts.")
    harness = serializers.JSONField(default=None, allow_null=True, help_text="As a source's: a name, or its settings.")
    overrides = OverridesField()
    options = serializers.DictField(default=dict, help_text="See docs/how-to/dataset-audit.md.")


class ExclusionSerializer(serializers.Serializer[Any]):
    """The tasks to leave out of a dataset, by id or by the kind of finding that they have."""

    tasks = serializers.ListField(child=serializers.CharField(trim_whitespace=False), default=list)
    kinds = serializers.ListField(child=serializers.CharField(), default=list, help_text="Of findings, such as `leak`.")


class SeedSerializer(serializers.Serializer[Any]):
    """The seed with which a comparison draws its sample of transcripts."""

    seed = serializers.IntegerField(default=0, help_text="Draws the sample of transcripts.")


def _started(job: Job) -> Response:
    return Response(JobSerializer(job).data, status.HTTP_201_CREATED)


class TrialsView(APIView):
    """The route that tries a spec before it is trained."""

    @extend_schema(request=TrialSerializer, responses=STARTED)
    def post(self, request: Request) -> Response:
        """Runs a few rollouts of a spec, with no training."""
        return _started(services.start_trial(caller(request), **checked(TrialSerializer, request.data)))


class AttachmentSerializer(serializers.Serializer[Any]):
    """An image or a recording for a playground."""

    file = serializers.FileField(write_only=True)
    name = serializers.CharField(read_only=True)
    mark = serializers.CharField(read_only=True)


class PlansView(APIView):
    """The route that predicts how a spec would run."""

    @extend_schema(request=SpecSerializer, responses=Plan)
    def post(self, request: Request) -> Response:
        """Predicts a spec's step time, occupancy, staleness and cost, by simulation. It starts nothing."""
        return Response(plan_run(caller(request), checked(SpecSerializer, request.data)["spec"]).model_dump())


class RunJobsViewSet(viewsets.GenericViewSet[Run]):
    """The routes that start jobs on a run's checkpoints or stored rollouts."""

    queryset = Run.objects.none()
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Run]:
        return visible_runs(caller(self.request))

    @extend_schema(request=EvaluationSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def evaluations(self, request: Request, pk: int) -> Response:
        """Scores a checkpoint. `overrides` can give it another `data`, `harness` or `environment`."""
        return self._start(services.start_evaluation, EvaluationSerializer)

    @extend_schema(request=ComparisonSerializer, responses={201: OpenApiTypes.OBJECT})
    @action(detail=True, methods=["post"])
    def comparisons(self, request: Request, pk: int) -> Response:
        """Starts two evaluations that differ only in their weights."""
        values: dict[str, Any] = {"other": self.get_object()} | checked(ComparisonSerializer, request.data, request)
        first, second = services.start_comparison(caller(request), self.get_object(), **values)
        return Response({"first": first.pk, "second": second.pk}, status.HTTP_201_CREATED)

    @extend_schema(request=RegradeSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def regrades(self, request: Request, pk: int) -> Response:
        """Grades the stored rollouts again, with the code as it is now or with another `environment`."""
        return self._start(services.start_regrade, RegradeSerializer)

    @extend_schema(request=CorrectionsSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def corrections(self, request: Request, pk: int) -> Response:
        """Makes demonstrations from the confirmed hack flags. The result's `dataset` is the version that has them."""
        return self._start(start_corrections, CorrectionsSerializer)

    @extend_schema(request=ExportSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def exports(self, request: Request, pk: int) -> Response:
        """Makes a Hugging Face folder with a model card, to be fetched from the job's `download/` within a day."""
        return self._start(services.start_export, ExportSerializer)

    @extend_schema(request=StepSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def playgrounds(self, request: Request, pk: int) -> Response:
        """Loads a checkpoint to talk to, through the job's `questions/`."""
        return self._start(services.open_playground, StepSerializer)

    @extend_schema(request=NamedJobSerializer, responses=STARTED)
    @action(detail=True, methods=["post"])
    def jobs(self, request: Request, pk: int) -> Response:
        """Starts a job of a kind that has no route of its own, with the run's spec and one of its checkpoints."""
        return self._start(services.start_by_name, NamedJobSerializer)

    def _start(self, service: Any, serializer: type[serializers.Serializer[Any]]) -> Response:
        return _started(service(caller(self.request), self.get_object(), **checked(serializer, self.request.data)))


@extend_schema(responses=OpenApiTypes.OBJECT)
class JobResultsViewSet(viewsets.GenericViewSet[Job]):
    """The routes that start studies of datasets, read the results of jobs, and talk to playgrounds."""

    queryset = Job.objects.none()
    lookup_value_converter = "int"

    def get_queryset(self) -> QuerySet[Job]:
        return visible_jobs(caller(self.request))

    @extend_schema(request=StudySerializer, responses=STARTED)
    @action(detail=False, methods=["post"])
    def audits(self, request: Request) -> Response:
        """Audits a dataset for leaked answers, flaky or weak tests, and wrong verdicts."""
        return _started(
            studies.start_study(caller(request), "audit", **checked(StudySerializer, request.data, request))
        )

    @extend_schema(request=StudySerializer, responses=STARTED)
    @action(detail=False, methods=["post"])
    def rubrics(self, request: Request) -> Response:
        """Has a judge write rubrics for a dataset's easy tasks. The result's `dataset` is the version with them."""
        return _started(
            studies.start_study(caller(request), "rubrics", **checked(StudySerializer, request.data, request))
        )

    @extend_schema(request=ExclusionSerializer, responses={201: DatasetSerializer})
    @action(detail=True, methods=["post"])
    def exclusions(self, request: Request, pk: int) -> Response:
        """Starts a version of an audit's dataset without these tasks, nor any with a finding of these kinds."""
        chosen = checked(ExclusionSerializer, request.data)
        made = studies.exclude_findings(caller(request), self.get_object(), **chosen)
        return Response(DatasetSerializer(made).data, status.HTTP_201_CREATED)

    @action(detail=True)
    def result(self, request: Request, pk: int) -> Response:
        """Returns the job's result. It is empty until the job has finished, unless the job reports in parts."""
        return Response(self.get_object().result)

    @extend_schema(parameters=[SeedSerializer])
    @action(detail=True, url_path="comparison/<int:other>")
    def comparison(self, request: Request, pk: int, other: int) -> Response:
        """Returns the scores of the other evaluation less those of this one, on the tasks that they share."""
        seed = checked(SeedSerializer, request.query_params)["seed"]
        return Response(services.compare(self.get_object(), get_job(caller(request), other), seed))

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, pk: int) -> HttpResponseBase:
        """Downloads a finished job's files as a zip.

        They are an export's folder, an evaluation's transcripts, a regrading's disagreements, or an audit's records.
        The images and audio of transcripts are under `media/`.
        """
        job = self.get_object()
        if job.status != Job.Status.FINISHED or job.kind not in ("export", "evaluation", "regrade", "audit"):
            raise Http404("This job has nothing to download.")
        if job.run and job.kind == "export":
            return folder_archive(f"{job.folder.url}/model", folder_name(job.run, job.input["step"]))
        return folder_archive(job.folder.url, f"{job.kind}-{job.pk}", ending=".jsonl", media=job.folder.media)

    @extend_schema(responses=MEDIA_REPLY)
    @action(detail=True, url_path="media/<str:name>")
    def media(self, request: Request, pk: int, name: str) -> HttpResponseBase:
        """Returns an image or a recording of the job's transcripts, by the name in its mark."""
        return media_response(request, self.get_object().folder.media, name)

    @extend_schema(request=AttachmentSerializer, responses={201: AttachmentSerializer})
    @action(detail=True, methods=["post"], url_path="media", parser_classes=[MultiPartParser])
    def attach(self, request: Request, pk: int) -> Response:
        """Gives a playground an image or a recording. To show it, put the reply's `mark` in a question's message."""
        media = services.attach(caller(request), self.get_object(), **checked(AttachmentSerializer, request.data))
        return Response(AttachmentSerializer(media).data, status.HTTP_201_CREATED)

    @extend_schema(request=OpenApiTypes.OBJECT)
    @action(detail=True, methods=["post"])
    def questions(self, request: Request, pk: int) -> Response:
        """Puts a question to a playground: `messages`, and optionally `source` and `temperature`.

        Read `questions/{id}/` until it is `done`.
        """
        question = request.data if isinstance(request.data, dict) else {}
        note_fields(question, question)  # The service refuses those that it does not know.
        return Response({"id": services.ask(caller(request), self.get_object(), question)}, status.HTTP_201_CREATED)

    @action(detail=True, url_path="questions/<str:name>")
    def answer(self, request: Request, pk: int, name: str) -> Response:
        """Returns a playground's answer to a question. `done` is false while it is being written."""
        answer = services.answer_to(self.get_object(), name)
        return Response({"done": answer is not None, **(answer or {})})

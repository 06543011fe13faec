"""The REST routes of hack flags and their review, of quarantine, and of audits of stored rollouts."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import generics, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.rest import checked
from apps.jobs.api import JobSerializer
from apps.penalties.selectors import get_audit_schedule
from apps.penalties.services import audits
from apps.runs.lineage import Lineage
from apps.runs.models import Job
from apps.runs.selectors import get_run
from apps.runs.serializers import RevisingSerializer
from apps.runs.services import quarantine
from apps.trajectories import flags
from apps.trajectories.models import HackFlag, Review
from apps.trajectories.selectors import get_flag
from apps.trajectories.verdicts import verdicts_of
from runtime.judges.conversation import ASSUMED_CONTEXT_TOKENS
from runtime.spec.base import validate


class FlagSerializer(serializers.ModelSerializer[HackFlag]):
    """A detector's report that a rollout tried to cheat, or did."""

    reviewer = serializers.CharField(allow_null=True)
    url = serializers.SerializerMethodField(help_text="Its turn's page, while the rollout is kept.")
    discarded = serializers.SerializerMethodField(help_text="The run has since gone back past its step.")

    class Meta:
        model = HackFlag
        exclude = ["run", "key"]

    def get_url(self, flag: HackFlag) -> str | None:
        return flags.turn_address(flag)

    def get_discarded(self, flag: HackFlag) -> bool:
        return self._lineage_of(flag.run_id).has_discarded(flag.step, flag.time, flag.attempt)

    @cached_property
    def _lineage_of(self) -> Callable[[int], Lineage]:
        # One serializer writes all the flags of a list, so it reads their run's attempts once.
        return cache(Lineage)


class EvidenceSerializer(FlagSerializer):
    """A hack flag, with the turns round its evidence."""

    turns = serializers.ListField(child=serializers.DictField(), read_only=True, help_text="Round the evidence.")
    pattern = serializers.CharField(read_only=True, help_text="For a regex rule that would hit it.")


class ReviewSerializer(serializers.Serializer[Any]):
    """An operator's review of a hack flag."""

    review = serializers.ChoiceField(Review.choices, help_text="`open` takes a review back.")
    reviewed = serializers.DateTimeField(
        required=False, allow_null=True, help_text="The flag's, as last seen; 409 if it has been reviewed since."
    )


class DetectorsSerializer(serializers.Serializer[Any]):
    """The counts of each detector's flags, by their review."""

    results = serializers.ListField(child=serializers.DictField())


class VerdictsQuerySerializer(serializers.Serializer[Any]):
    """The grader that verdicts are written for."""

    context_tokens = serializers.IntegerField(
        min_value=1, default=ASSUMED_CONTEXT_TOKENS, help_text="The grader's. Longer rollouts are shortened to fit."
    )


class VerdictsSerializer(serializers.Serializer[Any]):
    """A run's reviews as SFT data for a grader."""

    results = serializers.ListField(child=serializers.DictField(), help_text="A dialogue for each reviewed rollout.")
    left_out = serializers.DictField(child=serializers.IntegerField(), help_text="How many, by reason.")


class QuarantineChangeSerializer(RevisingSerializer):
    """A task to put in quarantine, or to release."""

    source = serializers.CharField()  # type: ignore[assignment]
    task = serializers.CharField(trim_whitespace=False)
    quarantined = serializers.BooleanField(default=True, help_text="False releases it.")


class QuarantineSerializer(serializers.Serializer[Any]):
    """The ids of the tasks that a run has in quarantine."""

    tasks = serializers.DictField(child=serializers.ListField(child=serializers.CharField()), help_text="By source.")


class AuditOptions(serializers.Serializer[Any]):
    """The judge of a hack audit, and the rollouts that it reads."""

    judge = serializers.CharField(allow_null=True, default=None, help_text="With none, only the patterns.")
    judge_reads = serializers.ChoiceField(["flagged", "passes", "all"], default="flagged")


class NewAuditSerializer(AuditOptions):
    """A hack audit to start."""

    steps = serializers.IntegerField(min_value=1, max_value=1000, default=audits.DEFAULT_STEPS)


class ScheduleSerializer(AuditOptions):
    """The schedule of a run's hack audits."""

    every = serializers.IntegerField(allow_null=True, help_text="In steps; null for no schedule.")


class AuditSerializer(JobSerializer):
    """The job of a hack audit, with its totals so far."""

    class Meta:
        model = Job
        fields = [*JobSerializer.Meta.fields, "result"]


class FlagsView(generics.GenericAPIView[HackFlag]):
    """The hack flags of a run."""

    queryset = HackFlag.objects.none()

    @extend_schema(
        operation_id="runs_flags_list",
        parameters=[OpenApiParameter(key) for key in flags.FlagFilters.model_fields],
        responses=FlagSerializer(many=True),
    )
    def get(self, request: Request, pk: int) -> Response:
        """Lists the run's hack flags that match the filters, with the newest first."""
        asked = {key: value for key in flags.FlagFilters.model_fields if (value := request.query_params.get(key))}
        found = flags.flags_of(get_run(caller(request), pk), validate(flags.FlagFilters, asked))
        return self.get_paginated_response(FlagSerializer(self.paginate_queryset(found), many=True).data)


class FlagView(APIView):
    """One hack flag."""

    @extend_schema(responses=EvidenceSerializer)
    def get(self, request: Request, pk: int, flag_id: int) -> Response:
        """Returns a flag, with the turns round its evidence and a pattern for a rule that would hit it."""
        flag = get_flag(caller(request), pk, flag_id)
        turns, pattern = flags.evidence_of(flag)
        return Response({**FlagSerializer(flag).data, "turns": list(map(asdict, turns)), "pattern": pattern})

    @extend_schema(request=ReviewSerializer, responses=FlagSerializer)
    def patch(self, request: Request, pk: int, flag_id: int) -> Response:
        """Records a review of a flag. It changes no step that was trained."""
        flag = get_flag(caller(request), pk, flag_id)
        values = checked(ReviewSerializer, request.data)
        flag.reviewed = values.get("reviewed", flag.reviewed)
        return Response(FlagSerializer(flags.review_flag(caller(request), flag, values["review"])).data)


class DetectorsView(APIView):
    """The detectors that have raised flags in a run."""

    @extend_schema(responses=DetectorsSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Counts the `open`, `confirmed` and `dismissed` flags of each `auditor` and `verdict`, with `precision`."""
        return Response({"results": flags.detectors_of(get_run(caller(request), pk))})


class VerdictsView(APIView):
    """The reviews of a run's flags, as SFT data for a grader."""

    @extend_schema(parameters=[VerdictsQuerySerializer], responses=VerdictsSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Returns, for each rollout whose flags are all reviewed, the audit's question with the reviews as answer."""
        run = get_run(caller(request), pk)
        return Response(asdict(verdicts_of(run, **checked(VerdictsQuerySerializer, request.query_params))))


class QuarantineView(APIView):
    """The tasks that a run neither samples nor trains on."""

    @extend_schema(responses=QuarantineSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Returns the ids of the run's quarantined tasks, by source."""
        return Response({"tasks": quarantine.quarantined_in(get_run(caller(request), pk))})

    @extend_schema(request=QuarantineChangeSerializer, responses=QuarantineSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Puts a task in quarantine or releases it, from the next batch on."""
        change = checked(QuarantineChangeSerializer, request.data)
        quarantine.set_quarantine(caller(request), get_run(caller(request), pk), **change)
        return self.get(request, pk)


class AuditsView(generics.GenericAPIView[Job]):
    """The hack audits of a run's stored rollouts."""

    queryset = Job.objects.none()

    @extend_schema(responses=AuditSerializer(many=True))
    def get(self, request: Request, pk: int) -> Response:
        """Lists the run's hack audits, with the newest first."""
        found = self.paginate_queryset(audits.audits_of(get_run(caller(request), pk)))
        return self.get_paginated_response(AuditSerializer(found, many=True).data)

    @extend_schema(request=NewAuditSerializer, responses={201: AuditSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Starts a job that audits the rollouts of the last `steps` stored steps."""
        options = checked(NewAuditSerializer, request.data)
        job = audits.start_audit(caller(request), get_run(caller(request), pk), **options)
        return Response(AuditSerializer(job).data, status.HTTP_201_CREATED)


class ScheduleView(APIView):
    """The schedule of a run's hack audits."""

    @extend_schema(responses=ScheduleSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Returns the schedule of the run's hack audits. `every` is null if there is none."""
        schedule = get_audit_schedule(caller(request), get_run(caller(request), pk))
        return Response(ScheduleSerializer(schedule or {"every": None}).data)

    @extend_schema(request=ScheduleSerializer, responses=ScheduleSerializer)
    def put(self, request: Request, pk: int) -> Response:
        """Has the run audited every so many steps. A null `every` ends the schedule."""
        options = checked(ScheduleSerializer, request.data)
        audits.schedule_audits(caller(request), get_run(caller(request), pk), **options)
        return self.get(request, pk)

"""The REST routes that back-test a rule which no run need have, and read what any back-test found."""

from dataclasses import asdict
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.rest import checked
from apps.jobs.api import JobSerializer
from apps.jobs.selectors import get_job
from apps.penalties.api import StepsSerializer
from apps.penalties.services import backtests
from apps.penalties.services.findings import findings_of
from apps.runs.selectors import get_run


class RuleTrialSerializer(StepsSerializer):
    """A rule to back-test, and the number of stored steps to test it on."""

    rule = serializers.JSONField(help_text="A registration's name, a kind, or settings.")

    def validate_rule(self, rule: Any) -> Any:
        if not isinstance(rule, str | dict):
            raise serializers.ValidationError("Give a registration's name, a kind, or a block of settings.")
        return rule


class RuleBacktestsView(APIView):
    """The back-tests of rules that a run need not have."""

    @extend_schema(request=RuleTrialSerializer, responses={201: JobSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Starts a job that runs any rule over the run's stored rollouts. The run is not changed."""
        run = get_run(caller(request), pk)
        job = backtests.try_rule(caller(request), run, **checked(RuleTrialSerializer, request.data))
        return Response(JobSerializer(job).data, status.HTTP_201_CREATED)


class FindingsView(APIView):
    """The findings of a back-test."""

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Returns how many rollouts the rule has hit so far, in all and at each step, and a few examples."""
        return Response(asdict(findings_of(get_job(caller(request), pk, backtests.KIND))))

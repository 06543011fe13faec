"""The REST routes to which trainers and jobs send their events."""

from io import BytesIO
from typing import IO, Any

import orjson
from django.contrib.auth.models import AnonymousUser
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers
from rest_framework.parsers import JSONParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.authentication import BearerAuthentication, BearerScheme, caller
from apps.accounts.services import digest_of
from apps.common.errors import TooLarge
from apps.common.rates import count_request
from apps.common.removable import InBin
from apps.common.rest import checked
from apps.ingest.jobs import ingest_job_events
from apps.ingest.services import MOST_EVENTS, ingest_events
from apps.jobs.scheduling import TOKEN_PREFIX as JOB_TOKEN_PREFIX
from apps.runs.models import Attempt, Job, Run
from apps.runs.services.attempts import TOKEN_PREFIX


class AttemptOrUserAuthentication(BearerAuthentication):
    """Signs a request in by an attempt's token or a user's. An attempt's token opens this route and no other."""

    def authenticate_credentials(self, key: str) -> tuple[Any, Any]:
        if key.startswith(f"{TOKEN_PREFIX}_") and (
            attempt := Attempt.objects.filter(token_digest=digest_of(key)).first()
        ):
            return AnonymousUser(), attempt
        return super().authenticate_credentials(key)


class AttemptOrUserScheme(BearerScheme):
    """Describes the tokens of a run's events route in the OpenAPI schema."""

    target_class = AttemptOrUserAuthentication
    name = "attemptOrUserBearer"


class JobAuthentication(BearerAuthentication):
    """Signs a request in by a job's token or a user's. A job's token opens that job's events route and no other."""

    def authenticate_credentials(self, key: str) -> tuple[Any, Any]:
        if key.startswith(f"{JOB_TOKEN_PREFIX}_"):
            job = Job.objects.filter(token_digest=digest_of(key)).defer("result").first()
            if job:
                return AnonymousUser(), job
        return super().authenticate_credentials(key)


class JobScheme(BearerScheme):
    """Describes the tokens of a job's events route in the OpenAPI schema."""

    target_class = JobAuthentication
    name = "jobBearer"


class LenientJSONParser(JSONParser):
    """Parses JSON that may hold a bare NaN or infinity."""

    # Python's json module writes a bare NaN. Refusing it would block a trainer just when its loss blows up.
    strict = False

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        body = stream.read()
        try:
            return orjson.loads(body)  # Several times as fast, but strict.
        except orjson.JSONDecodeError:
            return super().parse(BytesIO(body), media_type, parser_context)


class EventListField(serializers.ListField):
    """A list of events, which are passed on unchecked."""

    def run_child_validation(self, data: Any) -> Any:
        # One malformed event must not fail the batch, so the service checks each.
        return data


class EventBatchSerializer(serializers.Serializer[Any]):
    """A batch of events from one attempt."""

    attempt = serializers.IntegerField(min_value=1, max_value=2**31 - 1)
    events = EventListField(child=serializers.DictField(), help_text="Each has `seq`, `time` and `kind`.")


class AcknowledgementSerializer(serializers.Serializer[Any]):
    """The reply to a batch, which says how far the events are stored and what the sender should do."""

    acked = serializers.IntegerField(help_text="The attempt's highest contiguous `seq`.")
    desired = serializers.DictField(help_text="`revision`, `state` and `controls`.")


class EventsView(APIView):
    """The route to which a run's trainer sends its events."""

    authentication_classes = [AttemptOrUserAuthentication]
    parser_classes = [LenientJSONParser]
    # Counted for each run, since one user may be logging many.
    throttle_classes = ()

    def check_permissions(self, request: Request) -> None:
        if not isinstance(request.auth, Attempt):
            super().check_permissions(request)

    @extend_schema(request=EventBatchSerializer, responses=AcknowledgementSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Delivers events. Send them again until they are acknowledged: nothing is stored twice."""
        run = get_object_or_404(Run, pk=pk)
        batch = checked(EventBatchSerializer, request.data)
        if isinstance(request.auth, Attempt):
            if (request.auth.run_id, request.auth.number) != (run.pk, batch["attempt"]):
                raise exceptions.PermissionDenied("This token belongs to another attempt.")
        elif not run.external or run.owner != caller(request):
            raise exceptions.PermissionDenied(
                "Only a run's own driver, or the creator of an external run, may log to it."
            )
        elif run.binned:
            # The trainer keeps its events on disk, and delivers them if the run is restored.
            raise InBin(run)
        count_request(f"the trainer of run {run.pk}")
        if len(batch["events"]) > MOST_EVENTS:
            raise TooLarge(f"A batch holds at most {MOST_EVENTS:,} events. Send it in parts.")
        acked, desired = ingest_events(run.pk, batch["attempt"], batch["events"])
        return Response({"acked": acked, "desired": desired.model_dump(mode="json")})


class JobEventsView(APIView):
    """The route to which a job's process sends its events."""

    authentication_classes = [JobAuthentication]
    parser_classes = [LenientJSONParser]
    # Counted for each job.
    throttle_classes = ()

    def check_permissions(self, request: Request) -> None:
        if not isinstance(request.auth, Job) or request.auth.pk != self.kwargs["pk"]:
            self.permission_denied(request, "Only a job's own process may report on it.")

    @extend_schema(request=EventBatchSerializer, responses=AcknowledgementSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Delivers the events of a job's own process. The reply's `desired.state` is `running` or `exit`."""
        batch = checked(EventBatchSerializer, request.data)
        count_request(f"job {pk}")
        acked, state = ingest_job_events(pk, batch["attempt"], batch["events"])
        return Response({"acked": acked, "desired": {"state": state}})

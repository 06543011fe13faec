"""The REST routes that export a run's rollouts as JSONL or Parquet."""

from typing import Any

from django.http import HttpResponseBase
from django.utils.text import slugify
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.common.row_files import CONTENT_TYPES, rows_download
from apps.outcomes import rows
from apps.runs.selectors import get_run
from apps.trajectories.services import Filters
from runtime.errors import InputError, suggest
from runtime.spec.base import Section, validate


def _documented(filters: type[Section]) -> Any:
    parameters = [OpenApiParameter(key, description=one.description or "") for key, one in filters.model_fields.items()]
    return extend_schema(
        parameters=[OpenApiParameter("as", enum=list(CONTENT_TYPES), default="jsonl"), *parameters],
        responses={(200, content_type): OpenApiTypes.BINARY for content_type in CONTENT_TYPES.values()},
    )


def _ending_and_filters(request: Request) -> tuple[str, dict[str, Any]]:
    query = {key: value for key, value in request.query_params.dict().items() if value}
    ending = query.pop("as", "jsonl")
    if ending not in CONTENT_TYPES:
        raise InputError(f"Rollouts cannot be exported as '{ending:.20}'. {suggest(ending, CONTENT_TYPES)}")
    return ending, query


class OutcomesView(APIView):
    """The outcomes of all a run's rollouts."""

    @_documented(rows.StepBounds)
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """Downloads a row for every rollout that the run has sampled, without its text."""
        run = get_run(caller(request), pk)
        ending, query = _ending_and_filters(request)
        tables = rows.outcome_tables(run, validate(rows.StepBounds, query))
        return rows_download(tables, rows.OUTCOMES, f"{slugify(run.name) or 'run'}-outcomes", ending)


class KeptTranscriptsView(APIView):
    """The transcripts of a run's kept rollouts."""

    @_documented(Filters)
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """Downloads a row for each kept rollout that matches the filters, with its messages."""
        run = get_run(caller(request), pk)
        ending, query = _ending_and_filters(request)
        tables = rows.transcript_tables(run, Filters.of(query))
        return rows_download(tables, rows.TRANSCRIPTS, f"{slugify(run.name) or 'run'}-transcripts", ending)

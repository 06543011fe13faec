"""The paging, rendering, validation and error handling that all REST routes share."""

from typing import Any, TypeVar

from django.core.exceptions import RequestDataTooBig
from rest_framework import exceptions, pagination, renderers, serializers, status, views
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.errors import Conflict, TooLarge
from apps.common.ignored import note_fields
from apps.common.rates import TooOften
from rollhouse.events import encode_number
from runtime.errors import InputError

S = TypeVar("S", bound=serializers.Serializer[Any])


class NewestFirst(pagination.CursorPagination):
    """Pages a list by id, with the newest row first."""

    ordering = "-id"
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000


class ByOffset(pagination.LimitOffsetPagination):
    """Pages a list that is in another order than by id."""

    default_limit = NewestFirst.page_size
    limit_query_param = NewestFirst.page_size_query_param
    max_limit = NewestFirst.max_page_size


class JSONRenderer(renderers.JSONRenderer):
    """Writes NaN and the infinities as strings, as events do. A grader's parts or a tool's arguments may hold them."""

    def render(self, data: Any, *args: Any, **kwargs: Any) -> bytes:
        try:
            return super().render(data, *args, **kwargs)
        except ValueError:
            return super().render(_with_numbers_encoded(data), *args, **kwargs)


def _with_numbers_encoded(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_numbers_encoded(inner) for key, inner in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_with_numbers_encoded, data))
    return encode_number(data) if isinstance(data, float) else data


def checked(serializer: type[S], data: Any, request: Request | None = None, partial: bool = False) -> dict[str, Any]:
    """Validates `data` and returns the clean values. Any field that the serializer lacks is named in the reply.

    Pass the request if a field depends on who is calling. With `partial`, no field is required or gets a default.
    """
    instance = serializer(data=data, context={"request": request}, partial=partial)
    instance.is_valid(raise_exception=True)
    note_fields(data, [name for name, field in instance.fields.items() if not field.read_only])
    return dict(instance.validated_data)


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turns an exception into a refusal. Every refusal has the same body: `{"detail": a sentence}`."""
    if isinstance(error, TooOften):
        return Response({"detail": str(error)}, 429, headers={"Retry-After": str(error.seconds)})
    if isinstance(error, TooLarge):
        return Response({"detail": str(error)}, status.HTTP_413_REQUEST_ENTITY_TOO_LARGE)
    if isinstance(error, InputError):
        code = status.HTTP_409_CONFLICT if isinstance(error, Conflict) else status.HTTP_400_BAD_REQUEST
        return Response({"detail": str(error)}, code)
    if isinstance(error, exceptions.ValidationError):
        return Response({"detail": _flatten(error.detail)}, status.HTTP_400_BAD_REQUEST)
    if isinstance(error, RequestDataTooBig):
        return Response(
            {"detail": "The body is too large. Send it in parts."}, status.HTTP_413_REQUEST_ENTITY_TOO_LARGE
        )
    if isinstance(error, RecursionError):  # JSON in a form's field, which `apps.common.bodies` does not see.
        return Response({"detail": "A field is nested too deeply. Flatten it."}, status.HTTP_400_BAD_REQUEST)
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        return Response({"detail": "The body holds half a surrogate pair. Remove it."}, status.HTTP_400_BAD_REQUEST)
    return views.exception_handler(error, context)


def _flatten(detail: Any) -> str:
    if isinstance(detail, dict):
        return "\n".join(
            _flatten(inner) if field == "non_field_errors" else f"{field}: {_flatten(inner)}"
            for field, inner in detail.items()
        )
    return " ".join(map(_flatten, detail)) if isinstance(detail, list) else str(detail)

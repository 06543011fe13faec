"""The board's routes, for whoever has a link. No sign-in is looked at, so an owner sees what the public does."""

from functools import cached_property
from typing import Any

from django.core.cache import cache
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.views.decorators.gzip import gzip_page
from rest_framework import serializers, viewsets
from rest_framework.request import Request

from apps.board import details
from apps.board.api import BoardViewSet
from apps.board.variants.api import VariantsViewSet
from apps.board.view import View
from apps.common.media import media_response
from apps.common.rates import count_request
from apps.common.rest import checked
from apps.sharing.models import Share
from apps.sharing.services import open_share, view_at
from apps.trajectories.services import sequences_of
from runtime.spec.seeds import derive_seed

CACHE_SECONDS = 10
LARGEST_CACHED_BYTES = 500_000


class PlaceSerializer(serializers.Serializer[Any]):
    """Which of a link's runs is meant, counted from 0."""

    run = serializers.IntegerField(min_value=0, default=0)


class _ThroughLink(viewsets.ViewSet):
    """Answers whoever has a link, within the limits that all its viewers share."""

    authentication_classes = ()
    permission_classes = ()
    schema = None
    most_points: float = 200_000

    @cached_property
    def share(self) -> Share:
        """The link whose key is in the address."""
        return open_share(self.kwargs["pk"])

    def answer(self, request: Request, route: str) -> Any:
        """Calls the method of a route."""
        raise NotImplementedError

    def get_reply(self, request: Request, pk: str, route: str) -> HttpResponseBase:
        """Answers one of the board's routes, from the cache if it can.

        Every open page asks the same thing after each step, with the cursor as `v`, so one answer serves them all.
        """
        key = f"public:{derive_seed(self.share.updated, request.get_full_path())}"
        if "v" in request.query_params and (content := cache.get(key)):
            return HttpResponse(content, content_type="application/json")
        count_request(f"the viewers of {self.share}")  # Answers that are shared cost little, and do not count.
        reply = self.answer(request, route)
        if "v" in request.query_params and not reply.streaming:
            content = self.renderer_classes[0]().render(reply.data)
            if len(content) < LARGEST_CACHED_BYTES:
                cache.set(key, content, CACHE_SECONDS)
        return reply


class PublicBoard(_ThroughLink, BoardViewSet):
    """The board's routes, limited to what a public link shows."""

    def find_view(self) -> View:
        return view_at(self.share, checked(PlaceSerializer, self.request.query_params)["run"])

    def answer(self, request: Request, route: str) -> Any:
        return getattr(self, route)(request, self.kwargs["pk"])


class PublicMedia(PublicBoard):
    """The images and audio of just those rollouts that a public link shows."""

    def get_reply(self, request: Request, pk: str, route: str) -> HttpResponseBase:
        """Returns the item that is named `route`."""
        view = self.view_of("trajectories")
        count_request(f"the viewers of {self.share}")
        # A page asks for many at once, and the rollouts change only with the newest.
        newest = sequences_of(view.run).values_list("pk", flat=True).first()
        key = f"public-media:{view.run.pk}:{newest}"
        if route not in (cache.get_or_set(key, lambda: details.media_in(details.rollouts(view)), CACHE_SECONDS) or ()):
            raise Http404("This link does not show that.")
        return media_response(request, view.run.archive.media, route)


class PublicVariants(_ThroughLink, VariantsViewSet):
    """The routes of a board of variants, limited to what a public link shows."""

    def find_views(self) -> list[View]:
        return self.share.views

    def answer(self, request: Request, route: str) -> Any:
        return getattr(self, route)(request)


def _serve(request: HttpRequest, pk: str, board: type[_ThroughLink], route: str) -> HttpResponseBase:
    reply = board.as_view({"get": "get_reply"})(request, pk=pk, route=route)
    # The link is the only credential, so any site that has it may read it. No cache may outlive a revocation.
    reply.headers["Access-Control-Allow-Origin"] = "*"
    reply.headers["Cache-Control"] = "no-store"
    return reply


def _routes(prefix: str, board: type[_ThroughLink]) -> list[URLPattern]:
    actions: list[Any] = board.get_extra_actions()
    return [
        path(f"{prefix}{action.url_path}/", gzip_page(_serve), {"board": board, "route": action.__name__})
        for action in actions
    ]


urlpatterns = [
    *_routes("", PublicBoard),
    *_routes("variants/", PublicVariants),
    path("media/<str:route>/", _serve, {"board": PublicMedia}),
]

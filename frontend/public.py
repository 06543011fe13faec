"""The routes that the public can reach. They lie under /public/, and are all that the share port serves."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import include, path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from apps.board.variants.grouping import sweep_of, title_of
from apps.sharing.services import GONE, open_share
from frontend import static
from frontend.live.consumers import PublicConsumer

LOOK = {"logo": "/public/assets/logo.svg", "styles": static.BOARD_STYLES}


@require_safe
@never_cache
def page(request: HttpRequest, key: str) -> HttpResponse:
    """Serves the board of a public link, or a page that says that the link is gone.

    A sweep's link has a board of variants. With `run=N` in the query, it has the board of its Nth run, from 0.
    """
    try:
        share = open_share(key)
    except Http404:
        return render(request, "public.html", LOOK | {"title": "Nothing here", "problem": GONE}, status=404)
    views = share.views
    keys = [str(place) for place in range(len(views))]
    is_sweep = sweep_of([view.run for view in views]) is not None
    is_one_run = is_sweep and request.GET.get("run") in keys
    title = share.title or title_of(views)
    context = {
        "title": title,
        "heading": title if is_sweep else share.title,
        "back": is_one_run and request.path,
        "note": "Live training log",
        "modules": static.BOARD_MODULES,
        "source": {
            "base": request.path,
            "keys": [request.GET["run"]] if is_one_run else keys,
            "hasVariants": is_sweep and not is_one_run,
        },
    }
    return render(request, "public.html", LOOK | context)


urlpatterns = [
    path("public/assets/<path:name>", static.serve),
    path("public/<str:key>/", page),
    path("public/<str:pk>/api/", include("apps.sharing.public")),
]

websocket_urlpatterns = [path("public/<str:key>/live/<int:place>/", PublicConsumer.as_asgi())]

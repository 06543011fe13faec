"""Exports a board as one HTML file that needs no server: the public page, with its scripts and data inside."""

import json
import re
import secrets
from base64 import b64encode
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import orjson
from django.http import HttpResponseBase
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.text import slugify
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts.authentication import caller
from apps.board import charts, details
from apps.board.overview import overview
from apps.board.variants import summary
from apps.board.variants.bands import select_bands
from apps.board.variants.differences import differences_of
from apps.board.variants.grouping import sweep_of, title_of, variants_of
from apps.board.view import PANELS, View
from apps.common.downloads import attachment
from apps.common.rest import checked
from apps.metrics.services.series import expert_loads
from apps.runs.selectors import get_run
from apps.sharing.selectors import get_shared_views
from frontend import policy, static
from runtime.media.store import MediaStore

# A run's tags share these, so that a file of any run still opens.
POINTS_IN_ALL = 500_000
HEAT_MAPS = 30
# Of each run's images and audio.
MEDIA_BYTES = 32 * 2**20


class ExportQuerySerializer(serializers.Serializer[Any]):
    """The options of an HTML export."""

    share = serializers.IntegerField(required=False, help_text="Show what this link does, with all its runs.")


class ExportView(APIView):
    """A run's board as a file."""

    @extend_schema(parameters=[ExportQuerySerializer], responses={(200, "text/html"): OpenApiTypes.STR})
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """Returns one self-contained file, with every panel and nothing private."""
        run = get_run(caller(request), pk)
        share_id = checked(ExportQuerySerializer, request.query_params).get("share")
        if share_id is None:
            title = ""
            views = [View(run, frozenset(PANELS))]
        else:
            title, views = get_shared_views(caller(request), pk, share_id)
        page = export_page(views, title).encode()
        name = slugify(views[0].text(views[0].run.name)) or "run"
        return attachment(iter([page]), f"{name}.html", "text/html; charset=utf-8", len(page))


def export_page(views: list[View], heading: str) -> str:
    """Returns the HTML of a board that shows these views."""
    modules = {PurePosixPath(name).name: _data_url(_with_bare_imports(name)) for name in static.BOARD_MODULES}
    nonce = secrets.token_hex(16)
    inline = {
        "nonce": nonce,
        "policy": policy.for_export(nonce),
        "styles": "\n".join(static.load(name).content.decode() for name in static.BOARD_STYLES),
        "theme": static.load("theme.js").content.decode(),
        "modules": json.dumps({"imports": modules}),
    }
    is_sweep = sweep_of([view.run for view in views]) is not None
    saved = {"variants": _variant_replies(views)} if is_sweep else {"runs": [_replies(view) for view in views]}
    title = heading or title_of(views)
    context = {
        "title": title,
        "heading": title if is_sweep else heading,
        "note": f"Saved {timezone.now():%Y-%m-%d %H:%M} UTC",
        "logo": _data_url(static.load("logo.svg").content, "image/svg+xml"),
        "inline": inline,
        "source": orjson.loads(orjson.dumps(saved, option=orjson.OPT_SERIALIZE_NUMPY)),
    }
    return render_to_string("public.html", context)


def _replies(view: View) -> dict[str, Any]:
    """Returns what each of the board's routes would answer."""
    selection = charts.Selection(max(POINTS_IN_ALL // max(len(view.tags), 1), 10), detail=True)
    series: dict[str, Any] = {"series": {}, "abandoned": {}}
    tags = iter(sorted(view.tags))
    while some := list(islice(tags, charts.TAGS_AT_ONCE)):
        for part, found in charts.select_series(view, some, selection).items():
            series[part] |= found
    replies: dict[str, Any] = {
        "overview": overview(view),
        "tags": {"results": charts.list_tags(view)},
        "series": series,
    }
    steps = list(expert_loads(view.run).values_list("step", flat=True)) if "experts" in view.shows else []
    if steps:
        spread = np.unique(np.linspace(0, len(steps) - 1, HEAT_MAPS).round().astype(int))
        replies["experts"] = [details.experts(view, steps[index]) for index in spread]
    if "logs" in view.shows:
        replies["log-tail"] = details.log(view, after=0)
    if "spec" in view.shows:
        replies["spec"] = details.spec(view)
    if "trajectories" in view.shows:
        replies["rollouts"] = details.rollouts(view)
        replies["media"] = _data_urls(view.run.archive.media, details.media_in(replies["rollouts"]))
    return replies


def _data_urls(store: MediaStore, names: list[str]) -> dict[str, str]:
    """Returns as many of a run's items as there is room for, by name."""
    urls = {}
    room = MEDIA_BYTES
    for name in names:
        # Retention may have just removed it.
        with suppress(FileNotFoundError):
            media = store.read(name)
            if len(media.content) > room:
                break
            urls[name] = media.data_url
            room -= len(media.content)
    return urls


def _variant_replies(views: list[View]) -> dict[str, Any]:
    """Returns what the routes of a board of variants would answer. Only the first charts' differences are kept."""
    variants = variants_of(views)
    listed = summary.list_tags(views)
    tags = [entry["tag"] for entry in listed["results"]]
    selection = charts.Selection(max(POINTS_IN_ALL // max(len(tags) * len(variants), 1), 10), detail=True)
    return {
        "overview": summary.summarise(views, variants),
        "tags": listed,
        "bands": select_bands(variants, tags, selection),
        "differences": {tag: differences_of(variants, tag) for tag in listed["pins"] or tags[:1]},
    }


def _with_bare_imports(name: str) -> bytes:
    # A module in a data URL has no folder, so each is imported by its name through the import map.
    return re.sub(rb'from "\.[\w./]*/([\w-]+\.js)"', rb'from "\1"', static.load(name).content)


def _data_url(content: bytes, media_type: str = "text/javascript") -> str:
    return f"data:{media_type};charset=utf-8;base64,{b64encode(content).decode()}"

"""Serves the styles and scripts. They hold no data, so anyone may fetch them."""

import gzip
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import etag, require_safe

ASSETS = Path(__file__).parent / "assets"
TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {path.relative_to(ASSETS).as_posix(): path for path in ASSETS.rglob("*") if path.suffix in TYPES}
# What a public page is made of.
BOARD_STYLES = ("base.css", "forms.css", "trajectories.css", "board.css")
BOARD_MODULES = (
    "public.js",
    "api.js",
    "dom.js",
    "feed.js",
    "media.js",
    "trouble.js",
    *sorted(name for name in FILES if name.startswith("board/")),
)


@dataclass(frozen=True)
class Asset:
    """One file's bytes, plain and gzipped, with the digest that is its ETag."""

    content: bytes
    compressed: bytes
    digest: str


@cache
def load(name: str) -> Asset:
    """Reads an asset once and keeps it. Raises Http404 if there is none of that name."""
    if name not in FILES:
        raise Http404
    content = FILES[name].read_bytes()
    return Asset(content, gzip.compress(content, 6), sha256(content).hexdigest()[:20])


@require_safe
@etag(lambda request, name: f'W/"{load(name).digest}"')
def serve(request: HttpRequest, name: str) -> HttpResponse:
    """Serves an asset, gzipped if the browser accepts that."""
    # They are checked on each visit, so that modules of two releases never meet.
    headers = {"Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    content_type = f"{TYPES[FILES[name].suffix]}; charset=utf-8"
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(load(name).compressed, content_type, headers=headers | {"Content-Encoding": "gzip"})
    return HttpResponse(load(name).content, content_type, headers=headers)

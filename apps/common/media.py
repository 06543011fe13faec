"""Sends stored images and audio to the browser. The caller has checked who may see them."""

import re
from collections.abc import Iterator

from django.http import Http404, HttpResponse, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request
from zipstream import ZipStream

from apps.common.downloads import attachment
from runtime.media.marks import content_type_of
from runtime.media.store import MediaStore

# For the OpenAPI schema.
MEDIA_REPLY = {(200, "image/*"): OpenApiTypes.BINARY, (200, "audio/*"): OpenApiTypes.BINARY}
# A name is its file's hash, so what it stands for never changes.
FOR_GOOD = "private, max-age=31536000, immutable"
# A browser cannot seek in audio without asking for one.
RANGE = re.compile(r"bytes=(\d{1,15})-(\d{0,15})")


def media_response(request: Request, store: MediaStore, name: str) -> HttpResponse:
    """Returns an item, or the range of its bytes that was asked for. Raises Http404 if it is not stored."""
    try:
        content = store.read(name).content
    except FileNotFoundError:
        raise Http404("There is no such image or recording here. It may have gone with its step.") from None
    headers = {"Cache-Control": FOR_GOOD, "Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
    asked = RANGE.fullmatch(request.headers.get("Range", ""))
    if asked is None:
        return HttpResponse(content, content_type_of(name), headers=headers)
    first, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
    if first > last:
        return HttpResponse(status=416, headers={"Content-Range": f"bytes */{len(content)}"})
    headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
    return HttpResponse(content[first : last + 1], content_type_of(name), status=206, headers=headers)


def media_archive(store: MediaStore, file_name: str) -> StreamingHttpResponse:
    """Returns a download that zips all of a store's items as it is sent."""
    archive = ZipStream()
    for name in store.names():
        archive.add(read_later(store, name), name)
    return attachment(iter(archive), file_name, "application/zip")


def read_later(store: MediaStore, name: str) -> Iterator[bytes]:
    """Yields an item's content. It opens nothing until then, since a store may have more files than can be open."""
    yield store.read(name).content

from collections.abc import AsyncIterator, Iterator
from typing import IO

from asgiref.sync import sync_to_async
from django.http import Http404, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from fsspec.core import url_to_fs
from zipstream import ZipStream

from apps.runs.models import Checkpoint

CHUNK_BYTES = 2**20


def model_archive(checkpoint: Checkpoint) -> StreamingHttpResponse:
    """The checkpoint's model as a zip of one folder, made as it is sent. The optimizer's state is left out."""
    store, step = checkpoint.run.checkpoint_store, checkpoint.step
    folder = f"{slugify(checkpoint.run.name) or 'run'}-step-{step}"
    filesystem, path = url_to_fs(f"{store.url(step)}/model")
    archive = ZipStream(sized=True)
    try:
        for name, size in store.read(step).components["model"].files.items():
            # Opened now, so that retention cannot remove a file from under a slow download.
            archive.add(_chunks(filesystem.open(f"{path}/{name}", "rb")), f"{folder}/{name}", size=size)
    except FileNotFoundError:
        raise Http404(f"The checkpoint of step {step} is gone.") from None
    headers = {"Content-Length": len(archive), "Content-Disposition": content_disposition_header(True, f"{folder}.zip")}
    return StreamingHttpResponse(_off_the_event_loop(iter(archive)), content_type="application/zip", headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


async def _off_the_event_loop(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    # Given a plain iterator, Django's ASGI handler would read all of it into memory first.
    read = sync_to_async(lambda: next(chunks, None), thread_sensitive=False)
    while (chunk := await read()) is not None:
        yield chunk

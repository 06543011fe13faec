"""Sends checkpoints and other stored folders as zip files."""

from posixpath import basename

from django.http import Http404, StreamingHttpResponse
from django.utils.text import slugify
from fsspec.core import url_to_fs
from zipstream import ZipStream

from apps.common.downloads import attachment, read_and_close
from apps.common.media import read_later
from apps.runs.models import Checkpoint, Run
from runtime.media.marks import NAME
from runtime.media.store import MediaStore
from runtime.storage import artifacts


def folder_name(run: Run, step: int) -> str:
    """Returns the name under which the model of a run's step is downloaded."""
    return f"{slugify(run.name) or 'run'}-step-{step}"


def model_archive(checkpoint: Checkpoint) -> StreamingHttpResponse:
    """Returns a download of a checkpoint's model, without the optimizer's state. Raises Http404 if it is gone."""
    run, step = checkpoint.run, checkpoint.step
    if run.checkpoint_store.read_if_whole(step) is None:
        raise Http404(f"The checkpoint of step {step} is gone.")
    return folder_archive(f"{run.checkpoint_store.url(step)}/model", folder_name(run, step))


def folder_archive(url: str, folder: str, ending: str = "", media: MediaStore | None = None) -> StreamingHttpResponse:
    """Returns a download that zips a folder as it is sent.

    It takes only the files whose names end in `ending`, and the items of `media`, which is a store inside the folder.
    """
    filesystem, path = url_to_fs(url)
    archive = ZipStream(sized=True)
    try:
        for name, size in artifacts.file_sizes(url).items():
            if name.endswith(ending):
                # Opened now, so that retention cannot remove a file from under a slow download.
                archive.add(read_and_close(filesystem.open(f"{path}/{name}", "rb")), f"{folder}/{name}", size=size)
            elif media and f"{url}/{name}".startswith(f"{media.url}/") and NAME.fullmatch(item := basename(name)):
                archive.add(read_later(media, item), f"{folder}/{name}", size=size)
    except FileNotFoundError:
        raise Http404("Those files are gone.") from None
    return attachment(iter(archive), f"{folder}.zip", "application/zip", len(archive))

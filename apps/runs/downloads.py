from django.http import Http404, StreamingHttpResponse
from django.utils.text import slugify
from fsspec.core import url_to_fs
from zipstream import ZipStream

from apps.downloads import attachment, read_and_close
from apps.runs.models import Checkpoint


def model_archive(checkpoint: Checkpoint) -> StreamingHttpResponse:
    """The checkpoint's model as a zip of one folder, made as it is sent. The optimizer's state is left out."""
    store, step = checkpoint.run.checkpoint_store, checkpoint.step
    folder = f"{slugify(checkpoint.run.name) or 'run'}-step-{step}"
    filesystem, path = url_to_fs(f"{store.url(step)}/model")
    archive = ZipStream(sized=True)
    try:
        for name, size in store.read(step).components["model"].files.items():
            # Opened now, so that retention cannot remove a file from under a slow download.
            archive.add(read_and_close(filesystem.open(f"{path}/{name}", "rb")), f"{folder}/{name}", size=size)
    except FileNotFoundError:
        raise Http404(f"The checkpoint of step {step} is gone.") from None
    return attachment(iter(archive), f"{folder}.zip", "application/zip", len(archive))

"""Files that outlive a process, named by fsspec URL: a folder today, a bucket with no change to the callers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem


def local_path(url: str) -> Path | None:
    filesystem, path = url_to_fs(url)
    return Path(path) if isinstance(filesystem, LocalFileSystem) else None


@contextmanager
def writing_folder(url: str) -> Iterator[Path]:
    """A local folder to fill, for libraries that only write to disk. Its files are durable at `url` afterwards."""
    if folder := local_path(url):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        for written in [*folder.rglob("*"), folder]:
            _sync(written)
        return
    filesystem, path = url_to_fs(url)
    with TemporaryDirectory() as scratch:
        yield Path(scratch)
        filesystem.put(f"{scratch}/", path, recursive=True)


@contextmanager
def reading_folder(url: str) -> Iterator[Path]:
    if folder := local_path(url):
        yield folder
        return
    filesystem, path = url_to_fs(url)
    with TemporaryDirectory() as scratch:
        filesystem.get(f"{path}/", scratch, recursive=True)
        yield Path(scratch)


def write_atomically(url: str, content: bytes) -> None:
    if target := local_path(url):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")
        draft.write_bytes(content)
        _sync(draft)
        draft.replace(target)
        _sync(target.parent)
        return
    # An object store shows an object whole or not at all.
    filesystem, path = url_to_fs(url)
    filesystem.pipe_file(path, content)


def file_sizes(url: str) -> dict[str, int]:
    """Every file under `url`, by its path from there."""
    filesystem, path = url_to_fs(url)
    found = filesystem.find(path, detail=True)
    return {name.removeprefix(f"{path}/"): info["size"] for name, info in sorted(found.items())}


def remove(url: str) -> None:
    filesystem, path = url_to_fs(url)
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)


def clone_file(source: str, target: str) -> None:
    """Copies a file that will never change. On a local disk that is a hard link, which is instant and free."""
    local_source, local_target = local_path(source), local_path(target)
    if local_source and local_target:
        local_target.parent.mkdir(parents=True, exist_ok=True)
        local_target.hardlink_to(local_source)
        return
    filesystem, path = url_to_fs(source)
    filesystem.cp_file(path, url_to_fs(target)[1])


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
